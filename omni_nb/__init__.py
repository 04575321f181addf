"""LLM agents that behave like a notebook cell, and that you can see into."""

__version__ = "0.1.0"
