"""The view of a plan that customizers read and edit.

A read of the new side takes an override if there is one, and the plan otherwise; the plan already
holds the config and what it keeps of the state. The old side comes from the state alone.
Keys are related by whole steps. A call that fails changes nothing.
"""

from typing import Any, NamedTuple

from shadowplan.lifecycle.extensions.key_reader import DiffError, KeyReader
from shadowplan.values.blocks import attribute_at
from shadowplan.values.from_plain import from_plain
from shadowplan.values.paths import MISSING, lookup, replace_at
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import Path, Step, TypeMismatch
from shadowplan.values.wire_value import UNKNOWN, ValueSet, WireValue, bare


class DiffEdits(NamedTuple):
    """A plan as a customizer left it. `calls` has each edit's method and path, in order."""

    planned: WireValue
    replace_paths: tuple[Path, ...]
    calls: tuple[tuple[str, Path], ...]


class ResourceDiff(KeyReader):
    """One instance's planned change, which a customizer may read and edit.

    `stack`, `address` and `resource_type` say which instance it is. The methods that read are those
    of `KeyReader`. A method that is given a wrong key or value raises InputError, and changes
    nothing.
    """

    def __init__(
        self,
        block: BlockSchema,
        *,
        prior: WireValue,
        planned: WireValue,
        replace_paths: tuple[Path, ...] = (),
        stack: str = "",
        resource_type: str = "",
        address: str = "",
    ) -> None:
        super().__init__(block, prior=prior, planned=planned, resource_type=resource_type)
        self.stack = stack
        self.address = address
        self._replace_paths = replace_paths
        self._overridden: set[Step] = set()
        self._updated: set[str] = set()
        self._calls: list[tuple[str, Path]] = []

    @property
    def id(self) -> str:
        """The id in the state; empty if nothing exists yet, or if the type has no id."""
        found = bare(self._prior.get("id")) if self._prior else None
        return "" if found is None else str(found)

    def updated_keys(self) -> list[str]:
        """List the keys given to `set_new`, `set_new_computed` and `force_new`, sorted."""
        return sorted(self._updated)

    def set_new(self, key: str, value: Any) -> None:
        """Plan this value for a computed, top-level attribute."""
        self._override("set_new", key, value)

    def set_new_computed(self, key: str) -> None:
        """Plan a computed, top-level attribute as unknown."""
        self._override("set_new_computed", key, UNKNOWN)

    def clear(self, key: str) -> None:
        """Plan a computed attribute to keep its prior value, or to be unknown if it has none.

        A value given by `set_new` or `set_new_computed` stays.
        """
        path = self._computed("clear", key)
        if path[0] in self._overridden:
            return
        within = self._type_kind(path[:-1])
        if within == "dynamic":
            raise DiffError("clear", key, "a dynamic attribute can be cleared only as a whole.")
        old, container = lookup(self._prior, path), lookup(self._planned, path[:-1])
        if within != "map" or not isinstance(container, dict):
            cleared = UNKNOWN if old is MISSING else old
            self._planned = replace_at(self._planned, path, lambda _: cleared)
        else:
            entries = {name: entry for name, entry in container.items() if name != path[-1]}
            if old is not MISSING or not self.exists:
                entries[path[-1]] = UNKNOWN if old is MISSING else old
            self._planned = replace_at(self._planned, path[:-1], lambda _: entries)
        self._replace_paths = tuple(
            kept for kept in self._replace_paths if kept[: len(path)] != path
        )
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

    def edits(self) -> DiffEdits:
        """Return the plan as it now stands.

        This is for the engine and the SDK, not for customizers.
        """
        return DiffEdits(self._planned, self._replace_paths, tuple(self._calls))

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
        if parsed.counted or attribute is None or not attribute.computed:
            raise DiffError(method, key, "it is not a computed attribute.")
        return parsed.path

    def _type_kind(self, path: Path) -> str:
        type_ = self._block.type
        for step in path:
            type_ = type_.child(step) or type_
        return type_.kind

    def _outside_sets(self, path: Path) -> Path:
        """Cut a path short at the first set, since a plan cannot name a set's element."""
        for depth in range(1, len(path)):
            sides = (lookup(side, path[:depth]) for side in (self._prior, self._planned))
            if any(isinstance(bare(side), ValueSet) for side in sides):
                return path[:depth]
        return path
