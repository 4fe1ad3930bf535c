"""What a provider's answer must satisfy."""
