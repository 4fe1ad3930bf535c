"""One `[[credentials]]` table. Every command reads the settings, so this imports little."""

import re
from collections.abc import Mapping
from typing import Literal

import msgspec

from shadowplan.setting_types import Section

Purpose = Literal["plan", "apply"]

PLACEHOLDER = "{stack}"
_VARIABLE_NAME = re.compile(r"[^=\0]+")


class CredentialsEntry(Section, frozen=True, kw_only=True):
    """The credentials of the stacks that match. With no `for`, they serve plans and applies."""

    stacks: str | tuple[str, ...]
    purpose: Purpose | None = msgspec.field(default=None, name="for")
    environment: dict[str, str] = {}
    inherit: str | tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    command: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not are_variables(self.environment):
            raise ValueError("A variable's name cannot be empty, or hold an equals sign")

    def __repr__(self) -> str:
        return f"CredentialsEntry({self.stacks!r})"  # Its variables may be secrets.

    @property
    def uses_stack_name(self) -> bool:
        texts = [*self.environment.values(), *self.files, *self.command]
        texts += [self.inherit] if isinstance(self.inherit, str) else self.inherit
        return any(PLACEHOLDER in text for text in texts)


def are_variables(variables: Mapping[str, str]) -> bool:
    return all(
        _VARIABLE_NAME.fullmatch(name) and "\0" not in value for name, value in variables.items()
    )
