"""The processes of shadowplan. Nothing here is public but the command line."""
