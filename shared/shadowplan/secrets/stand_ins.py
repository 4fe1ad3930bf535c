"""A secret's stand-in, and replacing every secret in a text.

A stand-in is keyed, so equal secrets get equal ones, and none helps to test a guess. It keeps the
shape: length, character classes, JSON's structure and keys, a bcrypt prefix, a key's algorithm.
"""

import base64
import hashlib
import json
import re
import string
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

from shadowplan.journal.keyring import Keyring
from shadowplan.lifecycle.sensitivity import HIDDEN, hide, is_common

# A shorter secret is replaced only where it is a whole value, or it would garble other text.
SHORTEST_PART = 6
_FEW = 40

_KEPT = re.compile(r"-----(?:BEGIN|END) [A-Z0-9 ]+-----|^\$2[abxy]?\$\d\d\$|^[a-z][a-z0-9+]*://")
_SIGNS = "!#%&*-_?"
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str.strip,
    lambda text: json.dumps(text)[1:-1],
    lambda text: (
        json.dumps(text, ensure_ascii=False)[1:-1]
        .replace("&", "\\u0026")
        .replace("<", "\\u003c")
        .replace(">", "\\u003e")
    ),
    lambda text: quote(text, safe=""),
    quote_plus,
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: text.encode().hex(),
)
_HASHES = ("md5", "sha1", "sha256", "sha512")


def stand_in(secret: str, keyring: Keyring) -> str:
    seed = hashlib.sha256(keyring.digest(f"stand-in {secret}".encode()).encode()).digest()
    if "PRIVATE KEY-----" in secret:
        from shadowplan.secrets.keys import other_key

        if key := other_key(secret, seed):
            return key
    if (tree := json_in(secret)) is not None:
        return json.dumps(_in_json(tree, keyring), separators=(",", ":"), ensure_ascii=False)
    noise = hashlib.shake_256(seed).digest(len(secret))
    classes = [string.digits, string.ascii_lowercase, string.ascii_uppercase]
    if re.fullmatch("(?:[0-9a-f]{2}){4,}", secret):
        classes[1] = "abcdef"
    # Where signs give a structure, as in base64, a URL or a key's armour, they stay.
    if not re.fullmatch(r"[A-Za-z0-9+/]+=*", secret) and not _KEPT.search(secret):
        classes.append(_SIGNS + "".join(sorted(set(string.punctuation) - set(_SIGNS + "\"'\\$"))))
    made = [_like(character, classes, byte) for character, byte in zip(secret, noise, strict=True)]
    for kept in _KEPT.finditer(secret):
        made[kept.start() : kept.end()] = kept[0]
    if secret.isdecimal() and secret[0] != "0" == made[0]:
        made[0] = "1"
    return "".join(made)


def json_in(text: str) -> Any:
    """The object or array that the text is, if it is one."""
    with suppress(ValueError, RecursionError):
        return json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
    return None


def _like(character: str, classes: list[str], byte: int) -> str:
    for members in classes:
        if character in members:
            choices = _SIGNS if members.startswith(_SIGNS) else members
            return choices[byte % len(choices)]
    return character if character.isascii() else "àéîõüçñø"[byte % 8]


def _in_json(tree: Any, keyring: Keyring) -> Any:
    if isinstance(tree, dict):
        return {key: _in_json(member, keyring) for key, member in tree.items()}
    if isinstance(tree, list):
        return [_in_json(member, keyring) for member in tree]
    if type(tree) in (int, float):
        return int(stand_in(str(abs(int(tree))), keyring))
    return stand_in(tree, keyring) if isinstance(tree, str) else tree


def _spellings(text: str) -> Iterator[str]:
    yield text
    yield from (spell(text) for spell in _SPELLINGS)
    for digest in (hashlib.new(name, text.encode()).digest() for name in _HASHES):
        yield from (digest.hex(), base64.b64encode(digest).decode())


class Secrets:
    """Secrets, with their usual encodings and hashes. Searching a text costs about the same for
    ten of them as for ten thousand."""

    def __init__(self, keyring: Keyring) -> None:
        self.texts: set[str] = set()
        self._keyring = keyring
        self._lock = threading.Lock()
        self._by_start: dict[str, dict[str, tuple[str, int]]] = {}
        self._stand_ins: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self.texts)

    def add(self, secrets: Iterable[str]) -> None:
        for secret in set(secrets) - self.texts:
            with self._lock:
                for way, spelling in enumerate(_spellings(secret) if secret.strip() else ()):
                    # A short secret's hash would let staging try every guess.
                    if len(spelling) >= SHORTEST_PART and (
                        len(secret) >= SHORTEST_PART or way > len(_SPELLINGS)
                    ):
                        own = self._by_start.get(spelling[:SHORTEST_PART], {})
                        self._by_start[spelling[:SHORTEST_PART]] = {spelling: (secret, way)} | own
                self.texts.add(secret)

    def found_in(self, text: str) -> dict[str, tuple[str, int]]:
        """By spelling: the secret, and which way it is spelt."""
        if len(self._by_start) <= _FEW * len(_SPELLINGS):
            starts: Iterable[str] = [start for start in list(self._by_start) if start in text]
        else:
            windows = {text[at : at + SHORTEST_PART] for at in range(len(text) - SHORTEST_PART + 1)}
            starts = [start for start in windows if start in self._by_start]
        return {
            one: it for start in starts for one, it in self._by_start[start].items() if one in text
        }

    def hidden(self, text: str) -> str:
        """For people. A short secret is hidden only where it is the whole text."""
        if text in self.texts and not is_common(text):
            return HIDDEN
        return hide(text, self.found_in(text)) if len(text) >= SHORTEST_PART else text

    def stand_in(self, secret: str) -> str:
        if secret not in self._stand_ins:
            self._stand_ins[secret] = stand_in(secret, self._keyring)
        return self._stand_ins[secret]

    def replaced(self, text: str) -> str:
        """Each spelling gives way to the same spelling of its secret's stand-in."""
        if len(text) < SHORTEST_PART or not (found := self.found_in(text)):
            return text

        def other(match: re.Match[str]) -> str:
            secret, way = found[match[0]]
            return list(_spellings(self.stand_in(secret)))[way]

        return re.sub("|".join(map(re.escape, sorted(found, key=len, reverse=True))), other, text)
