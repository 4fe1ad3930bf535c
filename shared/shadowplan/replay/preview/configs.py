"""Holding an evaluated config against the one that an instance was last applied with."""

from collections.abc import Collection

from shadowplan.journal.stack_files import StackFiles
from shadowplan.lifecycle.jobs import Marked
from shadowplan.records.events import InstanceState
from shadowplan.replay.records import Records
from shadowplan.values.blocks import null_attributes
from shadowplan.values.paths import MISSING, differences, lookup, replace_at, touches
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.value import Typed, Value, bare, children, is_known


def written(config: Marked | None, schema: Schema) -> Value:
    """What the files set, in a form that does not depend on the schema's version."""
    if config is None:
        return None
    block = schema.block
    value = block.codec.decode(config.value)
    return _set(
        null_attributes(block, value, lambda one: one.write_only) if block.has_write_only else value
    )


def same_config(one: Marked | None, schema: Schema, other: Marked | None, theirs: Schema) -> bool:
    """Under one schema, an empty collection is not null."""
    if one and other and schema.digest == theirs.digest:
        if one.value == other.value:
            return True
        if not schema.block.has_write_only:
            return bool(schema.codec.decode(one.value) == schema.codec.decode(other.value))
    return bool(written(one, schema) == written(other, theirs))


def reproduces(
    config: Marked | None, schema: Schema, applied: Marked | None, theirs: Schema
) -> bool:
    """What is not known here, such as `uuid()`, matches anything."""
    ours, recorded = written(config, schema), written(applied, theirs)
    return all(_is_pending(ours, path) for path in differences(ours, recorded))


def changed_settings(one: Typed, other: Typed, unseen: Collection[Path]) -> set[str]:
    """The names of a provider's settings that differ, but for the paths that are `unseen`."""
    paths = differences(_set(one.value) or {}, _set(other.value) or {})
    return {str(path[0]) for path in paths if path and not touches(unseen, path)}


def _is_pending(value: Value, path: Path) -> bool:
    found = lookup(value, path)
    return found is not MISSING and not is_known(found)


def _set(value: Value) -> Value:
    value = bare(value)
    if isinstance(value, dict):
        members = {key: _set(one) for key, one in value.items()}
        return {key: one for key, one in members.items() if one is not None} or None
    if isinstance(value, list | tuple):
        return [_set(one) for _, one in children(value)] or None
    return value


class ConfigHistory:
    """Under the shadow key, files and state hold separate stand-ins, and what is computed from one
    is not the other. So whatever evaluates as it does in the stack's own files takes the value that
    was last applied. With the main key, all stays as evaluated."""

    def __init__(self, records: Records, files: StackFiles) -> None:
        self.learning = self._stand_ins = files.stand_ins
        self._records = records
        self._recorded = files.recorded
        self._usual: dict[str, Value] = {}

    def as_applied(
        self, address: str, config: Marked | None, schema: Schema, state: InstanceState | None
    ) -> tuple[Marked | None, bool]:
        """And whether it has a secret that cannot be compared with the one last applied."""
        applied = state.applied if state and (state.secret or not self._recorded) else None
        if not self._stand_ins or not (config and applied and applied.config):
            return config, False
        value, theirs = schema.codec.decode(config.value), self._records.schema(applied.schema)
        recorded = theirs.codec.decode(applied.config.value)
        usual = (
            self._usual.setdefault(address, value)
            if self.learning
            else self._usual.get(address, recorded)
        )
        secret = {
            *config.sensitive,
            *applied.config.sensitive,
            *schema.block.sensitive_paths(value),
        }
        doubted = False
        for path in list(differences(value, recorded)):
            own, last = lookup(value, path), lookup(recorded, path)
            if not is_known(own) or MISSING in (own, last) or type(own) is not type(last):
                continue
            same = own == lookup(usual, path)
            if same or touches(secret, path):
                doubted = doubted or not same
                value = replace_at(value, path, lambda _, last=last: last)  # type: ignore[misc]
        return Marked(value=schema.codec.encode(value), sensitive=config.sensitive), doubted
