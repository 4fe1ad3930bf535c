"""What is secret in a stack, and the one mask that keeps it out of what people read."""
