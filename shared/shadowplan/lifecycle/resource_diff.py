"""The view of a plan that customizers read and edit.

A read of the new side takes an override if there is one, and the plan otherwise; the plan already
holds the config and what it keeps of the state. The old side comes from the state alone.
Keys are related by whole steps. A call that fails changes nothing.
"""

from typing import Any, NamedTuple

from shadowplan.errors import InputError, suggestion
from shadowplan.lifecycle.replace_paths import resolve
from shadowplan.values.blocks import attribute_at
from shadowplan.values.from_plain import from_plain
from shadowplan.values.paths import (
    MISSING,
    Wildcard,
    differences,
    format_path,
    lookup,
    parse_pattern,
    replace_at,
)
from shadowplan.values.schema import Block
from shadowplan.values.types import Path, Step, TypeMismatch
from shadowplan.values.value import UNKNOWN, Unknown, Value, ValueSet, bare, is_known, plain


class DiffError(InputError):
    """A ResourceDiff method was called with a wrong key or value."""

    def __init__(self, method: str, key: object, reason: str) -> None:
        super().__init__(f"{method}({key!r}): {reason}")


class Edits(NamedTuple):
    """What a ResourceDiff has come to. `calls` has the method and path of each edit, in order."""

    planned: Value
    replace_paths: tuple[Path, ...]
    calls: tuple[tuple[str, Path], ...]


class _Key(NamedTuple):
    path: Path
    count: bool = False


