"""The index that searches a registry's assets, and ranks the matches."""
