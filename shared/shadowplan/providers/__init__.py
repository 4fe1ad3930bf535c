"""Finding, installing, starting and calling provider plugins."""
