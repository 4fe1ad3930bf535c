"""What is secret, the mask that hides it, and the stand-ins that staging gets in its place."""
