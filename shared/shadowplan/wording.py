"""Amounts and lists, as messages write them."""

from collections.abc import Iterable

RAW_OUTPUT = "  | "  # Starts each line of a message that holds what a program printed.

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


def duration(seconds: float) -> str:
    """Write a length of time in the one unit that suits it, such as "40 ms" or "3 min"."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.{int(0 < seconds < 0.01)}f} ms"
    for limit, size, unit in [(120, 1, "s"), (7200, 60, "min"), (172_800, 3600, "h")]:
        if seconds < limit:
            return f"{seconds / size:.{int(seconds < 10)}f} {unit}"
    return f"{seconds / 86_400:.0f} days"
