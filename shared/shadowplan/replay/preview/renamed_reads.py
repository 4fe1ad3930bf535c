"""Letting a data source keep its recorded answer when a refactoring gives it another address.

Nobody writes a `moved` block for a data source, since the tool just reads it again. A preview may
not be able to, so it supposes the move. A wrong pair does no harm: the answer is kept only if the
config and the provider's settings are the same, as for any other data source.
"""

from collections.abc import Mapping

from shadowplan.addresses import Address, ConfigResource, parse_address, parse_config_resource
from shadowplan.addresses.sources import short_source
from shadowplan.config.model import Config
from shadowplan.records.events import InstanceState


def renamed_reads(
    current: Config,
    proposed: Config,
    states: Mapping[str, InstanceState],
    moved_from: Mapping[str, str],
) -> dict[str, str]:
    """Return the old address of each data source that seems to have moved, by its new address."""
    added = [
        block
        for block in proposed.resources
        if block.mode == "data" and block not in current.resources
    ]
    if not added:
        return {}
    found: dict[str, str] = {}
    leaving = set(moved_from.values())
    for written, state in sorted(states.items()):
        block = parse_config_resource(written)
        if block.mode != "data" or block in proposed.resources or written in leaving:
            continue
        old = parse_address(written)
        successor = _successor(old, added)
        if successor is None or state.provider is None:
            continue
        new = str(parse_address(str(successor)).with_key(old.key))
        source = short_source(proposed.resources[successor].provider.source)
        is_taken = new in states or new in moved_from or new in found
        if source == short_source(state.provider.source) and not is_taken:
            found[new] = written
    return found


def _successor(old: Address, added: list[ConfigResource]) -> ConfigResource | None:
    """Return the one new block of the same type and name, or else the only one of that type."""
    of_type = [block for block in added if block.type == old.type]
    fitting = [block for block in of_type if block.name == old.name] or of_type
    return fitting[0] if len(fitting) == 1 else None
