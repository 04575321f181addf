"""Keyword and vector search, and the indexes of messages and of assets that are built from both.

Import from the modules. `documents`, `cards` and the embedders load at once; the others load numpy.
"""
