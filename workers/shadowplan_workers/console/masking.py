"""Turning stored values into text for a page. No value reaches a template but through a PageMask.

A path that is sensitive anywhere in a job, or in the instance's state today, is masked in every
value of that job, and its strings are scrubbed from all other text. What has no schema to say which
parts are sensitive is not shown at all.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.lifecycle.objects import from_state_path
from shadowplan.lifecycle.sensitivity import HIDDEN, public_path
from shadowplan.records.events import InstanceState, JobEvent
from shadowplan.secrets.digests import write_only_paths
from shadowplan.secrets.mask import Mask
from shadowplan.secrets.stored import job_values
from shadowplan.values.paths import format_path
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.value import Typed, Unknown, Value, ValueSet, bare, children, number_text

_MAX_TEXT = 2000


class Cell(NamedTuple):
    text: str
    kind: str = "value"  # Or null, unknown or sensitive.


NULL = Cell("null", "null")
UNKNOWN = Cell("(known after apply)", "unknown")
SENSITIVE = Cell(HIDDEN, "sensitive")


class PageMask:
    """`of_stack` hides the secrets of the whole stack."""

    def __init__(self, schema: Schema, of_stack: Callable[[str], str] = str) -> None:
        self.schema = schema
        self.complete = True  # False if a value did not fit the schema, so that none is shown.
        self._mask = Mask(schema.block)
        self._of_stack = of_stack
        self._texts: dict[str, str] = {}

    def learn_job(self, event: JobEvent) -> None:
        try:
            for value, paths in job_values(event, self.schema):
                self._mask.note(value, paths)
        except TypeMismatch:
            self.complete = False

    def learn_state(self, state: InstanceState, schema: Schema | None) -> None:
        """`schema` is the one that the state was written with, if it is known."""
        config = state.applied and state.applied.config
        self._mask.marks.update(config.sensitive if config else ())
        for stored in state.objects.values():
            self._mask.marks.update(map(from_state_path, stored.sensitive))
            if schema and (value := stored_value(stored, schema)) is not None:
                self._mask.note(value, block=schema.block)

    def cells(self, value: Value) -> dict[Path, Cell]:
        block = self.schema.block
        hidden = (
            self._mask.marks | block.sensitive_paths(value) | set(write_only_paths(block, value))
        )
        return dict(self._leaves(value, (), hidden))

    def text(self, text: str) -> str:
        if text not in self._texts:
            shown = self._of_stack(self._mask.hidden(text))
            if (more := len(shown) - _MAX_TEXT) > 0:
                shown = f"{shown[:_MAX_TEXT]}… ({more:,} more characters)"
            self._texts[text] = shown
        return self._texts[text]

    def path(self, path: Iterable[str | int]) -> str:
        type_ = self.schema.block.type
        steps = public_path(tuple(path), [Typed(type_, None, frozenset(self._mask.marks))])
        written = format_path(steps, type_)
        return self.text(written) if len(steps) > 1 else written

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