class ResourceDiff:
    """One instance's planned change.

    A key is a path such as `size`, `disk.0.size`, `disk[0].size` or `tags["a.b"]`; `disk.#` and
    `tags.%` are counts. Values are fresh, plain Python data: None for null, `UNKNOWN` for what is
    known only after apply, int or Decimal for numbers, and a list for a set.
    """

    def __init__(
        self,
        block: Block,
        *,
        prior: Value,
        planned: Value,
        replace_paths: tuple[Path, ...] = (),
        stack: str = "",
        resource_type: str = "",
        address: str = "",
    ) -> None:
        self.stack = stack
        self.resource_type = resource_type
        self.address = address
        self._block = block
        self._prior = prior
        self._planned = planned
        self._replace_paths = replace_paths
        self._overridden: set[Step] = set()
        self._updated: set[str] = set()
        self._calls: list[tuple[str, Path]] = []

    @property
    def id(self) -> str:
        """The id in the state; empty if nothing exists yet, or if the type has no id."""
        found = bare(self._prior.get("id")) if self._prior else None
        return "" if found is None else str(found)

    @property
    def exists(self) -> bool:
        """Whether there is a prior object. Unlike `id`, it works for every type."""
        return self._prior is not None

    def get(self, key: str) -> Any:
        return plain(_read(self._planned, self._key("get", key)))

    def get_ok(self, key: str) -> tuple[Any, bool]:
        """The new value, and whether it is known and not null, "", 0, false or empty."""
        value = plain(_read(self._planned, self._key("get_ok", key)))
        return value, bool(value) and is_known(value)

    def get_ok_exists(self, key: str) -> tuple[Any, bool]:
        """The new value, and whether it is known and not null."""
        value = plain(_read(self._planned, self._key("get_ok_exists", key)))
        return value, value is not None and is_known(value)

    def get_change(self, key: str) -> tuple[Any, Any]:
        parsed = self._key("get_change", key)
        return plain(_read(self._prior, parsed)), plain(_read(self._planned, parsed))

    def has_change(self, key: str) -> bool:
        """An unknown counts as changed."""
        return self._changed(self._key("has_change", key))

    def has_changes(self, *keys: str) -> bool:
        parsed = [self._key("has_changes", key) for key in keys]
        return any(map(self._changed, parsed))

    def new_value_known(self, key: str) -> bool:
        """Whether the new value holds no unknown at any depth."""
        return is_known(_read(self._planned, self._key("new_value_known", key)))

    def get_changed_keys_prefix(self, key: str = "") -> list[str]:
        """The changed keys at or beneath a key; all of them if none is given."""
        parsed = self._key("get_changed_keys_prefix", key) if key else _Key(())
        old, new = (_read(side, _Key(parsed.path)) for side in (self._prior, self._planned))
        if old is None and isinstance(new, dict):
            old = dict.fromkeys(new)
        return [format_path(path, self._block.type) for path in differences(old, new, parsed.path)]

    def updated_keys(self) -> list[str]:
        """The keys given to `set_new`, `set_new_computed` and `force_new`, sorted."""
        return sorted(self._updated)

    def set_new(self, key: str, value: Any) -> None:
        """Plan this value for a computed, top-level attribute."""
        self._override("set_new", key, value)

    def set_new_computed(self, key: str) -> None:
        """Plan a computed, top-level attribute as unknown."""
        self._override("set_new_computed", key, UNKNOWN)

    def clear(self, key: str) -> None:
        """Plan a computed attribute's prior value, or unknown on creation. An override stays."""
        path = self._computed("clear", key)
        if path[0] in self._overridden:
            return
        old = lookup(self._prior, path)
        container = bare(lookup(self._planned, path[:-1]))
        if not isinstance(container, dict) or self._type_kind(path[:-1]) != "map":
            cleared = UNKNOWN if old is MISSING else old
            self._planned = replace_at(self._planned, path, lambda _: cleared)
        else:
            entries = {name: one for name, one in container.items() if name != path[-1]}
            if old is not MISSING or not self.exists:
                entries[path[-1]] = UNKNOWN if old is MISSING else old
            self._planned = replace_at(self._planned, path[:-1], lambda _: entries)
        self._replace_paths = tuple(p for p in self._replace_paths if p[: len(path)] != path)
        self._calls.append(("clear", path))

    def force_new(self, key: str) -> None:
        """Make this key's change require a replacement. The planned value stays as it is."""
        parsed = self._key("force_new", key)
        if not self._changed(parsed):
            raise DiffError("force_new", key, "it has no change. Ask has_change first.")
        path = self._outside_sets(parsed.path)
        self._replace_paths += (path,)
        self._updated.add(key)
        self._calls.append(("force_new", path))

    def edits(self) -> Edits:
        """For the engine and the SDK."""
        return Edits(self._planned, self._replace_paths, tuple(self._calls))

    def _changed(self, key: _Key) -> bool:
        return bool(_read(self._prior, key) != _read(self._planned, key))

    def _override(self, method: str, key: str, raw: Any) -> None:
        path = self._computed(method, key)
        if len(path) > 1:
            raise DiffError(method, key, "only a top-level attribute can be set.")
        try:
            value = from_plain(self._block.type.attributes[str(path[0])], raw)
        except TypeMismatch as error:
            raise DiffError(method, key, f"the value has the wrong type: {error}.") from None
        self._planned = {**self._planned, path[0]: value}
        self._overridden.add(path[0])
        self._updated.add(key)
        self._calls.append((method, path))

    def _computed(self, method: str, key: str) -> Path:
        parsed = self._key(method, key)
        attribute = attribute_at(self._block, parsed.path)
        if parsed.count or attribute is None or not attribute.computed:
            raise DiffError(method, key, "it is not a computed attribute.")
        return parsed.path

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
                owner, hint = (
                    self.resource_type or "the type",
                    suggestion(str(step), type_.attributes),
                )
                raise DiffError(method, key, f"invalid key: {owner} has no such attribute.{hint}")
            type_ = child
        if count and type_.kind in ("string", "number", "bool"):
            raise DiffError(method, key, f"invalid key: a {type_} has no count.")
        return _Key(tuple(path), count)

    def _type_kind(self, path: Path) -> str:
        type_ = self._block.type
        for step in path:
            type_ = type_.child(step) or type_
        return type_.kind

    def _outside_sets(self, path: Path) -> Path:
        """A plan cannot name a set's element, so the set stands in."""
        for depth in range(1, len(path)):
            sides = (lookup(side, path[:depth]) for side in (self._prior, self._planned))
            if any(isinstance(bare(side), ValueSet) for side in sides):
                return path[:depth]
        return path


def _read(side: Value, key: _Key) -> Value:
    value = resolve(side, key.path)
    if value is MISSING or bare(value) is None:
        return 0 if key.count else None
    if not key.count:
        return value
    value = bare(value)
    # Elements of a set that hold unknowns may yet merge.
    merging = isinstance(value, ValueSet) and len(value) > 1 and not is_known(value)
    if merging or isinstance(value, Unknown):
        return UNKNOWN
    return len(value) if isinstance(value, dict | list | tuple) else None
