"""Bounds on what a stack may ask of a worker. Each is far above real use."""

SOURCE_BYTES = 64 * 1024 * 1024
NESTING = 64
INSTANCES = 500_000
# What aliases may add to one YAML file, and what one local may grow to.
EXPANDED_VALUES = 5_000_000
# Text counts as one value for each run of this many characters.
CHARACTERS_PER_VALUE = 64
STRING_CHARACTERS = 32 * 1024 * 1024
PROBLEMS_SHOWN = 50
