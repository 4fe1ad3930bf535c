"""Patterns for the names of stacks, types and providers."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(name: str, patterns: str | Iterable[str]) -> bool:
    """A name always matches itself, whatever brackets it holds."""
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in listed)
