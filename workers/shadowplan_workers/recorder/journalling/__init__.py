"""A recorded run as the jobs and events that our engine would have written."""
