"""Ready-made rules, written as `[[policies]]` in the settings file."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from shadowplan.errors import InputError, VetoError
from shadowplan.setting_types import Section
from shadowplan.values.globs import matches
from shadowplan.values.paths import parse_pattern


class Policy(Section, frozen=True, kw_only=True):
    """One `[[policies]]` table. `stacks` and `types` each take a glob or a list of them."""

    stacks: str | tuple[str, ...] = "*"
    types: str | tuple[str, ...] = "*"
    deny: tuple[Literal["delete", "replace"], ...] = ()
    replace_on: tuple[str, ...] = ()
    max_deletes: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        # msgspec adds the place in the file to a ValueError.
        if not (self.deny or self.replace_on or self.max_deletes is not None):
            raise ValueError("A policy needs deny, replace_on or max_deletes")
        for written in self.replace_on:
            try:
                parse_pattern(written)
            except InputError as error:
                raise ValueError(str(error)) from None

    def covers(self, stack: str, resource_type: str) -> bool:
        return matches(stack, self.stacks) and matches(resource_type, self.types)

    def __str__(self) -> str:
        stacks, types = (", ".join(_listed(globs)) for globs in (self.stacks, self.types))
        return f"policy for types {types} in stacks {stacks}"


def check_delete_cap(policies: Sequence[Policy], stack: str, deleted_types: Sequence[str]) -> None:
    """Raise VetoError if a plan deletes more objects than a policy allows.

    `deleted_types` has one entry for each object that the plan deletes or replaces.
    """
    for policy in policies:
        if policy.max_deletes is None:
            continue
        count = sum(policy.covers(stack, deleted) for deleted in deleted_types)
        if count > policy.max_deletes:
            raise VetoError(
                f"This plan deletes {count} object{'s' * (count != 1)}, and the {policy} allows "
                f"{policy.max_deletes} in one run. Delete fewer at a time, or raise max_deletes."
            )


def _listed(globs: str | tuple[str, ...]) -> tuple[str, ...]:
    return (globs,) if isinstance(globs, str) else globs
