"""A set of secrets, and finding them in any text.

Weak spot: a secret is found whole, in its usual spellings and hashes, indented, or inside base64
and gzip. A fragment of one, or one in any other encoding, is not.
"""

import base64
import hashlib
import logging
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from shadowplan.errors import raised_at
from shadowplan.lifecycle.secret_maps import is_fingerprint
from shadowplan.lifecycle.sensitivity import HIDDEN, hide, is_common, spellings, texts_in
from shadowplan.secrets import packed
from shadowplan.values import exact_json
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue, children

# A shorter secret is found only where it is a whole value, or it would garble other text.
SHORTEST_PART = 6

_FEW_MIDDLES = 300
_BASE64_DEPTH = 3  # A file inside cloud-init's gzip needs this many.
_INDENT = re.compile(r"(\n|\\n)[ \t]+")
_HASHES = ("md5", "sha1", "sha256", "sha512")

log = logging.getLogger(__name__)


class Secrets:
    """Secret texts, and a search for them that costs about the same for ten as for ten thousand.

    Adding a secret only notes it. The work is done when a text is first searched, and no method
    that hides ever raises: if the search fails, it hides the whole text.
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.texts: set[str] = set()
        self._lock = threading.Lock()
        self._not_indexed: list[str] = []
        self._is_incomplete = False
        self._has_lines = False
        # Each form of each secret, with that secret, under a few characters from the form's middle.
        self._by_middle: dict[str, dict[str, str]] = {}
        self.add(texts)

    def __bool__(self) -> bool:
        return bool(self.texts) or self._is_incomplete

    def add(self, texts: Iterable[str]) -> None:
        """Note more secrets. If they cannot be listed, every text is hidden from now on."""
        try:
            listed = set(texts)
        except Exception as error:
            log.error("Listing secrets raised %s, so all values are hidden.", raised_at(error))
            self._is_incomplete = True
            return
        with self._lock:
            new = listed - self.texts
            self.texts |= new
            self._not_indexed += new

    def hidden(self, text: str, nearby: Iterable[str] | None = None) -> str:
        """Return the text with each secret in it replaced.

        `nearby` are the secrets of the value or the job that the text is about. They are hidden
        too, and even a short one wherever it stands as a word.
        """
        if not text or (not self and nearby is None):
            return text
        try:
            if self._is_incomplete or self._is_whole_secret(text):
                return HIDDEN
            return hide(text, {*self._found_in(text, _BASE64_DEPTH), *(nearby or ())})
        except Exception as error:
            log.error("Masking a text raised %s, so all of it is hidden.", raised_at(error))
            return HIDDEN

    def hidden_in_json(self, tree: Any) -> Any:
        """Return a copy of a JSON document with each secret in its strings and keys replaced."""
        if isinstance(tree, dict):
            return {self.hidden(key): self.hidden_in_json(member) for key, member in tree.items()}
        if isinstance(tree, list | tuple):
            return [self.hidden_in_json(element) for element in tree]
        return self.hidden(tree) if isinstance(tree, str) else tree

    def paths_in(self, value: WireValue, path: Path = ()) -> Iterator[Path]:
        """Yield the path of each string in the value that holds a secret."""
        if not self:
            return
        if isinstance(value, str) and self.hidden(value) != value:
            yield path
        for step, child in children(value):
            yield from self.paths_in(child, (*path, step))

    def held_by(self, texts: Iterable[str]) -> set[str]:
        """Return the secrets that any of these texts holds, in any form."""
        listed = list(texts)
        found = self._found_in("\0".join(listed), _BASE64_DEPTH)
        return set(filter(self._is_whole_secret, listed)).union(*found.values())

    def _is_whole_secret(self, text: str) -> bool:
        return text in self.texts and not is_common(text)

    def _found_in(self, text: str, depth: int) -> dict[str, set[str]]:
        """Return each stretch of the text that must be hidden, with the secrets that it holds."""
        if len(text) < SHORTEST_PART:
            return {}
        self._index()
        found = {form: {secret} for form, secret in self._forms_in(text).items()}
        if self._has_lines and (unindented := _INDENT.sub(r"\1", text)) != text:
            forms = self._forms_in(unindented)
            if indented := {secret for form, secret in forms.items() if form not in text}:
                found[text] = indented
        runs = packed.runs_in(text) if self._by_middle and depth else {}
        if runs and self._found_in("\0".join(runs.values()), depth - 1):
            for run, content in runs.items():
                for inside in self._found_in(content, depth - 1).values():
                    found.setdefault(run, set()).update(inside)
        return found

    def _forms_in(self, text: str) -> dict[str, str]:
        index = self._by_middle
        if len(index) <= _FEW_MIDDLES:
            middles = [middle for middle in list(index) if middle in text]
        else:
            starts = range(len(text) - SHORTEST_PART + 1)
            windows = {text[start : start + SHORTEST_PART] for start in starts}
            middles = [window for window in windows if window in index]
        found = {}
        for middle in middles:
            found.update({form: secret for form, secret in index[middle].items() if form in text})
        return found

    def _index(self) -> None:
        with self._lock:
            while self._not_indexed:
                secret = self._not_indexed[-1]
                for part in (secret, *_parts_of(secret)):
                    self._has_lines |= "\n" in part.strip()
                    for form in _forms_of(part):
                        # Other threads may be reading the old entry, so it is replaced whole.
                        middle = _middle(form)
                        self._by_middle[middle] = {form: secret} | self._by_middle.get(middle, {})
                self._not_indexed.pop()


def _middle(form: str) -> str:
    """Return a form's middle characters. Secrets of one kind, as PEM keys, start and end alike."""
    start = (len(form) - SHORTEST_PART) // 2
    return form[start : start + SHORTEST_PART]


def _parts_of(secret: str) -> list[str]:
    """Return the values in a secret JSON document, since a provider may take it apart."""
    if not secret.lstrip().startswith(("{", "[")):
        return []
    try:
        parts = texts_in(exact_json.loads(secret))
        return [part for part in parts if len(part) >= SHORTEST_PART]
    except (ValueError, ArithmeticError, RecursionError):
        return []


def _forms_of(secret: str) -> list[str]:
    """Return the ways in which a text may hold the secret: spelt out, encoded or hashed."""
    if not secret.strip() or is_fingerprint(secret):
        return []
    data = secret.encode(errors="replace")
    forms = []
    if len(secret) >= SHORTEST_PART:
        unindented = _INDENT.sub(r"\1", secret.strip())
        forms += [*spellings(secret), unindented, unindented.replace("\n", "\\n"), data.hex()]
    # It may have been hashed trimmed, or as a file that ends in a new line.
    for hashed in {data, data.strip(), data + b"\n"}:
        for name in _HASHES:
            digest = hashlib.new(name, hashed).digest()
            forms += [digest.hex(), base64.b64encode(digest).decode()]
    return [form for form in forms if len(form) >= SHORTEST_PART]
