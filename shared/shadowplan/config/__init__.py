"""From a folder to a linked, checked configuration."""
