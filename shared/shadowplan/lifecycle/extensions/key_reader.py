"""Reading the old and new sides of a change by key, for customizers and Python providers."""

from typing import Any, NamedTuple

from shadowplan.errors import InputError, suggestion
from shadowplan.lifecycle.replace_paths import resolve
from shadowplan.values.paths import MISSING, Wildcard, differences, format_path, parse_pattern
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import (
    UNKNOWN,
    ValueSet,
    WireUnknown,
    WireValue,
    bare,
    is_known,
    plain,
)


class DiffError(InputError):
    """A ResourceDiff method was called with a wrong key or value."""

    def __init__(self, method: str, key: object, reason: str) -> None:
        super().__init__(f"{method}({key!r}): {reason}")


class _Key(NamedTuple):
    path: Path
    counted: bool = False


class KeyReader:
    """Reads the old and the new side of a change by key.

    A key is a path such as `size`, `disk.0.size`, `disk[0].size` or `tags["a.b"]`. The keys
    `disk.#` and `tags.%` give counts. A key that the type does not have raises InputError.

    Values are fresh copies in plain Python data: None for null, `UNKNOWN` for what is known only
    after apply, int or Decimal for a number, and a list for a set.
    """

    def __init__(
        self, block: BlockSchema, *, prior: WireValue, planned: WireValue, resource_type: str
    ) -> None:
        self.resource_type = resource_type
        self._block = block
        self._prior = prior
        self._planned = planned

    @property
    def exists(self) -> bool:
        """Whether there is a prior object. Unlike `id`, it works for every type."""
        return self._prior is not None

    def get(self, key: str) -> Any:
        """Return the new value at a key."""
        return plain(_read(self._planned, self._key("get", key)))

    def get_ok(self, key: str) -> tuple[Any, bool]:
        """Return the new value, and whether it is known and not null, "", 0, false or empty."""
        value = plain(_read(self._planned, self._key("get_ok", key)))
        return value, bool(value) and is_known(value)

    def get_ok_exists(self, key: str) -> tuple[Any, bool]:
        """Return the new value, and whether it is known and not null."""
        value = plain(_read(self._planned, self._key("get_ok_exists", key)))
        return value, value is not None and is_known(value)

    def get_change(self, key: str) -> tuple[Any, Any]:
        """Return the old and the new value at a key."""
        parsed = self._key("get_change", key)
        return plain(_read(self._prior, parsed)), plain(_read(self._planned, parsed))

    def has_change(self, key: str) -> bool:
        """Whether the old and the new value differ. An unknown value counts as changed."""
        return self._changed(self._key("has_change", key))

    def has_changes(self, *keys: str) -> bool:
        """Whether the value at any of these keys changes."""
        parsed = [self._key("has_changes", key) for key in keys]
        return any(map(self._changed, parsed))

    def new_value_known(self, key: str) -> bool:
        """Whether the new value holds no unknown at any depth."""
        return is_known(_read(self._planned, self._key("new_value_known", key)))

    def get_changed_keys_prefix(self, key: str = "") -> list[str]:
        """List the changed keys at or beneath a key, or all of them if none is given."""
        parsed = self._key("get_changed_keys_prefix", key) if key else _Key(())
        old, new = (_read(side, _Key(parsed.path)) for side in (self._prior, self._planned))
        if old is None and isinstance(new, dict):
            old = dict.fromkeys(new)
        return [format_path(path, self._block.type) for path in differences(old, new, parsed.path)]

    def _changed(self, key: _Key) -> bool:
        return bool(_read(self._prior, key) != _read(self._planned, key))

    def _key(self, method: str, key: str) -> _Key:
        if not isinstance(key, str):
            raise DiffError(method, key, "invalid key: it must be a string.")
        count = key.endswith((".#", ".%"))
        try:
            pattern = parse_pattern(key[:-2] if count else key)
        except InputError:
            raise DiffError(method, key, "invalid key: write it like disk.0.size.") from None
        type_, path = self._block.type, []
        for step in pattern:
            if isinstance(step, Wildcard):
                raise DiffError(method, key, "invalid key: it may hold no wildcard.")
            path.append(str(step) if type_.kind == "map" else step)
            child = type_.child(path[-1])
            if child is None:
                owner = self.resource_type or "the type"
                hint = suggestion(str(step), type_.attributes)
                raise DiffError(method, key, f"invalid key: {owner} has no such attribute.{hint}")
            type_ = child
        if count and type_.kind in ("string", "number", "bool"):
            raise DiffError(method, key, f"invalid key: a {type_} has no count.")
        return _Key(tuple(path), count)


def _read(side: WireValue, key: _Key) -> WireValue:
    value = resolve(side, key.path)
    if value is MISSING or bare(value) is None:
        return 0 if key.counted else None
    if not key.counted:
        return value
    value = bare(value)
    # Elements of a set that hold unknowns may yet merge.
    merging = isinstance(value, ValueSet) and len(value) > 1 and not is_known(value)
    if merging or isinstance(value, WireUnknown):
        return UNKNOWN
    return len(value) if isinstance(value, dict | list | tuple) else None
