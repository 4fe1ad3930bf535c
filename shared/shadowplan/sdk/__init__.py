"""Write Terraform providers and provisioners in Python. The names listed here are public."""

from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff
from shadowplan.lifecycle.hooks import DiffEvent
from shadowplan.sdk.declarations import Attribute, Block
from shadowplan.sdk.provider import Provider
from shadowplan.sdk.provisioner import Provisioner
from shadowplan.sdk.resource_data import ResourceData
from shadowplan.sdk.resources import DataSource, Resource
from shadowplan.values.wire_value import UNKNOWN

__all__ = [
    "UNKNOWN",
    "Attribute",
    "Block",
    "DataSource",
    "DiffEvent",
    "Provider",
    "Provisioner",
    "Resource",
    "ResourceData",
    "ResourceDiff",
]
