"""Whether a later value keeps the promises of an earlier one.

It compares the saved plan with the plan made at apply, and that plan with the result.
Problems name paths, never values.
"""

from collections.abc import Callable, Iterator
from functools import partial

from shadowplan.lifecycle.checks.validity import ValueProblem
from shadowplan.values.alike import Alike
from shadowplan.values.blocks import declared_form
from shadowplan.values.refinements import within_refinements
from shadowplan.values.schema import BlockSchema, Nested
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Dynamic, ValueSet, WireUnknown, WireValue, bare, children

ElementCheck = Callable[[WireValue, WireValue, Path], Iterator[ValueProblem]]


def compatibility_problems(
    block: BlockSchema, *, planned: WireValue, actual: WireValue
) -> list[ValueProblem]:
    return list(_object(block, planned, actual, ()))


def _object(
    block: BlockSchema, planned: WireValue, actual: WireValue, path: Path
) -> Iterator[ValueProblem]:
    if not isinstance(planned, dict) or not isinstance(actual, dict):
        yield from _value(planned, actual, path)
        return
    for name in block.attributes:
        if planned[name] != actual[name]:
            yield from _value(planned[name], actual[name], (*path, name))
    for name, nested in block.blocks.items():
        if planned[name] != actual[name]:
            yield from _blocks(nested, planned[name], actual[name], (*path, name))


def _blocks(
    nested: Nested, planned: WireValue, actual: WireValue, path: Path
) -> Iterator[ValueProblem]:
    planned, actual = declared_form(nested, planned), declared_form(nested, actual)
    if nested.nesting in ("single", "group"):
        yield from _object(nested.block, planned, actual, path)
    elif all(isinstance(side, dict | list | tuple) for side in (planned, actual)):
        yield from _elements(partial(_object, nested.block), planned, actual, path)
    elif nested.nesting == "map":
        yield from _value(planned, actual, path)


def _value(planned: WireValue, actual: WireValue, path: Path) -> Iterator[ValueProblem]:
    if planned == actual:
        return
    if isinstance(planned, Dynamic) and isinstance(actual, Dynamic):
        exact = not planned.type.has_dynamic
        if planned.type.kind != actual.type.kind or (exact and planned.type != actual.type):
            yield ValueProblem(path, "changed its type")
            return
    planned, actual = bare(planned), bare(actual)
    if isinstance(planned, WireUnknown):
        if not within_refinements(planned, actual):
            yield ValueProblem(path, "is outside the range that was planned")
    elif isinstance(actual, WireUnknown):
        yield ValueProblem(path, "was known, but is now unknown")
    elif planned is None or actual is None:
        if planned is not actual:
            yield ValueProblem(
                path, "was null, but is now set" if planned is None else "is now null"
            )
    elif isinstance(planned, dict | list | tuple) and type(planned) is type(actual):
        yield from _elements(_value, planned, actual, path)
    elif planned != actual:
        yield ValueProblem(path, "has a different value")


def _elements(
    check: ElementCheck, planned: WireValue, actual: WireValue, path: Path
) -> Iterator[ValueProblem]:
    if isinstance(planned, ValueSet):
        yield from _set(check, planned, actual, path)
    elif dict(children(planned)).keys() != dict(children(actual)).keys():
        yield ValueProblem(path, "has gained or lost elements")
    else:
        for step, element in children(planned):
            yield from check(element, actual[step], (*path, step))


def _set(
    check: ElementCheck, planned: ValueSet, actual: ValueSet, path: Path
) -> Iterator[ValueProblem]:
    """Check that each planned element of a set became an actual one, and that none is new."""

    def fits(planned_element: WireValue, actual_element: WireValue) -> bool:
        return (
            planned_element == actual_element
            or next(check(planned_element, actual_element, path), None) is None
        )

    if len(actual) > len(planned):
        yield ValueProblem(path, "has gained elements")
        return
    alike, unexplained = Alike(actual), set(range(len(actual)))
    for element in planned:
        near = alike.to(element)
        explained = {
            position
            for position in unexplained.intersection(near)
            if fits(element, actual[position])
        }
        if not explained and not any(fits(element, actual[position]) for position in near):
            yield ValueProblem(path, "has lost a planned element")
            return
        unexplained -= explained
    if unexplained:
        yield ValueProblem(path, "has an element that was not planned")
