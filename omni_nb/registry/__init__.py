"""The registry of an agent's assets, its search, and the choice of those that a model is shown."""
