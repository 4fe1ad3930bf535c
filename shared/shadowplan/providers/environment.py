"""The environment that providers and provisioners inherit."""

import os
from collections.abc import Mapping

# These hold the encryption key, Redis passwords and the Sentry DSN.
_PRIVATE = ("SHADOWPLAN_", "SENTRY_", "CELERY_")


def child_environment(environment: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = os.environ if environment is None else environment
    return {name: value for name, value in inherited.items() if not name.startswith(_PRIVATE)}
