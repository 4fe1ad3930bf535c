"""Amounts and lists, as messages write them."""

from collections.abc import Iterable

_NAMED = 10


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some_of(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _NAMED
    return ", ".join(ordered[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def shown_bytes(size: int) -> str:
    """Write a size for people, such as "12 kB" or "1,204.5 MB"."""
    if size < 1_000_000:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e6:,.1f} MB"
