"""Running the model's Python: in the user's kernel, in a second one, or on a Jupyter Server."""
