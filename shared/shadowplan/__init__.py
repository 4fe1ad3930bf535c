"""Terraform providers as a service, with shadow replay.

The names listed here, and those of `shadowplan.sdk` and `shadowplan.testing`, are public.
Everything else is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shadowplan.errors import (
    ApprovalNeededError,
    InfrastructureError,
    InputError,
    InternalError,
    NoWorkerError,
    OutcomeUnknownError,
    ProviderError,
    RunFailedError,
    ShadowplanError,
    StalePlanError,
    VetoError,
)

if TYPE_CHECKING:
    from shadowplan.client.async_client import AsyncClient, AsyncRun
    from shadowplan.client.client import Client
    from shadowplan.client.handles import Plan, Preview, Run
    from shadowplan.client.rollouts import RolloutReport
    from shadowplan.client.waiting import Event
    from shadowplan.fleet.drift.store import Drifted
    from shadowplan.fleet.queue.model import Progress
    from shadowplan.fleet.stacks import Stack
    from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff
    from shadowplan.values.wire_value import UNKNOWN

__all__ = [
    "UNKNOWN",
    "ApprovalNeededError",
    "AsyncClient",
    "AsyncRun",
    "Client",
    "Drifted",
    "Event",
    "InfrastructureError",
    "InputError",
    "InternalError",
    "NoWorkerError",
    "OutcomeUnknownError",
    "Plan",
    "Preview",
    "Progress",
    "ProviderError",
    "ResourceDiff",
    "RolloutReport",
    "Run",
    "RunFailedError",
    "ShadowplanError",
    "Stack",
    "StalePlanError",
    "VetoError",
]

# Loaded on first use, so that `shadowplan --help` does not wait for Redis and Celery.
_LAZY = {
    "AsyncClient": "shadowplan.client.async_client",
    "AsyncRun": "shadowplan.client.async_client",
    "Client": "shadowplan.client.client",
    "Plan": "shadowplan.client.handles",
    "Run": "shadowplan.client.handles",
    "ResourceDiff": "shadowplan.lifecycle.extensions.resource_diff",
    "Preview": "shadowplan.client.handles",
    "RolloutReport": "shadowplan.client.rollouts",
    "Event": "shadowplan.client.waiting",
    "Stack": "shadowplan.fleet.stacks",
    "Drifted": "shadowplan.fleet.drift.store",
    "Progress": "shadowplan.fleet.queue.model",
    "UNKNOWN": "shadowplan.values.wire_value",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'shadowplan' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
