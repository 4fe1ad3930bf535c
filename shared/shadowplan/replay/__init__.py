"""Replaying jobs against their records or a candidate provider, and judging the result."""
