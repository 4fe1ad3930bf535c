"""A resource as the files declare it, and one instance of it."""

from typing import Literal, NamedTuple

from shadowplan.addresses.modules import (
    ROOT,
    ROOT_INSTANCE,
    Key,
    KeyOrder,
    ModuleInstance,
    ModulePath,
    key_order,
    key_text,
)

Mode = Literal["managed", "data", "ephemeral"]
# By the word that a block or a reference begins with.
MODES: dict[str, Mode] = {"resource": "managed", "data": "data", "ephemeral": "ephemeral"}


def _written(module: ModulePath | ModuleInstance, mode: Mode, type_: str, name: str) -> str:
    local = f"{type_}.{name}" if mode == "managed" else f"{mode}.{type_}.{name}"
    return f"{module}.{local}" if module else local


class ConfigResource(NamedTuple):
    """One block, for all instances of its module. State's dependencies are written like this."""

    mode: Mode
    type: str
    name: str
    module: ModulePath = ROOT

    def instance(self, module: ModuleInstance = ROOT_INSTANCE, key: Key = None) -> "Address":
        return Address(self.mode, self.type, self.name, key, module)

    def __str__(self) -> str:
        return _written(self.module, self.mode, self.type, self.name)


class Address(NamedTuple):
    """The address of one instance of a resource."""

    mode: Mode
    type: str
    name: str
    key: Key = None
    module: ModuleInstance = ROOT_INSTANCE

    @property
    def config(self) -> ConfigResource:
        return ConfigResource(self.mode, self.type, self.name, self.module.path)

    @property
    def order(self) -> tuple[tuple[tuple[str, KeyOrder], ...], str, KeyOrder]:
        local = _written(ROOT, self.mode, self.type, self.name)
        return self.module.order, local, key_order(self.key)

    def with_key(self, key: Key) -> "Address":
        return Address(self.mode, self.type, self.name, key, self.module)

    def __str__(self) -> str:
        return _written(self.module, self.mode, self.type, self.name) + key_text(self.key)
