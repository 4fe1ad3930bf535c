"""One provider's process: starting it, talking to it, and ending it."""
