"""The index that searches a session's messages and notes, and ranks the hits."""
