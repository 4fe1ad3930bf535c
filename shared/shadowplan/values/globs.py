"""Patterns for the names of stacks, types and providers."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(name: str, patterns: str | Iterable[str]) -> bool:
    """Whether a name matches any pattern. A name always matches itself, even if it has brackets."""
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in listed)
