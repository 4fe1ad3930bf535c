"""Checking a config against the declarations. Unknown values are checked once they are known."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, get_args

from shadowplan.lifecycle.checks.validity import ValueProblem
from shadowplan.lifecycle.steps.customizing import refusal
from shadowplan.sdk.declarations import ID, Attribute, Block, Members
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireUnknown, WireValue, bare, children, is_known, plain


def config_problems(members: Members, config: WireValue, path: Path = ()) -> Iterator[ValueProblem]:
    if not isinstance(config, dict):
        return
    for name, member in members.items():
        value, place = bare(config[name]), (*path, name)
        if value is None:
            if member.required:
                yield ValueProblem(place, "it is required")
        elif member is ID or not member.configurable:
            yield ValueProblem(place, "it is set by the provider, and cannot be configured")
        elif isinstance(member, Block):
            yield from _blocks(member, value, place)
        elif is_known(value):
            yield from _attribute(member, value, place)


def _blocks(block: Block, value: WireValue, path: Path) -> Iterator[ValueProblem]:
    if block.nesting == "single" or isinstance(value, WireUnknown):
        yield from config_problems(block.schema, value, path)
        return
    fewest = max(block.min_items, int(block.required))
    if len(value) < fewest:
        yield ValueProblem(path, f"it needs at least {fewest}")
    if 0 < block.max_items < len(value) and (block.nesting == "list" or is_known(value)):
        yield ValueProblem(path, f"it takes at most {block.max_items}")
    for index, element in enumerate(value):
        for problem in config_problems(block.schema, element, (*path, index)):
            # A set's element has no path, so the message names the member.
            in_set = ValueProblem(path, f"{problem.path[-1]}: {problem.reason}")
            yield in_set if block.nesting == "set" else problem


def _attribute(attribute: Attribute, value: WireValue, path: Path) -> Iterator[ValueProblem]:
    if not _whole(attribute.type, value):
        yield ValueProblem(path, "a whole number is required")
    elif attribute.validate:
        try:
            if attribute.validate(plain(value)) is False:
                yield ValueProblem(path, "this value is not allowed")
        except Exception as error:
            yield ValueProblem(path, refusal(error))


def _whole(annotation: Any, value: WireValue) -> bool:
    """Whether every number that the annotation declares as `int` is a whole number."""
    if annotation is int:
        return not isinstance(value, Decimal)
    inner = get_args(annotation)
    return not inner or all(_whole(inner[-1], child) for _, child in children(value))
