"""Reading one folder's blocks, with no knowledge of other modules or of any provider."""
