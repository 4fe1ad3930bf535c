"""The ordinary diff of a Python provider: defaults, computed values, suppression and force_new.

An unset computed attribute keeps its prior value, and is unknown in a new object or block. Set
elements are compared deeply, by value: one that changes is a new element.
"""

from collections.abc import Iterator

from shadowplan.lifecycle.replace_paths import changes_at
from shadowplan.sdk.declarations import Attribute, Block, Members
from shadowplan.values.paths import Pattern, Wildcard
from shadowplan.values.types import Path
from shadowplan.values.wire_value import UNKNOWN, ValueSet, WireValue, bare, is_known, plain


def ordinary_plan(members: Members, *, prior: WireValue, config: WireValue) -> WireValue:
    """Return the planned object, before `customize_diff` has had its say."""
    if not isinstance(config, dict):
        return config
    planned = {}
    for name, member in members.items():
        old = prior[name] if prior else None
        if member.computed and bare(config[name]) is None:
            planned[name] = old if prior else UNKNOWN
        elif isinstance(member, Attribute):
            planned[name] = _attribute(member, old, config[name])
        else:
            planned[name] = _blocks(member, old, config[name])
    return planned


def forced_paths(members: Members, *, prior: WireValue, planned: WireValue) -> list[Path]:
    """List the changed paths that are declared with `force_new`."""
    patterns = _force_new(members)
    return [
        path for pattern in patterns for path in changes_at(pattern, prior=prior, planned=planned)
    ]


def _attribute(attribute: Attribute, prior: WireValue, config: WireValue) -> WireValue:
    new = attribute.default_value() if bare(config) is None else config
    comparable = bare(prior) is not None and bare(new) is not None and is_known(new)
    if attribute.suppress and comparable and prior != new:
        return prior if attribute.suppress(plain(prior), plain(new)) else new
    return config if new is None else new


def _blocks(block: Block, prior: WireValue, config: WireValue) -> WireValue:
    if block.nesting == "single" or not isinstance(config, list | tuple):
        return ordinary_plan(block.schema, prior=prior, config=config)
    unused = list(prior or ())
    if block.nesting == "set":
        return ValueSet(_set_element(block.schema, unused, element) for element in config)
    planned = []
    for index, element in enumerate(config):
        old = unused[index] if index < len(unused) else None
        planned.append(ordinary_plan(block.schema, prior=old, config=element))
    return planned


def _set_element(members: Members, unused: list[WireValue], config: WireValue) -> WireValue:
    """Plan a set's element. It takes a prior element that it leaves unchanged, if there is one."""
    for index, prior in enumerate(unused):
        if ordinary_plan(members, prior=prior, config=config) == prior:
            return unused.pop(index)
    return ordinary_plan(members, prior=None, config=config)


def _force_new(members: Members) -> Iterator[Pattern]:
    for name, member in members.items():
        if member.force_new:
            yield (name,)
        elif isinstance(member, Block):
            each = () if member.nesting == "single" else (Wildcard(),)
            yield from ((name, *each, *rest) for rest in _force_new(member.schema))
