"""Reading the outputs in another tool's state, from where its backend keeps it."""
