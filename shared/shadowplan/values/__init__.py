"""Terraform's types, values, paths and schemas. No I/O."""
