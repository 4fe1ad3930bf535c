"""A job's calls, laid out for reading: each one's values side by side, masked.

Only fields named here are shown. Private data, raw state, identities, import ids and the output of
providers and provisioners can hold anything, so a call only says that it had them.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from shadowplan.lifecycle import provider
from shadowplan.records.events import Call
from shadowplan.values.paths import path_order
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import WireValue
from shadowplan_workers.console.masking import NULL, Cell, PageMask

_MAX_ROWS = 500
_PROVISIONER_FAILED = re.compile(r"Provisioner \S+ (failed|cannot run)")
# Their `config` is a provisioner's, to which the type's schema does not apply.
_FOREIGN = (provider.PROVISION, provider.VALIDATE_PROVISIONER)
_IN_ORDER = ("prior_state", "current_state", "config", "proposed_new_state", "planned_state")
_UNREMARKABLE = {"type_name", "client_capabilities", "provider_meta", "diagnostics", "version"}
_UNREMARKABLE |= {"legacy_type_system", "requires_replace", "imported_resources"}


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


def value_table(values: Mapping[tuple[str, str], WireValue], mask: PageMask) -> Table:
    """Attributes that are null in every column are left out."""
    columns = [mask.cells(value) for value in values.values()]
    paths = {path for cells in columns for path, cell in cells.items() if cell != NULL}
    rows = [
        Row(mask.path(path), [cells.get(path, NULL if () in cells else None) for cells in columns])
        for path in sorted(paths, key=path_order)[:_MAX_ROWS]
    ]
    return Table(list(values), rows, len(paths) - len(rows))


def shown_call(call: Call, mask: PageMask) -> ShownCall:
    response = call.response or {}
    messages = [("sent", call.request), ("answered", response)]
    messages += [("answered", one) for one in response.get("imported_resources", ())[:1]]
    values, withheld = {}, ["output"] if call.output else []
    for role, message in messages:
        for name in sorted(message.keys() - _UNREMARKABLE, key=_position):
            try:
                if name in provider.VALUE_FIELDS and mask.complete and call.method not in _FOREIGN:
                    values[role, name] = mask.schema.codec.decode(message[name])
                    continue
            except TypeMismatch:
                pass
            withheld.append(name)
    return ShownCall(
        call.method,
        call.micros,
        mask.text(call.failure),
        value_table(values, mask),
        [mask.path(path) for path in response.get("requires_replace", ())],
        notes(response.get("diagnostics", ()), mask),
        list(dict.fromkeys(withheld)),
    )


def is_provisioners(message: str) -> bool:
    """What follows such a line quotes the command and its output."""
    return _PROVISIONER_FAILED.search(message) is not None


def notes(diagnostics: Iterable[Mapping[str, Any]], mask: PageMask) -> list[Note]:
    return [
        Note(
            "warning" if one.get("severity") == "warning" else "error",
            mask.text(one.get("summary", "")),
            "" if is_provisioners(one.get("summary", "")) else mask.text(one.get("detail", "")),
            mask.path(one.get("path") or ()),
        )
        for one in diagnostics
    ]


def _position(name: str) -> tuple[int, str]:
    return (_IN_ORDER.index(name) if name in _IN_ORDER else len(_IN_ORDER), name)
