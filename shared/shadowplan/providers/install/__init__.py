"""Fetching providers. Only `init`, the demo and the embedded default reach the network."""
