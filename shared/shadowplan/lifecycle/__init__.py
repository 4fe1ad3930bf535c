"""The engine: what to ask a provider, in which order, and what its answers mean. No I/O."""
