"""Regular expressions, in RE2's syntax. They run on UTF-8, so that offsets need no translating."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from shadowplan.language.functions.declare import TEXT, FunctionError, function
from shadowplan.language.functions.host import Host
from shadowplan.values.language_value import Val, list_val, null, string
from shadowplan.values.types import DYNAMIC, STRING, Type, list_of, object_of, tuple_of

_REFERENCE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_GLOB_PART = re.compile(
    r"(?P<folders>(?<![^/{,])\*\*/)|(?P<all>(?<![^/{,])\*\*(?![^},]))|(?P<name>\*+)|(?P<one>\?)"
    r"|\[(?P<negated>[!^])?+(?P<among>(?:\\.|[^\]\\])++)\]|(?P<sign>[{},])|\\(?P<kept>.)|[^\[\\]",
    re.DOTALL,
)
_WILDCARDS = {"folders": "(?:.*/)?", "all": ".*", "name": "[^/]*", "one": "[^/]"}


class _Pattern:
    def __init__(self, compiled: Any) -> None:
        self.search = compiled.search
        self.size: int = compiled.programsize
        self.groups: int = compiled.groups
        self.names = {name.decode(): index for name, index in sorted(compiled.groupindex.items())}

    def matches(self, host: Host, data: bytes) -> Iterator[Any]:
        """Yield each match as Go finds them, which skips an empty match right after another."""
        host.spend(self.size * len(data) >> 8)
        offset, last_end = 0, -1
        while offset <= len(data) and (found := self.search(data, offset)):
            # Each search may have read on to the end.
            host.spend(2 + self.groups + ((len(data) - offset) >> 12))
            start, end = found.span()
            if end > start or start != last_end:
                yield found
            offset = last_end = end
            if start == end:
                offset += 1
                while offset < len(data) and data[offset] & 0xC0 == 0x80:
                    offset += 1

    def match_type(self) -> Type:
        if 0 < len(self.names) < self.groups:
            raise FunctionError("Give every group of the pattern its own name, or none.", 0)
        if self.names:
            return object_of(dict.fromkeys(self.names, STRING))
        return tuple_of([STRING] * self.groups) if self.groups else STRING

    def captured(self, found: Any, type_: Type) -> Val:
        def group(index: int) -> Val:
            data = found.group(index)
            return null(STRING) if data is None else string(data.decode(errors="replace"))

        if self.names:
            return Val(type_, {name: group(index) for name, index in self.names.items()})
        return Val(type_, tuple(map(group, range(1, self.groups + 1)))) if self.groups else group(0)

    def pieces(self, replacement: str) -> list[bytes | int]:
        """Split a replacement into literal text and group numbers, dropping groups that do
        not exist.
        """
        pieces: list[bytes | int] = []
        offset = 0
        for found in _REFERENCE.finditer(replacement):
            pieces.append((replacement[offset : found.start()] + (found[1] or "")).encode())
            name, offset = found[2] or found[3] or "", found.end()
            group = int(name) if _GROUP_NUMBER.fullmatch(name) else self.names.get(name)
            if group is not None and group <= self.groups:
                pieces.append(group)
        return [*pieces, replacement[offset:].encode()]


@lru_cache(maxsize=32)
def _compiled(pattern: str, argument: int) -> _Pattern:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.max_mem = 32 << 20  # As `\p{L}{1000}` needs.
    try:
        return _Pattern(re2.compile(pattern.encode(), options))
    except re2.error as error:
        # What follows the colon quotes the pattern.
        reason = error.args[0].partition(b":")[0].decode()
        raise FunctionError(f"The pattern {{it}} is not valid: {reason}.", argument) from None


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """Return a test for names. It uses RE2, since a glob library can backtrack for ever."""
    parts, offset, depth = [], 0, 0
    while found := _GLOB_PART.match(glob, offset):
        offset = found.end()
        if found["among"]:
            among = re.findall(r"\\(.)|(.)", found["among"], re.DOTALL)
            listed = [
                plain if plain == "-" else _literal(escaped or plain) for escaped, plain in among
            ]
            parts.append(f"[{'^/' if found['negated'] else ''}{''.join(listed)}]")
        elif found["sign"] == "{" or (found["sign"] and depth):
            depth += {"{": 1, ",": 0, "}": -1}[found[0]]
            parts.append({"{": "(?:", ",": "|", "}": ")"}[found[0]])
        else:
            parts.append(_WILDCARDS.get(found.lastgroup or "") or _literal(found[0][-1]))
    if depth or offset < len(glob):
        raise FunctionError("The pattern {it} has a bracket that is not closed.", 1)
    pattern = _compiled(rf"(?s)\A{''.join(parts)}\z", 1)
    return lambda name: bool(pattern.search(name.encode()))


def _literal(character: str) -> str:
    return f"\\x{{{ord(character):x}}}"


def _match_type(pattern: Val, _: Val) -> Type:
    return _compiled(pattern.raw, 0).match_type() if pattern.is_known else DYNAMIC


@function("regex", TEXT, TEXT, returns=_match_type, hosted=True)
def regex(host: Host, written: str, text: str) -> Val:
    pattern = _compiled(written, 0)
    type_ = pattern.match_type()
    for found in pattern.matches(host, text.encode()):
        return pattern.captured(found, type_)
    raise FunctionError("The pattern matches no part of the string.", 1)


@function("regexall", TEXT, TEXT, returns=lambda *args: list_of(_match_type(*args)), hosted=True)
def regexall(host: Host, written: str, text: str) -> Val:
    pattern = _compiled(written, 0)
    type_ = pattern.match_type()
    host.spend(pattern.groups * len(text) >> 4)
    matches = pattern.matches(host, text.encode())
    return list_val([pattern.captured(found, type_) for found in matches], type_)


@function("replace", TEXT, TEXT, TEXT, hosted=True)
def replace(host: Host, text: str, sought: str, replacement: str) -> str:
    if len(sought) < 2 or sought[0] != "/" or sought[-1] != "/":
        host.spend(text.count(sought) * len(replacement) >> 4)
        return text.replace(sought, replacement)
    pattern, data = _compiled(sought[1:-1], 1), text.encode()
    pieces = pattern.pieces(replacement)
    out, offset = [], 0
    for found in pattern.matches(host, data):
        start, end = found.span()
        host.spend(len(pieces) + ((len(replacement) + (len(pieces) - 1) * (end - start)) >> 4))
        out.append(data[offset:start])
        out += [
            piece if isinstance(piece, bytes) else found.group(piece) or b"" for piece in pieces
        ]
        offset = end
    return b"".join([*out, data[offset:]]).decode(errors="replace")
