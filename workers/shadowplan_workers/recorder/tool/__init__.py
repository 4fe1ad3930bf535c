"""terraform or tofu itself: running it, and reading its files, state and plan."""
