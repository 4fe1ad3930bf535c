"""Gathering a stack's files and variables. Loading a bundle reads no disk."""

from shadowplan.config.gather.given import read_given
from shadowplan.config.gather.stack import (
    Gathered,
    Source,
    gather,
    has_stack_files,
    read_config,
    read_modules,
)

__all__ = [
    "Gathered",
    "Source",
    "gather",
    "has_stack_files",
    "read_config",
    "read_given",
    "read_modules",
]
