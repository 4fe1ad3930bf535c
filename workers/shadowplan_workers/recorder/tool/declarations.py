"""What the configuration declares, and neither the wire nor the plan shows.

The most important is each resource's ignore_changes. Without it, a candidate would report changes
that the tool ignores.
"""

from typing import NamedTuple

from shadowplan.addresses import Address, ConfigResource, ProviderRef
from shadowplan.config.model import Config, ResourceBlock
from shadowplan.language.problems import Problems
from shadowplan.language.references import calls, references
from shadowplan.language.static import literal
from shadowplan.language.syntax import AttributeNode, Body, Expr
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.values.types import STRING


class ResourceFacts(NamedTuple):
    lifecycle: Lifecycle = Lifecycle()  # Only what it ignores.
    literals: frozenset[str] = frozenset()  # Attributes written out, which cannot be sensitive.


class ConfigFacts:
    """What the recorder learns from the stack's files.

    With no `config`, the files could not be read, and nothing is known to be declared.
    """

    def __init__(self, config: Config | None) -> None:
        self._config = config
        self._resources: dict[ConfigResource, ResourceFacts] = {}

    def resource(self, address: Address) -> ResourceFacts:
        name = address.config
        if name not in self._resources:
            block = self._config.resources.get(name) if self._config else None
            self._resources[name] = _facts_of(block) if block else ResourceFacts()
        return self._resources[name]

    def provider_literals(self, provider: ProviderRef) -> dict[str, str]:
        """Return the settings of a provider block that are plain strings."""
        block = self._config.providers.get(provider.block) if self._config else None
        if block is None:
            return {}
        texts = {}
        for name, expression in _literals(block.body).items():
            value = literal(expression, Problems())
            if value and value.type == STRING and isinstance(value.raw, str):
                texts[name] = value.raw
        return texts


def _facts_of(block: ResourceBlock) -> ResourceFacts:
    declared = block.lifecycle
    ignored = Lifecycle(ignore_changes=declared.ignore_changes, ignore_all=declared.ignore_all)
    return ResourceFacts(ignored, frozenset(_literals(block.body)))


def _literals(body: Body) -> dict[str, Expr]:
    """Return the arguments that have no reference and no call."""
    found = {}
    for entry in body.entries():
        if isinstance(entry, AttributeNode):
            problems = Problems()
            if not (references(entry.expr, problems) or calls(entry.expr) or problems):
                found[entry.name] = entry.expr
    return found
