"""`provider::terraform::…`: values to HCL text and back.

The text ends up in files and in state, so it is laid out exactly as OpenTofu lays it out.
"""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from shadowplan.errors import InputError
from shadowplan.language.problems import Problems
from shadowplan.language.static import literal
from shadowplan.language.syntax import parse_file
from shadowplan.lifecycle.functions import Parameter, Signature
from shadowplan.lifecycle.provider import Message
from shadowplan.values import numbers
from shadowplan.values.bridge import from_wire, to_wire
from shadowplan.values.codec import Codec
from shadowplan.values.language_value import NULL, Val, object_val, string
from shadowplan.values.types import DYNAMIC, STRING

SIGNATURES = {
    "decode_tfvars": Signature((Parameter("content", STRING),), DYNAMIC),
    "encode_expr": Signature((Parameter("expr", DYNAMIC),), STRING),
    "encode_tfvars": Signature((Parameter("input", DYNAMIC),), STRING),
}
_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


class _Line(NamedTuple):
    key: str = ""
    text: str = ""
    opens: int = 0  # Brackets opened, less those closed.


def call(request: Message) -> Message:
    signature = SIGNATURES[request["name"]]
    declared = signature.parameters[0].type
    argument = from_wire(declared, Codec(declared).decode(request["arguments"][0]))
    try:
        result = _BODIES[request["name"]](argument)
    except InputError as error:
        return {"error": {"text": str(error), "function_argument": 0}}
    return {"result": Codec(signature.returns).encode(to_wire(result, signature.returns))}


def _decode_tfvars(text: Val) -> Val:
    problems = Problems()
    body = parse_file("text.tfvars", text.raw, problems, quote=False)
    values = {}
    for name, attribute in body.just_attributes(problems).items():
        values[name] = literal(attribute.expr, problems) or NULL
    if problems:
        first = problems.errors[0]
        raise InputError(f"line {first.line} is not valid in a variable file: {first.message}")
    return object_val(values)


def _encode_expr(value: Val) -> Val:
    lines = [_Line()]
    _write(value, lines)
    return string("\n".join(_laid_out(lines)))


def _encode_tfvars(value: Val) -> Val:
    if value.type.kind != "object" or not all(map(_is_name, value.raw)):
        raise InputError("it takes an object whose keys are valid variable names")
    lines: list[_Line] = []
    _write_members(value.raw, lines)
    return string("".join(f"{line}\n" for line in _laid_out(lines)))


def _write(value: Val, lines: list[_Line]) -> None:
    def add(text: str, opens: int = 0) -> None:
        last = lines[-1]
        lines[-1] = _Line(last.key, last.text + text, last.opens + opens)

    raw = value.raw
    if isinstance(raw, tuple):
        add("[", 1)
        for index, item in enumerate(raw):
            add(", " if index else "")
            _write(item, lines)
        add("]", -1)
    elif isinstance(raw, dict):
        add("{", 1)
        _write_members(raw, lines)
        lines += [_Line()] if raw else []
        add("}", -1)
    elif isinstance(raw, str):
        add(_quoted(raw))
    elif raw is None or isinstance(raw, bool):
        add("null" if raw is None else str(raw).lower())
    else:
        add(numbers.to_text(raw, value.bits))


def _write_members(members: dict[str, Val], lines: list[_Line]) -> None:
    for key, member in members.items():
        lines.append(_Line(key if _is_name(key) else _quoted(key)))
        _write(member, lines)


def _laid_out(lines: list[_Line]) -> Iterator[str]:
    """Indent the lines, and align the equals signs of neighbouring one-line members.

    A line indents once, however many brackets it opens.
    """
    levels: list[int] = []
    for _, group in groupby(lines, lambda line: bool(line.key) and not line.opens):
        run = list(group)
        width = max(len(line.key) for line in run)
        for line in run:
            closed = -line.opens
            while closed > 0:
                closed -= levels.pop()
                levels += [-closed] if closed < 0 else []
            key = line.key if line.opens else line.key.ljust(width)
            label = f"{key} = " if line.key else ""
            yield "  " * len(levels) + label + line.text
            levels += [line.opens] if line.opens > 0 else []


def _is_name(key: str) -> bool:
    return key[:1] != "-" and key.replace("-", "_").isidentifier()


def _quoted(text: str) -> str:
    def escaped(character: str) -> str:
        code = ord(character)
        if character in _ESCAPES or character.isprintable():
            return _ESCAPES.get(character, character)
        return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"

    return '"' + "".join(map(escaped, text)).replace("${", "$${").replace("%{", "%%{") + '"'


_BODIES: dict[str, Callable[[Val], Val]] = {
    "decode_tfvars": _decode_tfvars,
    "encode_expr": _encode_expr,
    "encode_tfvars": _encode_tfvars,
}
