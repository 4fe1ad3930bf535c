"""The embedded fleet: a private Redis and a worker."""
