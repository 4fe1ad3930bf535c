"""A run's keys in Redis, the claims on its jobs, and the messages that wake workers."""
