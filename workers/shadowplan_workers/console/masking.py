"""Turning stored values into text for a page. No value reaches a template but through a Mask.

A path that is sensitive anywhere in a job, or in the instance's state today, is masked in every
value of that job, and its strings are scrubbed from all other text. What has no schema to say which
parts are sensitive is not shown at all.
"""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shadowplan.journal.events import InstanceState, JobEvent
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.lifecycle.objects import from_state_path
from shadowplan.lifecycle.sensitivity import HIDDEN, public_path, scrub
from shadowplan.secrets.secrecy import job_values, write_only_paths
from shadowplan.values.paths import format_path
from shadowplan.values.schema import Block, Schema
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.value import Typed, Unknown, Value, ValueSet, bare, children, number_text

_MAX_TEXT = 2000


class Cell(NamedTuple):
    text: str
    kind: str = "value"  # Or null, unknown or sensitive.


NULL = Cell("null", "null")
UNKNOWN = Cell("(known after apply)", "unknown")
SENSITIVE = Cell(HIDDEN, "sensitive")


class Mask:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.complete = True  # False if a value did not fit the schema, so that none is shown.
        self._paths: set[Path] = set()
        self._seen: list[tuple[Block, Typed]] = []
        self._texts: dict[str, str] = {}

    def learn_job(self, event: JobEvent) -> None:
        try:
            for value, paths in job_values(event, self.schema):
                self._learn(self.schema.block, value, paths)
        except TypeMismatch:
            self.complete = False

    def learn_state(self, state: InstanceState, schema: Schema | None) -> None:
        """`schema` is the one that the state was written with, if it is known."""
        config = state.applied and state.applied.config
        self._paths.update(config.sensitive if config else ())
        for stored in state.objects.values():
            self._paths.update(map(from_state_path, stored.sensitive))
            if schema and (value := stored_value(stored, schema)) is not None:
                self._learn(schema.block, value, self._paths | schema.block.sensitive_paths(value))

    def cells(self, value: Value) -> dict[Path, Cell]:
        block = self.schema.block
        hidden = self._paths | block.sensitive_paths(value) | set(write_only_paths(block, value))
        return dict(self._leaves(value, (), hidden))

    def text(self, text: str) -> str:
        if text not in self._texts:
            shown = text
            for block, seen in self._seen:
                shown = scrub(shown, block, [seen])
            if (more := len(shown) - _MAX_TEXT) > 0:
                shown = f"{shown[:_MAX_TEXT]}… ({more:,} more characters)"
            self._texts[text] = shown
        return self._texts[text]

    def path(self, path: Iterable[str | int]) -> str:
        type_ = self.schema.block.type
        steps = public_path(tuple(path), [Typed(type_, None, frozenset(self._paths))])
        written = format_path(steps, type_)
        return self.text(written) if len(steps) > 1 else written

    def _learn(self, block: Block, value: Value, paths: Iterable[Path]) -> None:
        self._paths.update(paths)
        self._seen.append((block, Typed(block.type, value, frozenset(self._paths))))

    def _leaves(self, value: Value, path: Path, hidden: set[Path]) -> Iterator[tuple[Path, Cell]]:
        value = bare(value)
        if value is None or isinstance(value, Unknown):
            yield path, NULL if value is None else UNKNOWN
        elif path in hidden or (
            # A set's elements move as their content changes, so an index into one names nothing.
            isinstance(value, ValueSet) and any(one[: len(path)] == path for one in hidden)
        ):
            yield path, SENSITIVE
        elif isinstance(value, dict | list | tuple) and value:
            for step, child in children(value):
                yield from self._leaves(child, (*path, step), hidden)
        else:
            yield path, self._scalar(value)

    def _scalar(self, value: Value) -> Cell:
        if isinstance(value, str):
            text = self.text(value)
            if text == SENSITIVE.text:
                return SENSITIVE
            return Cell(text if "\n" in text.strip() else json.dumps(text, ensure_ascii=False))
        if isinstance(value, bool | dict | list | tuple):
            return Cell(json.dumps(value))
        return Cell(number_text(value))


def stored_value(stored: StoredObject, schema: Schema) -> Value:
    """None if the schema is not the object's own."""
    if stored.flatmap or stored.schema_version != schema.version:
        return None
    try:
        return schema.codec.from_json(stored.attributes)
    except TypeMismatch:
        return None
