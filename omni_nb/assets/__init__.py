"""Assets: the things that a model can call, and the registry that holds them."""
