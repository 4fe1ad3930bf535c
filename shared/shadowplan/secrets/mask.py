"""Values as text. What is sensitive anywhere in a job is hidden everywhere in it."""

from collections.abc import Collection, Iterable
from itertools import groupby
from operator import itemgetter

from shadowplan.formats.value_text import show_value
from shadowplan.lifecycle.objects import typed
from shadowplan.lifecycle.sensitivity import hide, public_path, scrub
from shadowplan.values.paths import MISSING, lookup
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import DYNAMIC, Path
from shadowplan.values.wire_value import Typed, ValueSet, WireValue, bare

_MAX_TEXT = 1000


class Mask:
    def __init__(
        self, block: BlockSchema, values: Iterable[Typed] = (), secrets: Collection[str] = ()
    ) -> None:
        self._secrets = secrets
        self._block = block
        self._seen = [(block, one) for one in values]
        self.marks = {mark for _, one in self._seen for mark in one.sensitive}

    def note(
        self, value: WireValue, sensitive: Iterable[Path] = (), block: BlockSchema | None = None
    ) -> None:
        """`block` is the value's own schema, where that is another version's."""
        block = block or self._block
        self._seen.append((block, typed(block, value, {*self.marks, *sensitive})))
        self.marks |= self._seen[-1][1].sensitive

    def path(self, path: Path) -> Path:
        return public_path(path, (one for _, one in self._seen))

    def text(self, text: str) -> str:
        return _cut(self.hidden(text))

    def hidden(self, text: str) -> str:
        for block, same in groupby(self._seen, key=itemgetter(0)):
            text = scrub(text, block, (one for _, one in same))
        return hide(text, self._secrets)

    def show(self, value: WireValue, path: Path) -> str:
        """The part of a whole value that is at a path, which must have been through `path`."""
        part = lookup(value, path)
        if part is MISSING:
            return "(absent)"
        beneath = (mark[len(path) :] for mark in self.marks if mark[: len(path)] == path)
        marks = frozenset(tuple(map(self._scrubbed, mark)) for mark in beneath)
        return _cut(show_value(Typed(DYNAMIC, self._scrubbed(part), marks)))

    def _scrubbed(self, value: WireValue) -> WireValue:
        """Before it is quoted, which could change a secret's spelling."""
        value = bare(value)
        if isinstance(value, dict):
            return {self.text(key): self._scrubbed(member) for key, member in value.items()}
        if isinstance(value, list | ValueSet):
            return type(value)(map(self._scrubbed, value))
        return self.text(value) if isinstance(value, str) else value


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 1]}…"
