"""The objects that a user shares: describing them to the model, and querying them with SQL."""
