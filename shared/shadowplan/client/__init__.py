"""The Python client."""

from shadowplan.client.client import Client
from shadowplan.client.handles import Plan, Run

__all__ = ["Client", "Plan", "Run"]
