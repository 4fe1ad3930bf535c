"""One job on a worker: the engine against a live provider, and its effect on state."""
