"""What an operator adds to every plan. Rules come from a worker's settings, never from a job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shadowplan.lifecycle.extensions.entries import load_function
from shadowplan.lifecycle.extensions.policies import Policy
from shadowplan.values.globs import matches

if TYPE_CHECKING:
    from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff


@dataclass(frozen=True, slots=True)
class Customizer:
    name: str
    function: Callable[["ResourceDiff"], object]
    types: str = "*"


@dataclass(frozen=True, slots=True)
class Rules:
    customizers: tuple[Customizer, ...] = ()
    policies: tuple[Policy, ...] = ()

    def customizes(self, resource_type: str) -> bool:
        return any(matches(resource_type, customizer.types) for customizer in self.customizers)


NO_RULES = Rules()


def load_rules(customizers: Sequence[str], policies: Sequence[Policy]) -> Rules:
    """Import the customizers, each written `module:function` or `PATTERN=module:function`."""
    return Rules(tuple(map(_load_customizer, customizers)), tuple(policies))


def _load_customizer(entry: str) -> Customizer:
    types, _, name = (part.strip() for part in entry.rpartition("="))
    return Customizer(name, load_function(name, "customizer"), types or "*")
