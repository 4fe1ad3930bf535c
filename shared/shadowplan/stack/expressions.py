"""Compiling a document's tree into expressions, once, and evaluating them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shadowplan.stack import limits
from shadowplan.stack.convert import to_typed
from shadowplan.stack.documents import COMMENT
from shadowplan.stack.loose import (
    ANYTHING,
    PRIMITIVES,
    SEQUENCES,
    Loose,
    conceal,
    is_unknown,
    reveal,
    scalar_text,
    select,
    unfold,
)
from shadowplan.stack.problems import Fault, Problems, Where, unsupported
from shadowplan.stack.syntax import (
    Expression,
    Index,
    Items,
    Members,
    Reference,
    Steps,
    Template,
    Traversal,
    is_template,
    parse_template,
)
from shadowplan.values.types import DYNAMIC, STRING, Path, Step, list_of
from shadowplan.values.value import UNKNOWN, Typed, is_known, text

Resolve = Callable[[Reference], Loose]

_COMPILED = frozenset({Members, Items, Reference, Template, Traversal})
_PER_INSTANCE = ("count", "each", "self")


class Use(NamedTuple):
    reference: Reference
    where: Where


@dataclass(slots=True, eq=False)
class Compiled:
    """An expression with its place. For a block's body, the expression is a dict of them."""

    expression: Expression
    where: Where
    uses: list[Use] = field(default_factory=list)

    @property
    def varying(self) -> set[Step]:
        """The members of a body that differ from instance to instance."""
        depth = len(self.where.path)
        return {use.where.path[depth] for use in self.uses if use.reference.root in _PER_INSTANCE}


def compile_value(tree: Any, where: Where, problems: Problems) -> Compiled:
    compiled = Compiled(None, where)
    compiled.expression = _compile(tree, (), compiled, problems)
    return compiled


def compile_body(
    body: dict[str, Any], where: Where, problems: Problems, *, without: Collection[str] = ()
) -> Compiled:
    compiled = Compiled({}, where)
    for name, tree in body.items():
        if name not in without and name != COMMENT:
            compiled.expression[name] = _compile(tree, (name,), compiled, problems)
    return compiled


def _compile(tree: Any, path: Path, into: Compiled, problems: Problems) -> Expression:
    if isinstance(tree, str):
        return _template(tree, path, into, problems) if is_template(tree) else tree
    if not isinstance(tree, dict | list):
        return tree
    if path[-1:] == ("dynamic",) and _is_dynamic_block(tree):
        problems.add(into.where.at(*path), unsupported("Dynamic blocks"))
        return None
    if isinstance(tree, list):
        items = [_compile(one, (*path, index), into, problems) for index, one in enumerate(tree)]
        return items if _COMPILED.isdisjoint(map(type, items)) else Items(items)
    members = {}
    for key, one in tree.items():
        below = (*path, key)
        name = _template(key, below, into, problems) if is_template(key) else key
        is_comment = key == COMMENT and isinstance(one, str)
        value = one if is_comment else _compile(one, below, into, problems)
        members[name if isinstance(name, str) else Template([name])] = value
    constant = _COMPILED.isdisjoint(map(type, (*members, *members.values())))
    return members if constant else Members(members)


def _is_dynamic_block(tree: Any, depth: int = 0) -> bool:
    if isinstance(tree, list):
        return any(_is_dynamic_block(one, depth) for one in tree)
    if not isinstance(tree, dict):
        return False
    if depth:
        return "for_each" in tree or "content" in tree
    return any(_is_dynamic_block(one, 1) for one in tree.values())


def _template(written: str, path: Path, into: Compiled, problems: Problems) -> Expression:
    where = into.where.at(*path)
    try:
        expression, references = parse_template(written)
    except Fault as fault:
        problems.fault(where, fault)
        return Traversal(ANYTHING, ())
    into.uses += [Use(reference, where) for reference in references]
    return expression


def evaluate(expression: Expression, resolve: Resolve) -> Loose:
    kind = type(expression)
    if kind not in _COMPILED:
        return expression
    if kind is Reference:
        return _traverse(resolve(expression), expression.steps, resolve)
    if kind is Template:
        return _interpolate(expression, resolve)
    if kind is Items:
        return [_child(index, one, resolve) for index, one in enumerate(expression)]
    if kind is Members:
        return _members(expression, resolve)
    return _traverse(evaluate(expression.base, resolve), expression.steps, resolve)


def _child(step: Step, expression: Expression, resolve: Resolve) -> Loose:
    try:
        return evaluate(expression, resolve)
    except Fault as fault:
        raise fault.under(step) from None


def _members(expression: Members, resolve: Resolve) -> Loose:
    members = {}
    marked, known = False, True
    for key, member in expression.items():
        if isinstance(key, str):
            name, value = key, _child(key, member, resolve)
        else:
            name, secret = reveal(evaluate(key, resolve))
            value, marked = evaluate(member, resolve), marked or secret
        if is_unknown(name):
            known = False
        elif name in members:
            raise Fault("Two keys of this mapping come out the same.")
        else:
            members[name] = value
    return conceal(members if known else ANYTHING, marked)


def _interpolate(template: Template, resolve: Resolve) -> Loose:
    pieces = []
    marked, known = False, True
    for part in template.parts:
        value, secret = reveal(evaluate(part, resolve))
        marked = marked or secret
        if not is_unknown(value):
            pieces.append(scalar_text(unfold(value)))
        elif value.type.kind in (*PRIMITIVES, "dynamic"):
            known = False
        else:
            raise Fault(f"A string is required, not a whole {value.type}.")
    if sum(map(len, pieces)) > limits.STRING_CHARACTERS:
        raise Fault(f"The text is longer than {limits.STRING_CHARACTERS:,} characters, the limit.")
    return conceal(text("".join(pieces)) if known else Typed(STRING, UNKNOWN), marked)


def _traverse(value: Loose, steps: Steps, resolve: Resolve) -> Loose:
    for step in steps:
        if isinstance(step, str):
            value = select(value, step, attribute=True)
        elif isinstance(step, Index):
            value = select(value, evaluate(step.key, resolve))
        else:
            value, marked = reveal(value)
            value = conceal(_splat(value, step.each, resolve), marked)
    return value


def _splat(value: Loose, each: Steps, resolve: Resolve) -> Loose:
    """A list or a set gives a list, a tuple a tuple, and anything else counts as one element."""
    type_ = value.type if isinstance(value, Typed) else DYNAMIC
    uniform = type_.kind in ("list", "set")
    if is_unknown(value) or (type_.kind == "set" and not is_known(value.value)):
        element = type_.element if uniform else DYNAMIC if type_.kind == "tuple" else type_
        sample = to_typed(_traverse(Typed(element, UNKNOWN), each, resolve))
        return conceal(ANYTHING, bool(sample.sensitive))
    elements = unfold(value)
    if elements is None:
        if type_.kind in SEQUENCES:
            raise Fault("The list is null, so [*] cannot be applied to it.")
        return []
    if not isinstance(elements, list):
        elements = [value]
    results = [_traverse(one, each, resolve) for one in elements]
    if not uniform:
        return results
    samples = results or [_traverse(Typed(type_.element, UNKNOWN), each, resolve)]
    return to_typed(results, list_of(to_typed(samples[0]).type))
