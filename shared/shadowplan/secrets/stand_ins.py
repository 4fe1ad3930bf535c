"""A secret's stand-in.

A stand-in is keyed, so equal secrets get equal ones, and none helps to test a guess. It keeps the
shape: length, character classes, JSON's structure and keys, a bcrypt prefix, a key's algorithm.
"""

import hashlib
import json
import re
import string
from contextlib import suppress
from typing import Any

from shadowplan.records.keyring import Keyring

_KEPT = re.compile(r"-----(?:BEGIN|END) [A-Z0-9 ]+-----|^\$2[abxy]?\$\d\d\$|^[a-z][a-z0-9+]*://")
_SIGNS = "!#%&*-_?"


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
