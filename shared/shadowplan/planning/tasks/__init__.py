"""What each job is given, and what its result means for the run."""
