"""How a shadow configures a candidate and its control.

It starts from the recorded settings, less the credentials, which the journal has only as digests,
and less whatever says who production is or names a program to run. The provider then falls back
on the shadow's own environment. Overrides from the shadow's settings come last.

Weak spot: a setting is known to carry an identity by its name alone.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shadowplan.addresses.sources import short_source
from shadowplan.config.early import EarlyScope
from shadowplan.errors import InputError
from shadowplan.language.decode import decode
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import body_of
from shadowplan.replay.preview.recoding import recode
from shadowplan.replay.settings import ProviderOverride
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


class Staged(NamedTuple):
    """The settings under the recorded schema, and the names of those that were withheld."""

    value: WireValue
    overrides: dict[str, Any]
    withheld: list[str]


class Staging:
    def __init__(
        self, source: str, overrides: Sequence[ProviderOverride], environ: Mapping[str, str]
    ) -> None:
        self._overrides = [one for one in overrides if short_source(one.source) == source]
        self._environ = environ
        for variable in (v for one in self._overrides for v in one.from_environment.values()):
            if variable not in environ:
                raise InputError(
                    f"shadow.providers takes a setting of {source} from {variable}, which is not "
                    "set. Set it, or remove it from from_environment."
                )

    @property
    def secrets(self) -> set[str]:
        named = (variable for one in self._overrides for variable in one.from_environment.values())
        return {self._environ[variable] for variable in named}

    def chosen(self, stack: str, alias: str) -> tuple[int, ...]:
        """Which overrides apply. With the setup, this is all that a configuration depends on."""
        return tuple(
            index
            for index, one in enumerate(self._overrides)
            if matches(stack, one.stack) and matches(alias, one.alias)
        )

    def stage(
        self, config: WireValue, redacted: Sequence[Path], block: BlockSchema, chosen: Sequence[int]
    ) -> Staged:
        overrides = [self._overrides[index] for index in chosen]
        recorded = value = config or empty_object(block)
        for path in redacted:
            value = _unset(value, path, block)
        value = _anonymous(value, block, keep=any(one.keep_identity for one in overrides))
        given: dict[str, Any] = {}
        for one in overrides:
            given = {name: kept for name, kept in given.items() if name not in one.unset}
            given |= one.settings
            given |= {name: self._environ[named] for name, named in one.from_environment.items()}
        replaced = given.keys() | {name for one in overrides for name in one.unset}
        withheld = [n for n in value if value[n] != recorded[n] and n not in replaced]
        blank = empty_object(block)
        return Staged(value | {n: blank[n] for n in replaced if n in blank}, given, withheld)


def staged_config(
    staged: Staged, *, recorded: BlockSchema, block: BlockSchema, other: BlockSchema
) -> bytes:
    """For the version with this block. A setting that only the other version has is its alone."""
    own = {
        name: value
        for name, value in staged.overrides.items()
        if name in block.type.attributes or name not in other.type.attributes
    }
    value = recode(staged.value, old=recorded, new=block)
    return block.codec.encode(value | decode_settings(block, own))


def decode_settings(block: BlockSchema, settings: Mapping[str, Any]) -> dict[str, WireValue]:
    """Only those that are given. Their strings are text, and never templates."""
    problems = Problems()
    scope = EarlyScope(".", lambda _: DYNAMIC_VAL, {}, problems)
    value = decode(
        body_of(_as_text(settings), problems), block, scope, problems, "shadow.providers"
    )
    wrong = Problems()
    wrong.extend(one for one in problems.errors if one.code != "missing-argument")
    wrong.raise_any(quote=False)
    return {name: one for name, one in to_wire(value, block.type).items() if name in settings}


def _as_text(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _as_text(one) for key, one in data.items()}
    if isinstance(data, list | tuple):
        return [_as_text(one) for one in data]
    return data.replace("${", "$${").replace("%{", "%%{") if isinstance(data, str) else data


def _unset(value: WireValue, path: Path, block: BlockSchema) -> WireValue:
    if not path:
        return empty_object(block)
    parent, type_, holder = bare(lookup(value, path[:-1])), block.type, block
    for step in path[:-1]:
        type_ = type_.child(step) or type_
        holder = holder.nested[step].block if step in holder.nested else holder
    if type_.kind == "map" and isinstance(parent, dict):
        rest = {key: member for key, member in parent.items() if key != path[-1]}
        return replace_at(value, path[:-1], lambda _: rest)
    blank = empty_object(holder).get(str(path[-1])) if type_ == holder.type else None
    return replace_at(value, path, lambda _: blank)


def _anonymous(value: WireValue, block: BlockSchema, *, keep: bool) -> WireValue:
    blank, kept = empty_object(block), dict(value)
    for name, member in children(value):
        if _PROGRAM.search(str(name)) or (not keep and _IDENTITY.search(str(name))):
            kept[name] = blank[str(name)]
        elif nested := block.nested.get(str(name)):
            kept[name] = _anonymous_blocks(member, nested, keep=keep)
    return kept


def _anonymous_blocks(value: WireValue, nested: Nested, *, keep: bool) -> WireValue:
    return map_objects(nested, value, lambda _, one: _anonymous(one, nested.block, keep=keep))
