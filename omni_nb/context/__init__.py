"""The context window: its layout, its size, and what leaves it."""
