"""The calls that make up a job, and the rules for what goes into them."""
