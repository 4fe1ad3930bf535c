"""The Redis streams that hold every job, and the state folded from them."""
