"""Runs: the conversation that they extend, the task that drives one, and what users get back."""
