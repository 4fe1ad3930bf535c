"""Knowing an unmarked copy of a sensitive map, whose keys are as secret as its values.

A key cannot be a secret text like a value, since `password` would then be hidden everywhere. So the
stack's secrets gain fingerprints of the whole map, and a map that has those is hidden whole.

A map of strings is a copy even with further entries, as `tags_all` is of `tags`.

Weak spot: a map that has lost an entry is no copy, and neither is a map inside a text.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping

from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue, bare, children

_PREFIX = "map of "


def fingerprints(value: WireValue) -> Iterator[str]:
    """Yield the fingerprints of every map in a value."""
    value = bare(value)
    if isinstance(value, dict) and value:
        yield _of_keys(value)
        yield _of_content(value)
        yield from _of_entries(value).values()
    for _, child in children(value):
        yield from fingerprints(child)


def is_fingerprint(secret: str) -> bool:
    return secret.startswith(_PREFIX)


def is_copy(value: WireValue, hidden: Callable[[str], str]) -> bool:
    """Return whether a value is a map that has all of a map which `hidden` takes for secret."""
    value = bare(value)
    if not (isinstance(value, dict) and value):
        return False
    if _is_whole_copy(value, hidden):
        return True
    entries = _of_entries(value)
    known = {key: value[key] for key, entry in entries.items() if hidden(entry) != entry}
    return bool(known) and _is_whole_copy(known, hidden)


def _is_whole_copy(members: Mapping[str, WireValue], hidden: Callable[[str], str]) -> bool:
    of_keys = _of_keys(members)  # It is far cheaper, and rules out nearly every map.
    if hidden(of_keys) == of_keys:
        return False
    of_content = _of_content(members)
    return hidden(of_content) != of_content


def paths_of_copies(
    value: WireValue, hidden: Callable[[str], str], path: Path = ()
) -> Iterator[Path]:
    if is_copy(value, hidden):
        yield path
        return
    for step, child in children(bare(value)):
        yield from paths_of_copies(child, hidden, (*path, step))


def _of_keys(members: Mapping[str, WireValue]) -> str:
    return f"{_PREFIX}keys {_digest(sorted(members))}"


def _of_content(members: Mapping[str, WireValue]) -> str:
    return f"{_PREFIX}content {_digest(sorted(_texts(members)))}"


def _of_entries(members: Mapping[str, WireValue]) -> dict[str, str]:
    """Return a fingerprint of each entry, by key, if this is a map of strings.

    Any other is more likely an object, which must not be hidden whole for one secret attribute.
    """
    texts = {key: bare(member) for key, member in members.items()}
    if not all(isinstance(text, str) for text in texts.values()):
        return {}
    return {key: f"{_PREFIX}entry {_digest([key, str(text)])}" for key, text in texts.items()}


def _texts(value: WireValue) -> Iterator[str]:
    """Yield each key and each leaf as text, since a provider may turn a number into a string."""
    value = bare(value)
    if isinstance(value, bool):
        yield str(value).lower()
    elif isinstance(value, dict):
        yield from value
    elif value is not None and not isinstance(value, list | tuple):
        yield str(value)
    for _, child in children(value):
        yield from _texts(child)


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:32]
