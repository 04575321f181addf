"""Spans, made from events."""
