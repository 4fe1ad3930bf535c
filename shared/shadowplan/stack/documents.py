"""From a file's bytes to a tree of dicts, lists and scalars."""

import codecs
import json
import re
from functools import cache
from typing import Any

from shadowplan.errors import InputError
from shadowplan.stack import limits
from shadowplan.stack.problems import Document, Fault, Problems, Where, printable
from shadowplan.stack.scalars import read_number
from shadowplan.values.types import Path, Step
from shadowplan.values.value import text

COMMENT = "//"
EMPTY = "The file is empty. Write {} if that is meant."
TOO_DEEP = f"Values are nested more than {limits.NESTING} deep, which is the limit."

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{},\n]|[^\s\[\]{},:"]+')
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode_text(data: bytes, name: str) -> str:
    encoding = next((found for mark, found in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{printable(name)}:{line}: This is not UTF-8 or UTF-16 text. Save the file as UTF-8."
        ) from None


def is_text(raw: str) -> bool:
    """False for halves of surrogate pairs, which no encoding can hold."""
    return raw.isascii() or not _SURROGATE.search(raw)


def load_document(name: str, content: str, problems: Problems) -> Document:
    """JSON if the name says so or is empty, else YAML. After a syntax error the tree is None."""
    if not name or name.lower().endswith(".json"):
        return load_json(name, content, problems)
    from shadowplan.stack.yaml_reader import load_yaml

    return load_yaml(name, content, problems)


def load_json(name: str, content: str, problems: Problems) -> Document:
    scan = cache(lambda: _scan(content))
    document = Document(name, line=(lambda path: _line(scan()[0], path)) if name else None)
    repeated = False

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeated
        found = {text(key): value for key, value in pairs}
        if len(found) != len(pairs):
            repeated = True
        return found

    try:
        tree = json.loads(content, object_pairs_hook=members, parse_float=read_number)
        _vet(tree, 0)
    except json.JSONDecodeError as error:
        problems.add(f"{name}:{error.lineno}", _syntax_message(error))
    except RecursionError:
        problems.add(name, TOO_DEEP)
    except ValueError:
        problems.add(name, "A number of ordinary size is required.")
    except Fault as fault:
        problems.add(Where(document, fault.path) if fault.path else name, fault.reason)
    else:
        document.tree = tree
        for key, line, first in scan()[1] if repeated else ():
            problems.add(f"{name}:{line}" if name else "", duplicate_key(key, first))
    return document


def duplicate_key(key: str, first_line: int) -> str:
    return f'Duplicate key "{key}", first set on line {first_line}. Merge the two, or remove one.'


def paste_hint(content: str, line: int) -> str:
    """What a web page or a word processor may have left on a line, or on the one before it."""
    nearby = "\n".join(content.split("\n", line)[max(line - 2, 0) : line])
    if "```" in nearby:
        return " Remove the ``` lines."
    if "\xa0" in nearby:
        return " Replace the no-break spaces (U+00A0) here with plain ones."
    return " Replace the curly quotes with straight ones." if "\u201c" in nearby else ""


def _syntax_message(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return EMPTY
    rest = error.doc[error.pos :]
    hint = paste_hint(error.doc, error.lineno)
    if rest.startswith(("//", "/*", "#")):
        hint = ' JSON has no comments: use a "//" key, or YAML.'
    elif rest.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        hint = " Remove the comma after the last item."
    return f"Not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}.{hint}"


def _vet(node: Any, depth: int) -> None:
    if isinstance(node, str):
        if not is_text(node):
            raise Fault("The text holds half of a surrogate pair, which is not a character.")
    elif isinstance(node, float):  # Every real number is an int or a Decimal.
        raise Fault("Not valid JSON: NaN and Infinity are not numbers.")
    elif isinstance(node, dict | list):
        if depth >= limits.NESTING:
            raise Fault(TOO_DEEP)
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            try:
                if isinstance(step, str) and not step.isascii():
                    _vet(step, depth)
                _vet(child, depth + 1)
            except Fault as fault:
                raise fault.under(step) from None


def _scan(content: str) -> tuple[dict[Path, int], list[tuple[str, int, int]]]:
    """The line of every path in valid JSON, and each repeated key with both its lines."""
    lines: dict[Path, int] = {}
    repeats: list[tuple[str, int, int]] = []
    path: list[Step] = []
    seen: list[dict[str, int] | None] = []  # The keys of each open object; None for an array.
    line, fresh = 1, False
    for token in _TOKEN.findall(content):
        if token == "\n":
            line += 1
            continue
        if token in ("}", "]"):
            del path[-1], seen[-1]
        elif fresh:
            keys = seen[-1]
            path[-1] = step = int(path[-1]) + 1 if keys is None else text(json.loads(token))
            lines[tuple(path)] = line
            if keys is not None and isinstance(step, str) and step != COMMENT:
                if step in keys:
                    repeats.append((step, line, keys[step]))
                keys.setdefault(step, line)
        if token in ("{", "["):
            path.append(-1)
            seen.append({} if token == "{" else None)
        fresh = token in ("{", "[", ",")
    return lines, repeats


def _line(lines: dict[Path, int], path: Path) -> int:
    while path and path not in lines:
        path = path[:-1]
    return lines.get(path, 1)
