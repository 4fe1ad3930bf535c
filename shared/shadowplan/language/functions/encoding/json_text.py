import json
from json.encoder import encode_basestring
from typing import Any, NoReturn

from shadowplan.language.functions.declare import ANYTHING, TEXT, FunctionError, function
from shadowplan.language.functions.host import Host
from shadowplan.values import numbers
from shadowplan.values.bridge import from_python
from shadowplan.values.language_value import (
    LanguageUnknown,
    Val,
    computed,
    number_text,
    object_val,
    unknown,
)
from shadowplan.values.types import BOOL, DYNAMIC, NUMBER, STRING, Type, TypeMismatch
from shadowplan.values.wire_value import text

_HTML_SAFE = {code: f"\\u{code:04x}" for code in map(ord, "<>&\u2028\u2029")}
_OPENINGS = {"string": '"', "map": "{", "object": "{", "list": "[", "set": "[", "tuple": "["}
_TYPES = {
    **dict.fromkeys(["", "{", "[", "n"], DYNAMIC),
    **dict.fromkeys("tf", BOOL),
    **dict.fromkeys("-.0123456789", NUMBER),
    '"': STRING,
}


def to_json(val: Val) -> str:
    return _written(val).translate(_HTML_SAFE)


def _written(val: Val) -> str:
    raw = val.raw
    if type(raw) is str:
        return encode_basestring(raw)
    if type(raw) is dict:
        members = [f"{encode_basestring(key)}:{_written(member)}" for key, member in raw.items()]
        return "{" + ",".join(members) + "}"
    if type(raw) is tuple:
        return "[" + ",".join([_written(item) for item in raw]) + "]"
    if raw is None:
        return "null"
    if type(raw) is bool:
        return "true" if raw else "false"
    if type(raw) is float:
        raise TypeMismatch("infinity cannot be written as JSON")
    return number_text(val)


@function("jsonencode", ANYTHING)
def jsonencode(val: Val) -> Val | str | None:
    if val.is_wholly_known:
        return to_json(val)
    if not val.is_known and not val.raw.not_null:
        return None
    return unknown(STRING, LanguageUnknown(True, _OPENINGS.get(val.type.kind, "")))


def _decoded_type(val: Val) -> Type:
    found = _TYPES.get(val.raw.prefix.lstrip()[:1])
    if found is None:
        raise FunctionError("JSON cannot begin as this string does.", 0)
    return found


def _object(pairs: list[tuple[str, Any]]) -> Val:
    members: dict[str, Val] = {}
    for key, plain in pairs:
        key, member = text(key), from_python(plain)
        if key in members and members[key].type != member.type:
            raise FunctionError("An object has the same key twice, with different types.", 0)
        members[key] = member
    return object_val(members)


def _number(written: str) -> Val:
    return computed(numbers.parse(written), negative=written[0] == "-")


def _no_constant(_: str) -> NoReturn:
    raise FunctionError("JSON has no NaN and no Infinity.", 0)


@function("jsondecode", TEXT, returns=_decoded_type, nullable=True, hosted=True)
def jsondecode(host: Host, source: str) -> Val:
    host.spend(sum(map(source.count, ",[{")))
    try:
        return from_python(
            json.loads(
                source,
                object_pairs_hook=_object,
                parse_float=_number,
                parse_int=_number,
                parse_constant=_no_constant,
            )
        )
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise FunctionError(f"The JSON is not valid at {place}: {error.msg}.", 0) from None
    except RecursionError:
        raise FunctionError("The JSON is nested too deeply.", 0) from None
