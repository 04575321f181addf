"""Keyword and vector search, and the message index built from both.

Import from the modules. `documents` and `embedders` load at once; the others load numpy.
"""
