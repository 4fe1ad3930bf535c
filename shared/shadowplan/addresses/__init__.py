"""Names of modules, resources and providers.

What the files declare and what exists are different types: a `ModulePath` and a `ConfigResource`
have no keys, while a `ModuleInstance` and an `Address` have them all.
"""

from shadowplan.addresses.endpoints import Endpoint
from shadowplan.addresses.modules import (
    ROOT,
    ROOT_INSTANCE,
    Key,
    ModuleInstance,
    ModulePath,
    key_order,
    key_text,
)
from shadowplan.addresses.parsing import (
    NAME,
    parse_address,
    parse_config_resource,
    parse_endpoint,
    parse_module,
)
from shadowplan.addresses.providers import ProviderRef
from shadowplan.addresses.resources import Address, ConfigResource, Mode

__all__ = [
    "NAME",
    "ROOT",
    "ROOT_INSTANCE",
    "Address",
    "ConfigResource",
    "Endpoint",
    "Key",
    "Mode",
    "ModuleInstance",
    "ModulePath",
    "ProviderRef",
    "key_order",
    "key_text",
    "parse_address",
    "parse_config_resource",
    "parse_endpoint",
    "parse_module",
]
