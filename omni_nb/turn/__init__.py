"""A turn in progress, and the two halves of each of its steps."""
