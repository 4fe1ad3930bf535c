"""One tree for HCL, JSON, YAML and dicts."""
