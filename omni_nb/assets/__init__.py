"""The kinds of asset: the things that a model can call."""
