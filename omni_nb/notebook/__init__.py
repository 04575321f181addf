"""The Jupyter host: which cell is running, and the widgets that draw under it."""
