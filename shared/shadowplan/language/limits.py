"""Bounds on what a configuration may ask of a worker. Each is far above real use."""

from shadowplan.language.failures import LimitError
from shadowplan.language.problems import NOWHERE

# Of a JSON or YAML file.
DOCUMENT_NESTING = 64
# Of blocks and expressions together, and of a value.
NESTING = 100
TEMPLATE_NESTING = 32
# As `Val.size` counts.
VALUE_SIZE = 5_000_000
STRING_CHARACTERS = 32 * 1024 * 1024
# What aliases may add to one YAML file. Text counts one for each 64 characters.
ALIASED_VALUES = 5_000_000
WORK = 20_000_000


class Budget:
    """The work that evaluation may still do. A unit is about one value, or one step."""

    __slots__ = ("left", "units")

    def __init__(self, units: int = WORK) -> None:
        self.units = self.left = units

    def spend(self, units: int) -> None:
        self.left -= units
        if self.left < 0:
            raise LimitError(
                NOWHERE,
                f"This takes more than {self.units:,} steps to evaluate, which is the limit. "
                "Use smaller collections, or fewer nested loops.",
            )
