"""What `init` does for a stack: it fetches modules, and writes the lock file."""
