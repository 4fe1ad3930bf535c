"""`shadowplan demo`: real commands on real providers, in a temporary folder."""
