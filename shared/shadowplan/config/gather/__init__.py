"""Gathering a stack's files and variables. Nothing else in `config` reads a disk."""

from shadowplan.config.gather.given import read_given
from shadowplan.config.gather.stack import (
    Gathered,
    Reach,
    Source,
    gather,
    has_stack_files,
    reach_of,
    read_config,
)

__all__ = [
    "Gathered",
    "Reach",
    "Source",
    "gather",
    "has_stack_files",
    "reach_of",
    "read_config",
    "read_given",
]
