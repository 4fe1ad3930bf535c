"""The secrets of a stack, and finding, hiding or replacing them in any text.

Weak spot: a secret is found whole, in its usual spellings and hashes, indented, or inside base64
and gzip. A fragment of one, or one in any other encoding, is not.
"""

import base64
import hashlib
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shadowplan.lifecycle.sensitivity import HIDDEN, hide, is_common, is_credential_name, spellings
from shadowplan.records.keyring import Keyring
from shadowplan.secrets import packed
from shadowplan.secrets.stand_ins import json_in, stand_in
from shadowplan.values.types import Path
from shadowplan.values.value import Value, children

# A shorter secret is replaced only where it is a whole value, or it would garble other text.
SHORTEST_PART = 6

_FEW_MIDDLES = 300
_NESTING = 3  # Of base64, as of a file inside cloud-init's gzip.
_INDENT = re.compile(r"(\n|\\n)[ \t]+")
_HASHES = ("md5", "sha1", "sha256", "sha512")
_PACKED = -1


class _Spelt(NamedTuple):
    secret: str
    way: int  # Its position among the secret's `_forms`, or `_PACKED`.


class Secrets:
    """Searching a text costs about the same for ten secrets as for ten thousand.

    `borrowed` are those that some state holds without a mark. They must be remembered after their
    source has changed.
    """

    def __init__(self, keyring: Keyring) -> None:
        self.texts: set[str] = set()
        self.short: frozenset[str] = frozenset()  # Those that another instance may have copied.
        self.borrowed: frozenset[str] = frozenset()
        self._keyring = keyring
        self._lock = threading.Lock()
        self._by_middle: dict[str, dict[str, _Spelt]] = {}
        self._stand_ins: dict[str, str] = {}
        self._has_lines = False

    def __bool__(self) -> bool:
        return bool(self.texts)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in set(secrets) - self.texts:
            self.add(_credentials_in(json_in(secret)))
            # A short secret's hash would let staging try every guess.
            first = 0 if len(secret) >= SHORTEST_PART else _ENCODINGS
            with self._lock:
                for way, form in enumerate(_forms(secret) if secret.strip() else ()):
                    if way >= first and len(form) >= SHORTEST_PART:
                        own = self._by_middle.get(_middle(form), {})
                        new = {form: _Spelt(secret, way)}
                        is_hash = way >= _ENCODINGS and own.get(form, (form,))[0] == form
                        self._by_middle[_middle(form)] = own | new if is_hash else new | own
                self._has_lines |= "\n" in secret.strip()
                self.texts.add(secret)

    def add_passed_on(self, secrets: Iterable[str]) -> None:
        """Those of an object that others refer to."""
        self.add(secrets := set(secrets))
        with self._lock:
            self.short |= {s for s in secrets if len(s) < SHORTEST_PART and not is_common(s)}

    def found_in(self, text: str, depth: int = _NESTING) -> dict[str, _Spelt]:
        """By the text that stands for each."""
        found = self._plain_in(text)
        if self._has_lines and (flat := _INDENT.sub(r"\1", text)) != text:
            indented = self._plain_in(flat).keys() - found.keys()
            found |= {text: _Spelt(text, 0)} if any(one not in text for one in indented) else {}
        runs = packed.runs_in(text) if self._by_middle and depth else {}
        if runs and self.found_in("\0".join(runs.values()), depth - 1):
            for run, content in runs.items():
                for inside in self.found_in(content, depth - 1).values():
                    found.setdefault(run, _Spelt(inside.secret, _PACKED))
        return found

    def held_by(self, text: str, depth: int = _NESTING) -> set[str]:
        """The secrets themselves."""
        held = {one.secret for one in self._plain_in(text).values()}
        if self._has_lines and (flat := _INDENT.sub(r"\1", text)) != text:
            held.update(one.secret for one in self._plain_in(flat).values())
        if self._by_middle and depth and (runs := packed.runs_in(text)):
            held |= self.held_by("\0".join(runs.values()), depth - 1)
        return held

    def paths_in(self, value: Value, path: Path = ()) -> Iterator[Path]:
        """Where it holds one."""
        if isinstance(value, str) and (value in self.short or self.found_in(value)):
            yield path
        for step, child in children(value) if self.texts else ():
            yield from self.paths_in(child, (*path, step))

    def hidden(self, text: str) -> str:
        """For people. A short secret is hidden only where it is the whole text."""
        if text in self.texts and not is_common(text):
            return HIDDEN
        return hide(text, self.found_in(text)) if len(text) >= SHORTEST_PART else text

    def stand_in(self, secret: str) -> str:
        """A provider may keep only a secret's hash, which then is the hash of its stand-in."""
        spelt = self._by_middle.get(_middle(secret), {}).get(secret)
        if spelt and spelt.way >= _ENCODINGS and spelt.secret != secret:
            return _forms(self.stand_in(spelt.secret))[spelt.way]
        if secret not in self._stand_ins:
            self._stand_ins[secret] = stand_in(secret, self._keyring)
        return self._stand_ins[secret]

    def replaced(self, text: str) -> str:
        """Each form gives way to the same form of its secret's stand-in."""
        if text in self.short:
            return self.stand_in(text)
        if len(text) < SHORTEST_PART or not (found := self.found_in(text)):
            return text

        def other(match: re.Match[str]) -> str:
            secret, way = found[match[0]]
            if way != _PACKED:
                return _forms(self.stand_in(secret))[way]
            return packed.repacked(match[0], self.replaced) or self.stand_in(match[0])

        return re.sub("|".join(map(re.escape, sorted(found, key=len, reverse=True))), other, text)

    def _plain_in(self, text: str) -> dict[str, _Spelt]:
        index = self._by_middle
        if len(index) <= _FEW_MIDDLES:
            middles: Iterable[str] = [middle for middle in list(index) if middle in text]
        else:
            windows = {text[at : at + SHORTEST_PART] for at in range(len(text) - SHORTEST_PART + 1)}
            middles = [middle for middle in windows if middle in index]
        return {one: it for middle in middles for one, it in index[middle].items() if one in text}


def _middle(form: str) -> str:
    """Secrets of one kind start and end alike, as keys in PEM do."""
    start = max(0, len(form) - SHORTEST_PART) // 2
    return form[start : start + SHORTEST_PART]


def _encodings(text: str) -> list[str]:
    flat = _INDENT.sub(r"\1", text.strip())
    return [*spellings(text), flat, flat.replace("\n", "\\n"), text.encode().hex()]


_ENCODINGS = len(_encodings(""))


def _forms(text: str) -> list[str]:
    """It may be hashed trimmed, or as a file that ends in a new line."""
    hashed = (text.encode(), text.strip().encode(), f"{text}\n".encode())
    digests = [hashlib.new(name, data).digest() for data in hashed for name in _HASHES]
    hashes = (form for one in digests for form in (one.hex(), base64.b64encode(one).decode()))
    return [*_encodings(text), *hashes]


def _credentials_in(tree: Any, name: str = "") -> Iterator[str]:
    """A provider may take a secret JSON document apart."""
    if isinstance(tree, dict):
        for key, member in tree.items():
            yield from _credentials_in(member, key)
    elif isinstance(tree, list):
        for member in tree:
            yield from _credentials_in(member, name)
    elif isinstance(tree, str) and len(tree) >= SHORTEST_PART and is_credential_name(name):
        yield tree
