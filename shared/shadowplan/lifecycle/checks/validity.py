"""Whether a planned value is one that the config allows. Problems name paths, never values."""

from collections.abc import Iterator
from typing import NamedTuple

from shadowplan.values.blocks import declared_form
from shadowplan.values.paths import MISSING, lookup
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireUnknown, WireValue, bare, children, is_known


class ValueProblem(NamedTuple):
    """A place in a value that breaks a rule, and how it does."""

    path: Path
    reason: str


def plan_problems(
    block: BlockSchema, *, prior: WireValue, config: WireValue, planned: WireValue
) -> list[ValueProblem]:
    """List each way in which a planned object is not one that the config allows."""
    return list(_object(block, prior, config, planned, ()))


def _object(
    block: BlockSchema, prior: WireValue, config: WireValue, planned: WireValue, path: Path
) -> Iterator[ValueProblem]:
    if not isinstance(config, dict) or not isinstance(planned, dict):
        yield from _presence(config, planned, path)
        return
    old = prior if isinstance(prior, dict) else {}
    for name, attribute in block.attributes.items():
        if planned[name] != config[name]:
            place = (*path, name)
            yield from _attribute(attribute, old.get(name), config[name], planned[name], place)
    for name, nested in block.blocks.items():
        if planned[name] != config[name]:
            yield from _blocks(nested, old.get(name), config[name], planned[name], (*path, name))


def _presence(config: WireValue, planned: WireValue, path: Path) -> Iterator[ValueProblem]:
    if isinstance(config, WireUnknown) != isinstance(planned, WireUnknown):
        yield ValueProblem(path, "must be unknown exactly when the config is")
    elif planned is None and config is not None:
        yield ValueProblem(path, "is configured, but planned as absent")
    elif config is None and planned is not None:
        yield ValueProblem(path, "is planned, but not configured")


def _attribute(
    attribute: AttributeSchema, prior: WireValue, config: WireValue, planned: WireValue, path: Path
) -> Iterator[ValueProblem]:
    unset = bare(config) is None
    if planned == prior and bare(prior) is not None and not unset:
        return
    if attribute.computed and (unset or not attribute.optional):
        return
    if bare(planned) is None and (unset or attribute.write_only):
        return
    if unset:
        yield ValueProblem(path, "is planned, but is neither configured nor computed")
    elif attribute.nested:
        yield from _members(attribute.nested, prior, config, planned, path)
    else:
        yield ValueProblem(path, "matches neither the config nor the prior value")


def _blocks(
    nested: Nested, prior: WireValue, config: WireValue, planned: WireValue, path: Path
) -> Iterator[ValueProblem]:
    prior, config, planned = (declared_form(nested, side) for side in (prior, config, planned))
    if planned is None and nested.nesting != "single":
        yield ValueProblem(path, "must be empty rather than null")
    elif (
        nested.nesting != "set" or not isinstance(config, tuple) or isinstance(planned, WireUnknown)
    ):
        yield from _members(nested, prior, config, planned, path)
    elif any(isinstance(element, WireUnknown) for element in planned):
        yield ValueProblem(path, "holds a block that is wholly unknown")


def _members(
    nested: Nested, prior: WireValue, config: WireValue, planned: WireValue, path: Path
) -> Iterator[ValueProblem]:
    if nested.nesting in ("single", "group"):
        yield from _object(nested.block, prior, config, planned, path)
    elif any(side is None or isinstance(side, WireUnknown) for side in (config, planned)):
        yield from _presence(config, planned, path)
    elif nested.nesting == "set":
        if max(_fewest(config), _fewest(planned)) > min(len(config), len(planned)):
            yield ValueProblem(path, "has a different number of elements from the config")
    elif dict(children(config)).keys() != dict(children(planned)).keys():
        yield ValueProblem(path, "has different elements from the config")
    else:
        for step, element in children(planned):
            old = lookup(prior, (step,))
            old = None if old is MISSING else old
            yield from _object(nested.block, old, config[step], element, (*path, step))


def _fewest(elements: WireValue) -> int:
    """Return the fewest elements that a set may have, as those with unknowns may merge."""
    return len(elements) if is_known(elements) else 1
