"""A job's calls, laid out for reading: each one's values side by side, masked.

Only fields named here are shown. Private data, raw state, identities, import ids and the output of
providers and provisioners can hold anything, so a call only says that it had them.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from shadowplan.lifecycle import provider
from shadowplan.lifecycle.sensitivity import HIDDEN
from shadowplan.records.events import Call
from shadowplan.secrets.mask import Mask
from shadowplan.service.printed import WITHHELD
from shadowplan.values.paths import format_path, path_order
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.wire_value import WireUnknown, WireValue, number_text

_MAX_ROWS = 500
_MAX_TEXT = 2000
# Their `config` is a provisioner's, to which the type's schema does not apply.
_FOREIGN = (provider.PROVISION, provider.VALIDATE_PROVISIONER)
_IN_ORDER = ("prior_state", "current_state", "config", "proposed_new_state", "planned_state")
_UNREMARKABLE = {"type_name", "client_capabilities", "provider_meta", "diagnostics", "version"}
_UNREMARKABLE |= {"legacy_type_system", "requires_replace", "imported_resources"}


class Cell(NamedTuple):
    text: str
    kind: str = "value"  # Or null, unknown or sensitive.


NULL = Cell("null", "null")


class Row(NamedTuple):
    path: str
    cells: list[Cell | None]


class Table(NamedTuple):
    columns: list[tuple[str, str]]  # Each one's role, sent or answered, and its name.
    rows: list[Row]
    left_out: int


class Note(NamedTuple):
    severity: str
    summary: str
    detail: str
    path: str


class ShownCall(NamedTuple):
    method: str
    micros: int
    failure: str
    table: Table
    replaces: list[str]
    notes: list[Note]
    withheld: list[str]


def value_table(values: Mapping[tuple[str, str], WireValue], mask: Mask, schema: Schema) -> Table:
    """Lay values out side by side, leaving out attributes that are null in every column."""
    columns = [_cells(value, mask) for value in values.values()]
    paths = {path for cells in columns for path, cell in cells.items() if cell != NULL}
    rows = []
    for path in sorted(paths, key=path_order)[:_MAX_ROWS]:
        row = [cells.get(path, NULL if () in cells else None) for cells in columns]
        rows.append(Row(_path_text(path, mask, schema), row))
    return Table(list(values), rows, len(paths) - len(rows))


def shown_call(call: Call, mask: Mask, schema: Schema) -> ShownCall:
    response = call.response or {}
    messages = [("sent", call.request), ("answered", response)]
    messages += [("answered", imported) for imported in response.get("imported_resources", ())[:1]]
    values, withheld = {}, ["output"] if call.output else []
    for role, message in messages:
        for name in sorted(message.keys() - _UNREMARKABLE, key=_position):
            try:
                if (
                    name in provider.VALUE_FIELDS
                    and not mask.hides_all
                    and call.method not in _FOREIGN
                ):
                    values[role, name] = schema.codec.decode(message[name])
                    continue
            except TypeMismatch:
                pass
            withheld.append(name)
    return ShownCall(
        call.method,
        call.micros,
        mask.text(call.failure),
        value_table(values, mask, schema),
        [_path_text(path, mask, schema) for path in response.get("requires_replace", ())],
        notes(response.get("diagnostics", ()), [call], mask, schema),
        list(dict.fromkeys(withheld)),
    )


def notes(
    diagnostics: Iterable[Mapping[str, Any]], calls: Iterable[Call], mask: Mask, schema: Schema
) -> list[Note]:
    """Return diagnostics as they may be shown. `calls` are those that they came from.

    The calls tell which are a provisioner's where no code does, as before format 3.
    """
    of_provisioners = set()
    for call in calls:
        if call.method in _FOREIGN and call.response:
            for said in call.response.get("diagnostics", ()):
                of_provisioners.add(said.get("summary"))
    shown = []
    for diagnostic in diagnostics:
        summary, detail = diagnostic.get("summary", ""), diagnostic.get("detail", "")
        reason, _, printed = detail.partition("\n")
        if printed and (diagnostic.get("code") == "provisioner" or summary in of_provisioners):
            detail = f"{reason}\n{WITHHELD}"
        note = Note(
            "warning" if diagnostic.get("severity") == "warning" else "error",
            mask.text(summary),
            mask.text(detail),
            _path_text(diagnostic.get("path") or (), mask, schema),
        )
        shown.append(note)
    return shown


def _cells(value: WireValue, mask: Mask) -> dict[Path, Cell]:
    return {path: _cell(leaf) for path, leaf in mask.leaves(value).items()}


def _cell(leaf: WireValue) -> Cell:
    if leaf is None:
        return NULL
    if isinstance(leaf, WireUnknown):
        return Cell("(known after apply)", "unknown")
    if leaf == HIDDEN:
        return Cell(HIDDEN, "sensitive")
    if isinstance(leaf, str):
        if (more := len(leaf) - _MAX_TEXT) > 0:
            leaf = f"{leaf[:_MAX_TEXT]}… ({more:,} more characters)"
        return Cell(leaf if "\n" in leaf.strip() else json.dumps(leaf, ensure_ascii=False))
    if isinstance(leaf, bool | dict | list | tuple):
        return Cell(json.dumps(leaf))
    return Cell(number_text(leaf))


def _path_text(path: Iterable[str | int], mask: Mask, schema: Schema) -> str:
    """Write a path. Its first step is an attribute's name, and any later one may be a secret."""
    steps = mask.path(tuple(path))
    written = format_path(steps, schema.block.type)
    return mask.text(written) if len(steps) > 1 else written


def _position(name: str) -> tuple[int, str]:
    return (_IN_ORDER.index(name) if name in _IN_ORDER else len(_IN_ORDER), name)
