"""Where each part of an HCL expression's value comes from. Nothing is evaluated.

A part is named by steps, such as ("db", "address"). Traversals, literals, conditionals, `for`
and the functions that only rearrange collections pass the question on for the matching part of
their sources. Anything else is taken to need the whole of each.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shadowplan.language.syntax import Expr, tree
from shadowplan.language.syntax.walk import children, member_value

Steps = tuple[str, ...]

ANY = "?"  # An index that is computed.
SPLAT = "*"
COUNTED = "#"  # Of what comes before, only its presence is used.

_ALL = sys.maxsize
# Function -> the `prefix` and `dropped` of its first argument. The others pass as they are.
_REARRANGING: dict[str, tuple[Steps, int]] = {
    **dict.fromkeys(("try", "coalesce", "coalescelist", "concat", "merge"), ((), 0)),
    **dict.fromkeys(("distinct", "reverse", "slice", "tolist", "tomap", "toset"), ((), 0)),
    **dict.fromkeys(("element", "one"), ((ANY,), 0)),
    **dict.fromkeys(("keys", "length"), ((ANY, COUNTED), _ALL)),
    "values": ((ANY,), 1),
}


@dataclass(frozen=True, eq=False)
class Flow:
    """With only a `prefix`, it is a name such as `var`, which the caller looks up."""

    sources: tuple["Flow", ...] = ()
    prefix: Steps = ()
    dropped: int = 0
    members: Mapping[str, list["Flow"]] | None = None  # An object's. Computed keys are under ANY.

    def needs(self, steps: Steps) -> Steps:
        """What the sources are asked for, to give the part at `steps`."""
        return self.prefix + steps[self.dropped :]

    def asks(self, needed: Steps) -> list[tuple["Flow", Steps]]:
        members = self.members
        if members is None:
            return [(source, needed) for source in self.sources]
        key, *rest = needed if needed and needed[0] != SPLAT else [ANY]
        keys = members if key == ANY else (key, ANY)
        return [(one, tuple(rest)) for name in keys for one in members.get(name, ())]


MARKED = Flow()  # A call of sensitive(), or what did not parse.

_Names = Mapping[str, Flow]


def flow_of(expr: Expr) -> Flow:
    return _flow(expr, {})


def _flow(expr: Expr, names: _Names) -> Flow:
    match expr:
        case tree.Invalid():
            return MARKED
        case tree.Variable():
            return names.get(expr.name) or Flow(prefix=(expr.name,))
        case tree.Text():
            return _flow(expr.template, names)
        case tree.Parens():
            return _flow(expr.inner, names)
        case tree.Traversal():
            return _traversed(_flow(expr.source, names), expr.steps, names)
        case tree.ObjectOf():
            return _object(expr.items, names)
        case tree.Members():
            return _object([(key, member_value(key, one)) for key, one in expr.items], names)
        case tree.For():
            return _loop(expr, names)
    parts = [_flow(child, names) for child in children(expr)]
    match expr:
        case tree.Conditional():
            return Flow((_whole(parts[0]), *parts[1:]))
        case tree.TupleOf():
            return Flow(tuple(parts), dropped=1)
        case tree.CallExpr():
            return _call(expr, parts)
        case tree.BinaryExpr(operands=(_, tree.Literal(value=right)), operators=("==" | "!=",)):
            if right.is_null:
                return Flow((parts[0],), (COUNTED,), _ALL)
    return _whole(*parts)


def _whole(*sources: Flow) -> Flow:
    return Flow(sources, dropped=_ALL) if sources else Flow()


def _traversed(flow: Flow, steps: Sequence[tree.Step], names: _Names) -> Flow:
    for step in steps:
        if isinstance(step, str):
            flow = Flow((flow,), (step,))
        elif isinstance(step, tree.Splat):
            flow = Flow((_traversed(Flow((flow,), (SPLAT,)), step.each, names),), dropped=1)
        else:
            flow = Flow((Flow((flow,), (_step(step),)), _whole(_flow(step, names))))
    return flow


def _step(key: Expr) -> str:
    key = key.template if isinstance(key, tree.Text) else key
    name = key.value.raw if isinstance(key, tree.Literal) else None
    return name if isinstance(name, str) and name.replace("-", "_").isidentifier() else ANY


def _call(call: tree.CallExpr, arguments: list[Flow]) -> Flow:
    name = call.name.removeprefix("core::")
    if name == "sensitive":
        return MARKED
    match () if call.expand else arguments:
        case [first, key, *default] if name == "lookup":
            return Flow((Flow((first,), (_step(call.args[1]),)), _whole(key), *default))
        case [first, *others] if name in _REARRANGING:
            return Flow((Flow((first,), *_REARRANGING[name]), *others))
    return _whole(*arguments)


def _object(items: Sequence[tuple[Expr, Expr]], names: _Names) -> Flow:
    members: dict[str, list[Flow]] = {}
    for key, value in items:
        members.setdefault(_step(key), []).append(_flow(value, names))
    return Flow((Flow(members=members), _whole(*(_flow(key, names) for key, _ in items))))


def _loop(loop: tree.For, names: _Names) -> Flow:
    collection = _flow(loop.collection, names)
    keys = Flow((collection,), (ANY, COUNTED), _ALL)
    inner = {**names, loop.key_name: keys, loop.value_name: Flow((collection,), (ANY,))}
    each = _flow(loop.value, inner)
    each = Flow((each,), dropped=1) if loop.grouped else each
    result = Flow(members={ANY: [each]}) if loop.key else Flow((each,), dropped=1)
    others = (_flow(one, inner) for one in (loop.condition, loop.key) if one)
    return Flow((result, _whole(keys, *others)))
