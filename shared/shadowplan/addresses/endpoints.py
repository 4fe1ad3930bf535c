"""What a target, `state rm`, `moved` or `removed` names: a module or a resource."""

from typing import NamedTuple

from shadowplan.addresses.modules import ROOT_INSTANCE, Key, ModuleInstance
from shadowplan.addresses.resources import Address, ConfigResource


class Endpoint(NamedTuple):
    """A module or a resource, as a target or a refactoring block names it.

    `resource` is relative to `module`, and has no module of its own. Without a `resource`, the
    endpoint is the module itself. If the last step has no key, it stands for all instances.
    """

    module: ModuleInstance = ROOT_INSTANCE
    resource: Address | None = None

    @property
    def key(self) -> Key:
        return self.resource.key if self.resource else self.module[-1][1]

    @property
    def address(self) -> Address | None:
        return self.resource and self.resource._replace(module=self.module)

    def contains(self, address: Address) -> bool:
        """Whether an instance is this endpoint or lies inside it."""
        if self.resource:
            here = self.module == address.module and self.resource[:3] == address[:3]
            return here and self.resource.key in (None, address.key)
        depth = len(self.module) - 1
        if len(address.module) <= depth or address.module[:depth] != self.module[:depth]:
            return False
        name, key = self.module[depth]
        return address.module[depth][0] == name and key in (None, address.module[depth][1])

    def touches(self, resource: ConfigResource) -> bool:
        """Whether it could contain an instance of this block."""
        path = self.module.path
        if self.resource:
            return path == resource.module and self.resource[:3] == resource[:3]
        return resource.module[: len(path)] == path

    def __str__(self) -> str:
        return str(self.address or self.module)
