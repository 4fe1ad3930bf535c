"""The planner, as the fleet drives it: its results from Redis, and its world from a worker."""
