"""The recording proxy between terraform or tofu and their providers."""
