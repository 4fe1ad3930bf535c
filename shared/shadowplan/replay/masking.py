"""Values as text for a finding. What is sensitive anywhere in a job is hidden everywhere in it."""

import json
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from shadowplan.lifecycle.objects import typed
from shadowplan.lifecycle.sensitivity import HIDDEN, public_path, scrub
from shadowplan.values.paths import MISSING, lookup
from shadowplan.values.schema import Block
from shadowplan.values.types import Path
from shadowplan.values.value import Typed, Unknown, Value, ValueSet, bare, number_text

_MAX_TEXT = 1000


class Mask:
    def __init__(self, block: Block, values: Iterable[Typed] = ()) -> None:
        self._block = block
        self._seen = [(block, one) for one in values]
        self._marks = {mark for _, one in self._seen for mark in one.sensitive}

    def note(
        self, value: Value, sensitive: Iterable[Path] = (), block: Block | None = None
    ) -> None:
        """`block` is the value's own schema, where that is another version's."""
        block = block or self._block
        self._seen.append((block, typed(block, value, {*self._marks, *sensitive})))
        self._marks |= self._seen[-1][1].sensitive

    def path(self, path: Path) -> Path:
        return public_path(path, (one for _, one in self._seen))

    def text(self, text: str) -> str:
        for block, same in groupby(self._seen, key=itemgetter(0)):
            text = scrub(text, block, (one for _, one in same))
        return _cut(text)

    def show(self, value: Value, path: Path) -> str:
        """The part of a whole value that is at a path, which must have been through `path`."""
        return _cut(self._render(lookup(value, path), path))

    def _render(self, value: Value, path: Path) -> str:
        value = bare(value)
        if value is MISSING:
            return "(absent)"
        if value is None:
            return "null"
        if isinstance(value, Unknown):
            return "(known after apply)"
        if path in self._marks or (isinstance(value, ValueSet) and self._marked_beneath(path)):
            return HIDDEN
        if isinstance(value, dict):
            members = (
                f"{self._quoted(key)}: {self._render(member, (*path, key))}"
                for key, member in value.items()
            )
            return f"{{{', '.join(members)}}}"
        if isinstance(value, list | tuple):
            elements = (self._render(one, (*path, index)) for index, one in enumerate(value))
            return f"[{', '.join(elements)}]"
        if isinstance(value, str):
            return self._quoted(value)
        return json.dumps(value) if isinstance(value, bool) else number_text(value)

    def _quoted(self, text: str) -> str:
        return json.dumps(self.text(text), ensure_ascii=False)

    def _marked_beneath(self, path: Path) -> bool:
        return any(mark[: len(path)] == path for mark in self._marks)


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 1]}…"
