"""Sessions as files: listing, exporting and deleting them."""
