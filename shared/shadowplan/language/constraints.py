"""A variable's `type`, with the defaults of its `optional()` attributes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from shadowplan.language.forms import as_expression, as_keyword, as_list, as_map, as_string
from shadowplan.language.problems import Problems, near
from shadowplan.language.syntax.tree import CallExpr, Expr, Invalid, Keyword, Text
from shadowplan.values.convert import convert
from shadowplan.values.language_value import LanguageUnknown, Val, object_val, tuple_val, unknown
from shadowplan.values.paths import format_path
from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    Step,
    Type,
    TypeMismatch,
    list_of,
    map_of,
    object_of,
    set_of,
    tuple_of,
)

__all__ = ["ANY", "Constraint", "mismatch_text", "read_type"]

_PRIMITIVES = {"string": STRING, "number": NUMBER, "bool": BOOL, "any": DYNAMIC}
_COLLECTIONS = {"list": list_of, "set": set_of, "map": map_of}
_EXAMPLES = {kind: f"{kind}(string)" for kind in _COLLECTIONS} | {
    "object": "object({ name = string })",
    "tuple": "tuple([string, number])",
}
# The step that stands for every element of a collection.
_EACH = -1

# Gives the default of an `optional()` attribute as a value of this type, or adds a problem.
ReadDefault = Callable[[Expr, Problems, Type], Val | None]


@dataclass(frozen=True, slots=True)
class Constraint:
    """A variable's type, with the defaults of its optional attributes.

    `inner` has the constraints of only those members that have defaults somewhere inside.
    """

    type: Type
    defaults: Mapping[str, Val] = field(default_factory=dict)
    inner: Mapping[Step, "Constraint"] = field(default_factory=dict)

    def apply(self, val: Val) -> Val:
        """Fill in the defaults and convert the value to the type, or raise `TypeMismatch`."""
        return convert(self._filled(val), self.type)

    def _filled(self, val: Val) -> Val:
        raw = val.raw
        if type(raw) is tuple and raw and self.inner:
            return tuple_val(map(self._member, range(len(raw)), raw)).marked(val.marks)
        if type(raw) is not dict or not (self.defaults or (raw and self.inner)):
            return val
        members = dict(raw)
        for name, default in self.defaults.items():
            given = members.get(name)
            if given is None or given.is_null:
                members[name] = default
            elif type(given.raw) is LanguageUnknown and not default.is_null:
                refined = unknown(given.type, replace(given.raw, not_null=True))
                members[name] = refined.marked(given.marks)
        filled = {name: self._member(name, member) for name, member in members.items()}
        return object_val(filled).marked(val.marks)

    def _member(self, step: Step, val: Val) -> Val:
        inner = self.inner.get(_EACH) or self.inner.get(step)
        return inner._filled(val) if inner else val


ANY = Constraint(DYNAMIC)


def mismatch_text(mismatch: TypeMismatch) -> str:
    """Say why a value does not fit its type, and at which place in it."""
    if mismatch.path:
        return f"at {format_path(mismatch.path)}, {mismatch.reason}"
    return mismatch.reason


def read_type(expr: Expr, problems: Problems, read_default: ReadDefault) -> Constraint:
    """Read an expression as a type. After a problem, the result is `ANY`."""
    if not isinstance(expr, Text) and as_string(expr) is not None:
        problems.add(expr.span, "A type is not quoted. Remove the quotes, as in list(string).")
        return ANY
    before, expr = len(problems), as_expression(expr)
    # Shorthands from before types had elements.
    if (word := as_keyword(expr)) in ("list", "map"):
        return Constraint(_COLLECTIONS[str(word)](DYNAMIC))
    found = _read(expr, problems, read_default)
    return found if len(problems) == before else ANY


def _read(expr: Expr, problems: Problems, read_default: ReadDefault) -> Constraint:
    name = expr.name if isinstance(expr, CallExpr) else as_keyword(expr) or ""
    if name in _PRIMITIVES and not isinstance(expr, CallExpr):
        return Constraint(_PRIMITIVES[name])
    argument = expr.args[0] if isinstance(expr, CallExpr) and len(expr.args) == 1 else None
    if argument and name in _COLLECTIONS:
        element = _read(argument, problems, read_default)
        return _holding(_COLLECTIONS[name](element.type), {_EACH: element})
    if argument and name == "tuple" and (items := as_list(argument)) is not None:
        members = [_read(item, problems, read_default) for item in items]
        return _holding(tuple_of([member.type for member in members]), dict(enumerate(members)))
    if argument and name == "object" and (pairs := as_map(argument)) is not None:
        return _object(dict(pairs), problems, read_default)
    problems.add(expr.span, expr.message if isinstance(expr, Invalid) else _not_a_type(name))
    return ANY


def _not_a_type(name: str) -> str:
    if name in _EXAMPLES:
        return f"Invalid type. Write it like {_EXAMPLES[name]}."
    if name == "optional":
        return "Invalid type: optional() is only for the attributes of an object."
    hint = near(name, (*_PRIMITIVES, *_EXAMPLES)) if name not in _PRIMITIVES else ""
    return f"Invalid type.{hint or ' Use string, number, bool, any, or one like list(string).'}"


def _holding(
    type_: Type, members: Mapping[Step, Constraint], defaults: Mapping[str, Val] | None = None
) -> Constraint:
    inner = {step: member for step, member in members.items() if member.defaults or member.inner}
    return Constraint(type_, defaults or {}, inner)


def _object(
    pairs: Mapping[Expr, Expr], problems: Problems, read_default: ReadDefault
) -> Constraint:
    members: dict[Step, Constraint] = {}
    defaults, optional = {}, set()
    for key, written in pairs.items():
        if not isinstance(key, Keyword):
            problems.add(key.span, "Invalid type: an attribute's name is written without quotes.")
            continue
        name: str = key.value.raw
        if not isinstance(written, CallExpr) or written.name != "optional":
            members[name] = _read(written, problems, read_default)
        elif len(written.args) not in (1, 2):
            problems.add(written.span, "Invalid type: optional() takes a type, and a default.")
        else:
            optional.add(name)
            member = members[name] = _read(written.args[0], problems, read_default)
            if written.args[1:] and (
                default := read_default(written.args[1], problems, member.type)
            ):
                defaults[name] = default
    types = {str(name): member.type for name, member in members.items()}
    return _holding(object_of(types, frozenset(optional)), members, defaults)
