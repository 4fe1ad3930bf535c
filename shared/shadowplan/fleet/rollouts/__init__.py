"""Roll-outs: one change, taken to many stacks in waves by the workers."""
