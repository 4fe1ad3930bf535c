"""A module's place in the tree of calls, and one instance of it."""

import json

Key = str | int | None
KeyOrder = tuple[int, str | int]


def key_text(key: Key) -> str:
    """Write an instance's key in brackets.

    This never changes, since addresses name Redis streams.
    """
    if key is None:
        return ""
    return f"[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else key}]"


def key_order(key: Key) -> KeyOrder:
    """Return a key for sorting instances: no key comes first, then numbers, then strings."""
    if key is None:
        return 0, 0
    return (2, key) if isinstance(key, str) else (1, key)


class ModulePath(tuple[str, ...]):
    """The names of the calls from the root, written `module.a.module.b`."""

    __slots__ = ()

    @property
    def parent(self) -> "ModulePath":
        return ModulePath(self[:-1])

    def child(self, name: str) -> "ModulePath":
        return ModulePath((*self, name))

    def __str__(self) -> str:
        return ".".join([f"module.{name}" for name in self])


class ModuleInstance(tuple[tuple[str, Key], ...]):
    """Each call from the root with its key, written `module.a["x"].module.b`."""

    __slots__ = ()

    @property
    def path(self) -> ModulePath:
        return ModulePath([name for name, _ in self]) if self else ROOT

    @property
    def parent(self) -> "ModuleInstance":
        return ModuleInstance(self[:-1])

    @property
    def order(self) -> tuple[tuple[str, KeyOrder], ...]:
        return tuple([(name, key_order(key)) for name, key in self])

    def child(self, name: str, key: Key = None) -> "ModuleInstance":
        return ModuleInstance((*self, (name, key)))

    def __str__(self) -> str:
        return ".".join([f"module.{name}{key_text(key)}" for name, key in self])


ROOT = ModulePath()
ROOT_INSTANCE = ModuleInstance()
