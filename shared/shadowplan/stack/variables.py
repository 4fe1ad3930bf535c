"""Variables: their declarations, type constraints and given values.

Strings in defaults and var files are never templates. An untyped variable stays loose.
"""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from shadowplan.stack.convert import to_typed
from shadowplan.stack.documents import COMMENT, load_document, load_json
from shadowplan.stack.expressions import evaluate
from shadowplan.stack.loose import ANYTHING, PRIMITIVES, Loose, conceal
from shadowplan.stack.problems import Document, Fault, Problems, Where, near, printable
from shadowplan.stack.sections import Section, duplicate
from shadowplan.stack.sources import Given
from shadowplan.stack.syntax import Call, Expression, Items, Members, parse_expression
from shadowplan.values.types import DYNAMIC, Step, Type, object_of, tuple_of, type_from_json
from shadowplan.values.value import Typed

_ARGUMENTS = ("type", "default", "description", "sensitive", "nullable", "deprecated", "ephemeral")
_REFUSED = {"validation": "Validation rules"}
_NOT_A_TYPE = (
    "Not a type. Write it like string, number, bool, any, list(string), set(string), "
    "map(number) or object({name = string, size = optional(number, 1)})."
)


@dataclass(slots=True)
class _Constraint:
    type: Type
    # The parts of a tuple or an object by step, or a collection's element under None.
    parts: dict[Step | None, "_Constraint"] = field(default_factory=dict)
    defaults: dict[str, Loose] = field(default_factory=dict)

    def fill(self, value: Loose) -> Loose:
        """Put in the defaults of optional attributes."""
        if not self.parts or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [self._fill_part(index, one) for index, one in enumerate(value)]
        value = value | {
            name: one for name, one in self.defaults.items() if value.get(name) is None
        }
        return {name: self._fill_part(name, one) for name, one in value.items()}

    def _fill_part(self, step: Step, value: Loose) -> Loose:
        part = self.parts.get(step) or self.parts.get(None)
        return part.fill(value) if part else value


@dataclass(slots=True)
class _Value:
    value: Loose
    where: Where
    typed_by_hand: bool = False  # From --var or the environment.


def read_variables(
    sections: list[Section], given: tuple[Given, ...], problems: Problems, warnings: list[str]
) -> dict[str, Loose]:
    declared: dict[str, Section] = {}
    for section in sections:
        first = declared.setdefault(section.labels[0], section)
        if first is not section:
            problems.add(section.where, duplicate(first.where))
    values: dict[str, _Value] = {}
    for one in given:
        for name, value in _given_values(one, problems).items():
            if name in declared:
                values[name] = value
                continue
            message = f"The stack declares no such variable.{near(name, declared)}"
            if one.name:
                problems.add(value.where, message)
            else:  # One var file often serves several stacks.
                warnings.append(printable(f"{value.where}: {message}"))
    return {name: _variable(one, values.get(name), problems) for name, one in declared.items()}


def _given_values(given: Given, problems: Problems) -> dict[str, _Value]:
    if given.name:
        where = Where(Document(given.origin), label=f"var.{given.name}")
        tree = load_json("", given.text, problems).tree if given.json else given.text
        return {given.name: _Value(tree, where, typed_by_hand=not given.json)}
    document = load_document(given.origin, given.text, problems)
    if not isinstance(document.tree, dict | None):
        problems.add(given.origin, "A var file is a JSON or YAML mapping of names to values.")
        return {}
    return {
        name: _Value(value, Where(document, (name,)).named(f"var.{name}"))
        for name, value in (document.tree or {}).items()
        if name != COMMENT
    }


