"""RFC 4180, strictly. Python's `csv` takes a stray quote, and has one field limit per process."""

import re
from collections.abc import Iterator

from shadowplan.language.functions.declare import TEXT, FunctionError, function
from shadowplan.language.functions.host import Host
from shadowplan.values.language_value import Val, list_val, object_val, string
from shadowplan.values.types import DYNAMIC, STRING, object_of

_FIELD = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^",\n]*+))(,|\n|\Z)')


def _refusal(source: str, offset: int, fault: str) -> FunctionError:
    line = source.count("\n", 0, offset) + 1
    return FunctionError(f"Line {line} of the CSV has {fault}.", 0)


def _rows(source: str) -> Iterator[list[str]]:
    row: list[str] = []
    offset = width = 0
    while offset < len(source) or row:
        found = _FIELD.match(source, offset)
        if not found:
            raise _refusal(source, offset, "a quote out of place")
        if row or found[0] != "\n":
            row.append(found[2] if found[1] is None else found[1].replace('""', '"'))
        if row and found[3] != ",":
            width = width or len(row)
            if len(row) != width:
                raise _refusal(source, offset, f"{len(row)} fields, but the header has {width}")
            yield row
            row = []
        offset = found.end()


@function("csvdecode", TEXT, returns=DYNAMIC, hosted=True)
def csvdecode(host: Host, source: str) -> Val:
    host.spend(source.count(",") + source.count("\n"))
    rows = _rows(source.replace("\r\n", "\n").removesuffix("\r"))
    names = next(rows, [])
    if not names or len(set(names)) < len(names):
        raise FunctionError("The CSV must begin with a line of different column names.", 0)
    records = [object_val(dict(zip(names, map(string, row), strict=True))) for row in rows]
    return list_val(records, object_of(dict.fromkeys(names, STRING)))
