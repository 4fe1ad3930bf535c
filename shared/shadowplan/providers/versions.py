"""Provider versions, and Terraform's constraints on them."""

import operator
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from shadowplan.errors import InputError

_VERSION = re.compile(
    r"v?(?P<numbers>[0-9]{1,18}(?:\.[0-9]{1,18}){0,2})"
    r"(?:-(?P<prerelease>[0-9A-Za-z.-]{1,64}))?(?:\+[0-9A-Za-z.-]{1,64})?"
)
_TERM = re.compile(r"\s*(~>|>=|<=|!=|=|>|<|)\s*(\S+)\s*")
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


class VersionKey(NamedTuple):
    numbers: tuple[int, ...]
    released: bool = True
    prerelease: tuple[tuple[bool, int | str], ...] = ()


def is_version(text: str) -> bool:
    return _VERSION.fullmatch(text) is not None


@lru_cache(maxsize=4096)
def version_key(version: str) -> VersionKey:
    """Return a key that sorts as semantic versions do."""
    found = _VERSION.fullmatch(version)
    if not found:
        raise InputError(f"{version!r} is not a version. Write it like 3.9.0.")
    numbers = (*map(int, found["numbers"].split(".")), 0, 0)[:3]
    labels = found["prerelease"].split(".") if found["prerelease"] else []
    prerelease = tuple(
        (False, int(label)) if label.isdigit() else (True, label) for label in labels
    )
    return VersionKey(numbers, not labels, prerelease)


def check_constraint(constraint: str) -> None:
    _terms(constraint)


@lru_cache(maxsize=4096)
def satisfies(version: str, constraint: str) -> bool:
    """Tell whether the constraint allows the version. A prerelease must be named exactly."""
    key, terms = version_key(version), _terms(constraint)
    if not key.released and ("=", key) not in terms:
        return False
    return all(_COMPARISONS[sign](key, bound) for sign, bound in terms)


def newest(versions: Iterable[str], constraint: str) -> str:
    """Return the newest version that the constraint allows, or nothing."""
    allowed = (version for version in versions if satisfies(version, constraint))
    return max(allowed, key=version_key, default="")


def recent(versions: Iterable[str]) -> str:
    """List the last few versions, for a message."""
    return ", ".join(sorted(versions, key=version_key)[-8:]) or "none"


def is_pinned(constraint: str) -> bool:
    """Whether at most one version can satisfy it."""
    return any(sign == "=" for sign, _ in _terms(constraint))


def _terms(constraint: str) -> list[tuple[str, VersionKey]]:
    if not constraint.strip():
        return []
    terms = []
    for written in constraint.split(","):
        term = _TERM.fullmatch(written)
        version = _VERSION.fullmatch(term[2]) if term else None
        if not term or not version:
            raise InputError(
                f"{constraint!r} is not a version constraint. "
                'Write it like "3.9.0", "~> 3.9" or ">= 3.1, < 4.0".'
            )
        key = version_key(term[2])
        if term[1] == "~>":
            major, minor, _ = key.numbers
            full = version["numbers"].count(".") == 2
            ceiling = (major, minor + 1, 0) if full else (major + 1, 0, 0)
            terms += [(">=", key), ("<", VersionKey(ceiling, released=False))]
        else:
            terms.append((term[1] or "=", key))
    return terms
