"""The Celery app. `celery -A shadowplan_workers.app` gets it with our settings.

Messages are acknowledged on receipt, and kombu keeps no copy of them in Redis meanwhile. Its
redelivery would add nothing: the claim in Redis decides who runs a job, and the sweeper publishes
again what is lost.
"""

import atexit
import os
from contextlib import ExitStack
from functools import cache
from typing import Any

from celery import Celery, bootsteps

from shadowplan.access import open_journal
from shadowplan.errors import ShadowplanError
from shadowplan.settings import load_settings
from shadowplan_workers.broker_options import broker_options


def worker_app(url: str, *, inspectable: bool) -> Celery:
    # A host's own Celery settings would override ours, and no option turns that off.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = _make_app(url)
    app.conf.worker_enable_remote_control = inspectable
    return app


def _make_app(url: str) -> Celery:
    app = Celery("shadowplan", fixups=[])
    app.conf.update(
        **broker_options(url, ack_emulation=False, priority_steps=[0]),
        accept_content=["msgpack", "json"],  # Remote control and events speak JSON.
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_disable_rate_limits=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


class _NoWorker(bootsteps.Step):
    def __init__(self, parent: Any, **_: Any) -> None:
        raise SystemExit("Run `shadowplan worker`: a job needs leases and providers beside Celery.")


@cache
def _tools_app() -> Celery:
    try:
        settings = load_settings()
        if settings.embedded:
            joined = ExitStack()
            atexit.register(joined.close)
            settings = joined.enter_context(open_journal(settings)).settings
        app = _make_app(settings.broker_url or settings.journal_url)
    except ShadowplanError as error:
        raise SystemExit(f"Error: {error}") from None
    app.steps["worker"].add(_NoWorker)
    return app


def __getattr__(name: str) -> Celery:
    """Make `app` only when Celery asks for it, since it reads the settings."""
    if name != "app":
        raise AttributeError(name)
    return _tools_app()
