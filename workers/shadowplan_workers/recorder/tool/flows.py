"""Where each part of an HCL expression's value comes from. Nothing is evaluated.

A part is named by steps, such as ("db", "0", "address"). Traversals, literals, conditionals, `for`
and the functions that only rearrange collections pass the question on for the matching part of
their sources. Anything else is taken to need the whole of each.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shadowplan_workers.recorder.tool import hcl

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


MARKED = Flow()  # A call of sensitive().


class _Group(NamedTuple):
    opener: str
    items: list["_Item"]


_Item = str | _Group
_Names = Mapping[str, Flow]


def flow_of(tokens: Iterable[str]) -> Flow:
    return _expression(_grouped(iter(tokens)), {})


def _grouped(tokens: Iterator[str], opener: str = "") -> list[_Item]:
    items: list[_Item] = []
    for token in tokens:
        if token in (")", "]", "}"):
            break
        if token in ("(", "[", "{"):
            items.append(_Group(token, _grouped(tokens, token)))
        elif token != "\n":
            items.append(token)
        elif opener == "{" and items and not _is_loop(items):
            items.append(",")
    return items


def _is_loop(items: list[_Item]) -> bool:
    return items[:1] == ["for"] and items[1:2] not in (["="], [":"])


def _whole(*sources: Flow) -> Flow:
    return Flow(sources, dropped=_ALL) if sources else Flow()


def _split(items: Sequence[_Item], *separator: str) -> list[Sequence[_Item]]:
    pieces, start = [], 0
    for at in range(len(items)):
        if tuple(items[at : at + len(separator)]) == separator and items[at - 1 : at] != ["."]:
            pieces.append(items[start:at])
            start = at + len(separator)
    return [*pieces, items[start:]]


def _expression(items: Sequence[_Item], names: _Names) -> Flow:
    if "?" not in items:
        return _operands(items, names)
    flows = []
    for branch in _split(items, ":"):
        *conditions, value = (_operands(one, names) for one in _split(branch, "?"))
        flows += [_whole(*conditions), value]
    return Flow(tuple(flows))


def _operands(items: Sequence[_Item], names: _Names) -> Flow:
    flows, at = [], 0
    while at < len(items):
        head, following = items[at], items[at + 1 : at + 2]
        at += 1
        if isinstance(head, _Group):
            flow = _bracketed(head, names)
        elif head.startswith(('"', "<<")):
            flow = _template(head, names)
        elif not head[0].isidentifier():
            flows.append(Flow())  # A number or an operator.
            continue
        elif following and isinstance(called := following[0], _Group) and called.opener == "(":
            flow, at = _call(head.removeprefix("core::"), called.items, names), at + 1
        else:
            flow = names.get(head) or Flow(prefix=(head,))
        flow, at = _traversed(flow, items, at, names)
        if items[at : at + 3] in (["!", "=", "null"], ["=", "=", "null"]):
            flow = Flow((flow,), (COUNTED,), _ALL)
        flows.append(flow)
    return flows[0] if len(flows) == 1 else _whole(*flows)


def _traversed(flow: Flow, items: Sequence[_Item], at: int, names: _Names) -> tuple[Flow, int]:
    steps: list[str] = []
    indexes, attributes_only = [], False
    while True:
        match items[at : at + 2]:
            case [".", str(step)] if step != ".":
                attributes_only |= step == SPLAT
                at += 2
            case [_Group("[", index), *_]:
                if attributes_only:  # An index ends a `.*` splat, and picks from its list.
                    flow, steps, attributes_only = _picked(flow, steps), [], False
                step = _literal_step(index)
                indexes.append(_expression(index, names))
                at += 1
            case _:
                flow = _picked(flow, steps) if steps else flow
                return Flow((flow, _whole(*indexes))) if indexes else flow, at
        steps.append(step)


def _picked(flow: Flow, steps: list[str]) -> Flow:
    return Flow((flow,), tuple(steps), steps.count(SPLAT))


def _literal_step(index: Sequence[_Item]) -> str:
    match index:
        case ["*"]:
            return SPLAT
        case [str(key)] if key.startswith('"') and key[1:-1].replace("-", "_").isidentifier():
            return key[1:-1]
    return ANY


def _call(name: str, items: list[_Item], names: _Names) -> Flow:
    arguments = _split(items, ",")
    first, *others = (_expression(one, names) for one in arguments)
    if name == "sensitive":
        return MARKED
    if name == "lookup" and others:
        return Flow((_picked(first, [_literal_step(arguments[1])]), _whole(others[0]), *others[1:]))
    if name in _REARRANGING:
        return Flow((Flow((first,), *_REARRANGING[name]), *others))
    return _whole(first, *others)


def _bracketed(group: _Group, names: _Names) -> Flow:
    if group.opener == "(":
        return _expression(group.items, names)
    if _is_loop(group.items) and "in" in group.items:
        return _loop(group, names)
    if group.opener == "[":
        return Flow(tuple(_expression(one, names) for one in _split(group.items, ",")), dropped=1)
    return _object(group.items, names)


def _object(items: list[_Item], names: _Names) -> Flow:
    members: dict[str, list[Flow]] = {}
    computed = []
    for item in filter(None, _split(items, ",")):
        match item:
            case [str(key), "=" | ":", *value]:
                step = _literal_step([key if key.startswith('"') else f'"{key}"'])
                computed.append(_template(key, names))
            case [_Group("(", inner), "=" | ":", *value]:
                step = ANY
                computed.append(_expression(inner, names))
            case _:
                return _whole(_operands(items, names))
        members.setdefault(step, []).append(_expression(value, names))
    return Flow((Flow(members=members), _whole(*computed)))


def _loop(group: _Group, names: _Names) -> Flow:
    items = group.items
    start, unanswered = items.index("in") + 1, 0
    for colon in range(start, len(items)):
        unanswered += (items[colon] == "?") - (items[colon] == ":")
        if unanswered < 0:
            break
    else:
        return _whole(_operands(items, names))
    collection = _expression(items[start:colon], names)
    keys = Flow((collection,), (ANY, COUNTED), _ALL)
    *key, value = map(str, items[1 : start - 1 : 2])
    inner = {**names, **dict.fromkeys(key, keys), value: Flow((collection,), (ANY,))}
    body, *conditions = _split(items[colon + 1 :], "if")
    *made_key, made = _split(body, "=", ">")
    others = (_expression(one, inner) for one in (*conditions, *made_key))
    each = _expression(made, inner)
    result = Flow(members={ANY: [each]}) if group.opener == "{" else Flow((each,), dropped=1)
    return Flow((result, _whole(keys, *others)))


def _template(token: str, names: _Names) -> Flow:
    found = [[one for one in tokens if one != "~"] for tokens in hcl.interpolations(token)]
    flows = [_expression(_grouped(iter(tokens)), names) for tokens in found]
    # A string that is one interpolation has that value, whatever its type.
    is_one = len(flows) == 1 and token.startswith('"${') and token.endswith('}"')
    return flows[0] if is_one else _whole(*flows)