def _variable(section: Section, given: _Value | None, problems: Problems) -> Loose:
    ephemeral = section.flag("ephemeral", problems)
    refused = _REFUSED | ({"ephemeral": "Ephemeral variables"} if ephemeral else {})
    section.allow(_ARGUMENTS, problems, refused)
    try:
        constraint = _read_type(section.word("type", problems))
    except Fault as fault:
        problems.fault(section.where.at("type"), fault)
        return ANYTHING
    sensitive = section.flag("sensitive", problems)
    nullable = section.flag("nullable", problems, default=True)
    candidates = [given] if given else []
    if "default" in section.body:
        candidates.append(_Value(section.body["default"], section.where.at("default")))
    fitted = [_fit(one, constraint, sensitive, problems) for one in candidates]
    for candidate, value in zip(candidates, fitted, strict=True):
        if nullable or candidate.value is not None:
            return value
    name = section.labels[0]
    problems.add(
        section.where,
        "This variable may not be null."
        if candidates
        else f"No value was given. Pass --var {name}=VALUE or --var-file, set TF_VAR_{name}, "
        "or add a default.",
    )
    return ANYTHING


def _fit(given: _Value, constraint: _Constraint | None, secret: bool, problems: Problems) -> Loose:
    value = given.value
    try:
        if constraint and given.typed_by_hand and constraint.type.kind not in PRIMITIVES:
            value = _literal(value)
        if constraint is None or constraint.type.kind == "dynamic":
            return conceal(value, secret)
        typed = to_typed(conceal(constraint.fill(value), secret), constraint.type)
        return Typed(_without_optional(typed.type), typed.value, typed.sensitive)
    except Fault as fault:
        problems.fault(given.where, fault)
        return ANYTHING


def _without_optional(type_: Type) -> Type:
    members = {name: _without_optional(member) for name, member in type_.attributes.items()}
    return Type(type_.kind, tuple(map(_without_optional, type_.items)), members)


def _literal(written: str) -> Loose:
    try:
        expression, references = parse_expression(written)
        if not references:
            return evaluate(expression, lambda _: ANYTHING)
    except Fault:
        pass
    raise Fault('This variable takes a literal, such as ["a", "b"], {size = 1} or "text".')


def _read_type(written: str) -> _Constraint | None:
    if not written:
        return None
    if written in ("list", "map"):
        written += "(any)"
    try:
        expression, _ = parse_expression(written, types=True)
    except Fault:
        raise Fault(_NOT_A_TYPE) from None
    return _constraint(expression)


def _constraint(expression: Expression) -> _Constraint:
    parts: dict[Any, _Constraint]
    match expression:
        case Call("string" | "number" | "bool" as name, []):
            return _Constraint(type_from_json(name))
        case Call("any", []):
            return _Constraint(DYNAMIC)
        case Call("list" | "set" | "map" as kind, [element]):
            inner = _constraint(element)
            return _Constraint(Type(kind, (inner.type,)), {None: inner})
        case Call("tuple", [Items() as items]):
            parts = dict(enumerate(map(_constraint, items)))
            return _Constraint(tuple_of([one.type for one in parts.values()]), parts)
        case Call("object", [Members() as members]) if all(isinstance(k, str) for k in members):
            return _object_constraint(members)
    raise Fault(_NOT_A_TYPE)


def _object_constraint(members: Members) -> _Constraint:
    found = _Constraint(DYNAMIC)
    optional = set()
    for name, member in members.items():
        default: list[Expression] = []
        if (
            isinstance(member, Call)
            and member.name == "optional"
            and len(member.arguments) in (1, 2)
        ):
            member, *default = member.arguments
            optional.add(name)
        part = found.parts[name] = _constraint(member)
        if default:
            _refuse_keywords(default[0])
            found.defaults[name] = evaluate(default[0], lambda _: ANYTHING)
            to_typed(part.fill(found.defaults[name]), part.type)
    types = {str(name): part.type for name, part in found.parts.items()}
    found.type = object_of(types, frozenset(optional))
    return found


def _refuse_keywords(default: Expression) -> None:
    if isinstance(default, dict | list):
        for one in (*default, *default.values()) if isinstance(default, dict) else default:
            _refuse_keywords(one)
    elif not isinstance(default, str | int | Decimal | None):
        raise Fault("The default of an optional attribute must be a literal.")
