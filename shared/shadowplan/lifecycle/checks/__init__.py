"""What a provider's answer must satisfy, and what may forbid a change."""
