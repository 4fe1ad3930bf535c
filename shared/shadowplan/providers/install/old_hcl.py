"""A reader for the first version of HCL, in which the tools' CLI configuration is written.

The language's own parser would refuse ordinary files of this kind, since it allows no quoted
argument names, no commas between arguments and no nested blocks on one line.
"""

import json
import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"(?P<skipped>\s+|#[^\n]*|//[^\n]*|/\*.*?\*/)"
    r'|(?P<text>"(?:[^"\\\n]|\\.)*")'
    r"|(?P<word>[\w.-]+)"
    r"|(?P<sign>.)",
    re.DOTALL,
)


class OldBlock:
    """The contents of a block or of a JSON object. A name may occur more than once."""

    def __init__(self, items: list[tuple[str, object]]) -> None:
        self.items = items

    def tables(self, name: str = "") -> Iterator[tuple[str, "OldBlock"]]:
        """Yield the nested blocks with their names: all of them, or those of one name."""
        for key, value in self.items:
            if name in ("", key):
                values = value if isinstance(value, list) else [value]
                yield from ((key, table) for table in values if isinstance(table, OldBlock))

    def labelled(self, name: str) -> Iterator[tuple[str, "OldBlock"]]:
        """Yield the label and the contents of each block like `name "label" { ... }`."""
        for _, table in self.tables(name):
            yield from table.tables()

    def text(self, name: str) -> str:
        value = dict(self.items).get(name)
        return value if isinstance(value, str) else ""

    def texts(self, name: str) -> tuple[str, ...]:
        value = dict(self.items).get(name, [])
        return tuple(map(str, value if isinstance(value, list) else [value]))


class OldHclError(ValueError):
    def __init__(self, line: int) -> None:
        self.line = line


def parse(source: str) -> OldBlock:
    """Read a file in either syntax, native or JSON. Numbers and bools of the former become text."""
    if not source.lstrip().startswith("{"):
        return _Parser(source).table(until="")
    try:
        table: OldBlock = json.loads(source, object_pairs_hook=OldBlock)
    except json.JSONDecodeError as error:
        raise OldHclError(error.lineno) from None
    return table


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._tokens = (token for token in _TOKEN.finditer(source) if not token["skipped"])
        self._token = next(self._tokens, None)

    def table(self, until: str) -> OldBlock:
        items = []
        while not self._take(until):
            items.append(self._item())
            self._take(",")
        return OldBlock(items)

    def _item(self) -> tuple[str, object]:
        name = self._scalar()
        if self._take("="):
            return name, self._value()
        if self._take("{"):
            return name, self.table(until="}")
        return name, OldBlock([self._item()])

    def _value(self) -> object:
        if self._take("{"):
            return self.table(until="}")
        if not self._take("["):
            return self._scalar()
        values = []
        while not self._take("]"):
            values.append(self._value())
            self._take(",")
        return values

    def _scalar(self) -> str:
        token = self._token
        if token is None or token["sign"]:
            raise self._error()
        try:
            text: str = token["word"] or json.loads(token["text"], strict=False)
        except ValueError:
            raise self._error() from None
        self._token = next(self._tokens, None)
        return text

    def _take(self, sign: str) -> bool:
        """Move past this sign if it comes next. The empty sign is the end of the file."""
        if sign != (self._token[0] if self._token else ""):
            return False
        self._token = next(self._tokens, None)
        return True

    def _error(self) -> OldHclError:
        place = self._token.start() if self._token else len(self._source)
        return OldHclError(self._source.count("\n", 0, place) + 1)
