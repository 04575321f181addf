"""A turn in progress, and a module for each phase of its steps."""
