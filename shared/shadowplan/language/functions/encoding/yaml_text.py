"""YAML as OpenTofu reads and writes it. libyaml does the syntax; what a scalar means is ours."""

import re
from collections.abc import Iterator
from typing import Any

from shadowplan.language.functions.dates import Timestamp
from shadowplan.language.functions.declare import TEXT, FunctionError, Param, function
from shadowplan.language.functions.encoding.bytes_text import from_base64
from shadowplan.language.functions.host import Host
from shadowplan.values.convert import convert
from shadowplan.values.language_value import (
    FALSE,
    NULL,
    TRUE,
    Narrow,
    Val,
    number,
    object_val,
    string,
    tuple_val,
)
from shadowplan.values.types import DYNAMIC, NUMBER, STRING

_TAG = "tag:yaml.org,2002:"
_SCALAR_TAGS = ("", "str", "binary", "bool", "int", "float", "null", "timestamp")
_MAX_DEPTH = 200
_WORDS = {
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "on", "On", "ON"], TRUE),
    **dict.fromkeys(["true", "True", "TRUE"], TRUE),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "off", "Off", "OFF"], FALSE),
    **dict.fromkeys(["false", "False", "FALSE"], FALSE),
    **dict.fromkeys(["~", "null", "Null", "NULL"], NULL),
    **dict.fromkeys([".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"], number(float("inf"))),
    **dict.fromkeys(["-.inf", "-.Inf", "-.INF"], number(float("-inf"))),
}
_DECIMAL = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_RADIX = re.compile(r"0o[0-7]+|0x[0-9a-fA-F]+")
_TAGGED_RADIX = re.compile(r"[-+]?0(?:b[01]{1,63}|o[0-7]{1,21}|x[0-9a-f]{1,15})", re.IGNORECASE)
_TIME = r"(\d\d?):(\d\d?):(\d\d?)(?:[.,]\d+)?"
_TIMESTAMP = re.compile(
    rf"(\d{{4}})-(\d\d?)-(\d\d?)(?:(?:[Tt](?=.*[-+Z])| +(?!.*[-+Z])){_TIME}(Z|[-+]\d\d:\d\d)?)?",
    re.ASCII,
)


def _refusal(event: Any, fault: str) -> FunctionError:
    return FunctionError(f"Line {event.start_mark.line + 1} of the YAML has {fault}.", 0)


def _tag(event: Any) -> str:
    return str(event.tag or "").removeprefix(_TAG)


def _timestamp(written: str) -> Val | None:
    found = _TIMESTAMP.fullmatch(written)
    moment = found and Timestamp.of(
        [int(part or 0) for part in found.groups()[:6]], found[7] or "Z"
    )
    return string(str(moment)) if moment else None


def _number(written: str) -> Val | None:
    if _RADIX.fullmatch(written):
        if int(written, 0) >> 64:
            raise FunctionError("A number in base 8 or 16 must fit in 64 bits.", 0)
        return Narrow(int(written, 0), 64)
    return convert(string(written), NUMBER) if _DECIMAL.fullmatch(written) else None


def _scalar(event: Any) -> Val:
    written, tag = event.value, _tag(event)
    if tag not in _SCALAR_TAGS:
        raise _refusal(event, "a tag that is not supported")
    if tag == "binary":
        from_base64(written)
    if tag in ("str", "binary") or event.style in ("'", '"'):
        return string(written)
    if not written or written in _WORDS:
        return _WORDS.get(written, NULL)
    if written in (".nan", ".NaN", ".NAN") and tag != "null":
        raise _refusal(event, "NaN, which is no number")
    digits = written.replace("_", "") if tag in ("int", "float") else written
    found = (_timestamp(written) if tag in ("", "timestamp") else None) or _number(digits)
    if tag in ("int", "float") and _TAGGED_RADIX.fullmatch(digits):
        found = Narrow(int(digits, 0), 64)
    if not found and tag not in ("", "null"):
        raise _refusal(event, "a value that does not suit its tag")
    return found or (NULL if tag else string(written))


