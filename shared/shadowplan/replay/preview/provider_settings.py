"""How a preview configures a candidate and its control.

It starts from the stack's own settings for the provider. It leaves out credentials, whatever says
who production is, and whatever names a program to run. The provider then falls back on the shadow's
environment. Overrides from the shadow's settings come last.

Weak spot: a setting is known to carry an identity by its name alone.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shadowplan.addresses.sources import short_source
from shadowplan.config.early import EarlyScope
from shadowplan.errors import InputError
from shadowplan.language.decode import decode
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import body_of
from shadowplan.replay.preview.recoding import recode
from shadowplan.shadow_settings import ProviderOverride
from shadowplan.values.blocks import empty_object, map_objects
from shadowplan.values.bridge import to_wire
from shadowplan.values.globs import matches
from shadowplan.values.language_value import DYNAMIC_VAL
from shadowplan.values.paths import lookup, replace_at
from shadowplan.values.schema import BlockSchema, Nested
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue, bare, children

_IDENTITY = re.compile(
    r"assume|impersonat|workload_identity|managed_identity|service_account|shared_config"
    r"|^config_(paths?|context)|client_id|(^|_)(roles?|profile|oidc|msi|agency|delegates)($|_)"
)
_PROGRAM = re.compile(
    r"(^|_)(exec|command|interpreter|plugins|experiments)($|_)"
    r"|^(repository|registry)_(config_path|cache)$"
)


class ShadowedSettings(NamedTuple):
    """A provider's settings as a shadow may use them."""

    value: WireValue  # What is left of production's.
    block: BlockSchema  # The schema of `value`.
    overrides: dict[str, Any]
    withheld: tuple[str, ...]  # The names of the settings that were left out.

    def encoded_for(self, block: BlockSchema, *, other_version: BlockSchema) -> bytes:
        """Encode them for the version with this schema. Raise `TypeMismatch` if they do not fit.

        An override of a setting that only the other version has is left to that version.
        """
        overrides = {
            name: value
            for name, value in self.overrides.items()
            if name in block.type.attributes or name not in other_version.type.attributes
        }
        value = recode(self.value, old=self.block, new=block)
        return block.codec.encode(value | decode_settings(block, overrides))


class ProviderOverrides:
    """The `[[shadow.providers]]` entries. `secrets` are what they take from the environment."""

    def __init__(self, entries: Sequence[ProviderOverride], environment: Mapping[str, str]) -> None:
        self.secrets: set[str] = set()
        self._entries = entries
        self._environment = environment
        for entry in entries:
            for variable in entry.from_environment.values():
                if variable not in environment:
                    raise InputError(
                        f"shadow.providers takes a setting of {short_source(entry.source)} from "
                        f"{variable}, which is not set. Set it, or remove it from from_environment."
                    )
                self.secrets.add(environment[variable])

    def matching(self, source: str, stack: str, alias: str) -> list[ProviderOverride]:
        own = [entry for entry in self._entries if short_source(entry.source) == source]
        return [each for each in own if matches(stack, each.stack) and matches(alias, each.alias)]

    def shadowed(
        self,
        settings: WireValue,
        block: BlockSchema,
        credentials: Iterable[Path],
        entries: Sequence[ProviderOverride],
    ) -> ShadowedSettings:
        """Return production's settings without what a shadow must not use, under these entries."""
        blank = empty_object(block)
        original = value = settings or blank
        for path in credentials:
            value = _unset(value, path, block)
        keep_identity = any(entry.keep_identity for entry in entries)
        value = _anonymous(value, block, keep_identity=keep_identity)
        overrides: dict[str, Any] = {}
        replaced: set[str] = set()
        for entry in entries:
            for name in entry.unset:
                overrides.pop(name, None)
            overrides |= entry.settings
            for name, variable in entry.from_environment.items():
                overrides[name] = self._environment[variable]
            replaced.update(entry.unset, overrides)
        withheld = [name for name in value if value[name] != original[name]]
        cleared = {name: blank[name] for name in replaced if name in blank}
        return ShadowedSettings(
            value | cleared,
            block,
            overrides,
            tuple(name for name in withheld if name not in replaced),
        )


def decode_settings(block: BlockSchema, settings: Mapping[str, Any]) -> dict[str, WireValue]:
    """Decode only the settings that are given. Their strings are text, and never templates."""
    if not settings:
        return {}
    problems = Problems()
    scope = EarlyScope(".", lambda _: DYNAMIC_VAL, {}, problems)
    body = body_of(_as_text(settings), problems)
    value = decode(body, block, scope, problems, "shadow.providers")
    mistakes = Problems()
    mistakes.extend(error for error in problems.errors if error.code != "missing-argument")
    mistakes.raise_any(quote=False)
    decoded = to_wire(value, block.type)
    return {name: decoded[name] for name in decoded if name in settings}


def _as_text(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _as_text(member) for key, member in data.items()}
    if isinstance(data, list | tuple):
        return [_as_text(element) for element in data]
    if isinstance(data, str):
        return data.replace("${", "$${").replace("%{", "%%{")
    return data


def _unset(value: WireValue, path: Path, block: BlockSchema) -> WireValue:
    """Return the settings as they would be if nothing were written at the path."""
    if not path:
        return empty_object(block)
    parent, type_, holder = bare(lookup(value, path[:-1])), block.type, block
    for step in path[:-1]:
        type_ = type_.child(step) or type_
        if step in holder.nested:
            holder = holder.nested[step].block
    if type_.kind == "map" and isinstance(parent, dict):
        rest = {key: member for key, member in parent.items() if key != path[-1]}
        return replace_at(value, path[:-1], lambda _: rest)
    blank = empty_object(holder).get(str(path[-1])) if type_ == holder.type else None
    return replace_at(value, path, lambda _: blank)


def _anonymous(value: WireValue, block: BlockSchema, *, keep_identity: bool) -> WireValue:
    """Return the settings without those that name a program or, unless it is kept, an identity."""

    def inside(member: WireValue, nested: Nested) -> WireValue:
        return map_objects(
            nested,
            member,
            lambda _, element: _anonymous(element, nested.block, keep_identity=keep_identity),
        )

    blank, kept = empty_object(block), dict(value)
    for step, member in children(value):
        name = str(step)
        if _PROGRAM.search(name) or (not keep_identity and _IDENTITY.search(name)):
            kept[name] = blank[name]
        elif name in block.nested:
            kept[name] = inside(member, block.nested[name])
    return kept
