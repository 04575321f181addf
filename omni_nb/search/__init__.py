"""Keyword and vector search: the parts of the indexes in memory/ and registry/."""
