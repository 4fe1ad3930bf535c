"""The proposed new state: the config, with computed values carried over from the prior state.

Weak spot: set elements have no identity. A config element takes the first prior element that
could have come from it, so an edited element loses its computed values.
"""

from shadowplan.values.alike import Alike
from shadowplan.values.blocks import declared_form, empty_object, map_objects
from shadowplan.values.paths import MISSING, lookup
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested
from shadowplan.values.types import Step
from shadowplan.values.wire_value import UNKNOWN, WireUnknown, WireValue, bare, children


def proposed_new(block: BlockSchema, *, prior: WireValue, config: WireValue) -> WireValue:
    """Return the config, with its unset computed attributes taken from the prior state.

    An unknown prior state makes them all unknown, as a deferred read needs.
    """
    if prior is None or not isinstance(config, dict):
        return config
    if isinstance(prior, WireUnknown):
        prior = dict.fromkeys(empty_object(block), UNKNOWN)
    proposed = dict(config)
    for name, nested in block.nested.items():
        proposed[name] = _nested(nested, prior[name], config[name])
    for name, attribute in block.attributes.items():
        unset = attribute.computed and bare(config[name]) is None
        if unset and not _was_configured(attribute, prior[name]):
            proposed[name] = prior[name]
    return proposed


def _nested(nested: Nested, prior: WireValue, config: WireValue) -> WireValue:
    prior = declared_form(nested, prior)
    unused = (
        dict(enumerate(member for _, member in children(prior))) if nested.nesting == "set" else {}
    )
    alike = Alike(list(unused.values()))

    def propose(step: Step, element: WireValue) -> WireValue:
        if nested.nesting == "set":
            partner = _take_partner(nested.block, unused, alike, element)
        elif nested.nesting in ("single", "group") or isinstance(prior, WireUnknown):
            partner = prior
        else:
            partner = lookup(prior, (step,))
        partner = None if partner is MISSING else partner
        return proposed_new(nested.block, prior=partner, config=element)

    return map_objects(nested, config, propose)


def _was_configured(attribute: AttributeSchema, prior: WireValue) -> bool:
    return bool(attribute.optional and attribute.nested and _holds_input(attribute.nested, prior))


def _holds_input(nested: Nested, value: WireValue) -> bool:
    """Whether a nested attribute holds any value that a provider could not have computed."""
    for _, members in nested.objects(value):
        for name, attribute in nested.block.attributes.items():
            if bare(members[name]) is None:
                continue
            if not attribute.computed:
                return True
            if attribute.nested and _holds_input(attribute.nested, members[name]):
                return True
    return False


def _take_partner(
    block: BlockSchema, unused: dict[int, WireValue], alike: Alike, config: WireValue
) -> WireValue:
    """Remove and return the first unused prior element that could have come from this config."""
    for position in alike.to(config):
        if position in unused and _could_come_from(block, unused[position], config):
            return unused.pop(position)
    return None


def _could_come_from(block: BlockSchema, prior: WireValue, config: WireValue) -> bool:
    if prior is None or prior == config:
        return True
    if not isinstance(prior, dict) or not isinstance(config, dict):
        return False
    for name, type_ in block.type.attributes.items():
        if prior[name] == config[name]:
            continue
        if type_.kind == "set":
            return False
        if nested := block.nested.get(name):
            if not _nested_could_come_from(nested, prior[name], config[name]):
                return False
        elif not (block.attributes[name].computed and bare(config[name]) is None):
            return False
    return True


def _nested_could_come_from(nested: Nested, prior: WireValue, config: WireValue) -> bool:
    return all(
        _could_come_from(nested.block, element, lookup(config, steps))
        for steps, element in nested.objects(prior)
    )
