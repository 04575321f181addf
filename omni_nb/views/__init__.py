"""HTML and text. The same templates draw the live widget and the saved output."""