class _Reader:
    def __init__(self, host: Host, source: str) -> None:
        import yaml

        self.host = host
        self.events = yaml.parse(source, yaml.CSafeLoader)
        # None stands for an anchor whose value is still being read.
        self.anchors: dict[str, Val | None] = {}

    def until(self, end: str) -> Iterator[Any]:
        for event in self.events:
            if type(event).__name__ == end:
                return
            self.host.spend(2)
            yield event

    def document(self) -> Val:
        next(self.events)
        documents: list[Val] = []
        for start in self.until("StreamEndEvent"):
            if documents:
                raise _refusal(start, "a second document")
            documents += [self.value(event, 0) for event in self.until("DocumentEndEvent")]
        if not documents:
            raise FunctionError("The YAML is empty.", 0)
        return documents[0]

    def value(self, event: Any, depth: int) -> Val:
        kind = type(event).__name__
        if kind == "AliasEvent":
            val = self.anchors.get(event.anchor)
            if val is None:
                raise _refusal(event, "an alias whose anchor is missing or holds it")
            self.host.spend(val.size)
            return val
        if depth > _MAX_DEPTH:
            raise _refusal(event, "too deep a nesting")
        self.anchors[event.anchor] = None
        if kind == "ScalarEvent":
            val = _scalar(event)
            # A block of text is always a string, but is first read as if it were plain.
            if event.style and not event.tag and not val.is_null:
                val = convert(val, STRING)
            elif event.style and not event.tag:
                val = Val(STRING, None)
        elif _tag(event) not in ("", "map" if kind == "MappingStartEvent" else "seq"):
            raise _refusal(event, "a tag that is not supported")
        elif kind == "MappingStartEvent":
            val = self.mapping(depth + 1)
        else:
            val = tuple_val(
                [self.value(item, depth + 1) for item in self.until("SequenceEndEvent")]
            )
        self.anchors[event.anchor] = val
        return val

    def mapping(self, depth: int) -> Val:
        members: dict[str, Val] = {}
        for event in self.until("MappingEndEvent"):
            key = _scalar(event) if type(event).__name__ == "ScalarEvent" else NULL
            if key.is_null:
                raise _refusal(event, "a key that is not a string")
            val = self.value(next(self.events), depth)
            if key.raw != "<<" or event.tag:
                members[convert(key, STRING).raw] = val
            elif val.type.kind == "object":
                members.update(val.raw)
            else:
                raise _refusal(event, "a merge of something other than one mapping")
        return object_val(members)


@function("yamldecode", TEXT, returns=DYNAMIC, hosted=True)
def yamldecode(host: Host, source: str) -> Val:
    import yaml

    try:
        return _Reader(host, source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FunctionError(f"The YAML is not valid at line {line}: {error.problem}.", 0) from None
    except yaml.YAMLError:
        raise FunctionError("The YAML has a character that is not allowed.", 0) from None


def _events(val: Val) -> Iterator[Any]:
    import yaml

    raw = val.raw
    if type(raw) is dict:
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for key, member in raw.items():
            yield from _events(Val(STRING, key))
            yield from _events(member)
        yield yaml.MappingEndEvent()
    elif type(raw) is tuple:
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for item in raw:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    elif type(raw) is str:
        yield yaml.ScalarEvent(None, None, (True, True), raw, style="|" if "\n" in raw else '"')
    else:
        written = "null" if raw is None else convert(val, STRING).raw
        yield yaml.ScalarEvent(None, None, (True, True), written)


@function("yamlencode", Param(null=True, untyped=True), nullable=True, hosted=True)
def yamlencode(host: Host, val: Val) -> str | None:
    import yaml

    if not val.is_wholly_known:
        return None
    host.spend(val.size * (2 + val.depth))
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    events = [*start, *_events(val), yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    written: str = yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True)
    # Only a bare scalar is closed with the mark.
    closing = "" if type(val.raw) in (dict, tuple, str) else "...\n"
    return (written[:-4] if written.endswith("\n...\n") else written) + closing
