"""Checking the set-up of the machine that this runs on. Nothing is changed."""

import socket
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from shadowplan.access import Access, keyring_of, open_journal, open_redis
from shadowplan.client.session import Session
from shadowplan.errors import InfrastructureError, ShadowplanError
from shadowplan.fleet.drift.store import has_scheduler
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal.failures import reaching
from shadowplan.journal.store import Journal
from shadowplan.journal.urls import shown_url
from shadowplan.replay.findings.store import open_findings
from shadowplan.service.status import GetStatus
from shadowplan.settings import Settings
from shadowplan.upkeep.doctor import checks, installation, permissions
from shadowplan.upkeep.doctor.checks import Check, Level
from shadowplan.upkeep.doctor.worker_checks import check_consumers, check_workers
from shadowplan_workers.alerting.outbox import Outbox, check_dsn
from shadowplan_workers.local import folder, server


def check_health(settings: Settings, process: str) -> Iterator[Check]:
    """Check that a worker, a scheduler or a shadow is alive on this host."""
    host = socket.gethostname()
    with open_journal(settings) as access:
        if process == "worker":
            here = [worker for worker in live_workers(access.journal) if worker.host == host]
            if down := list(check_consumers(here)):
                yield from down
                return
            alive = bool(here)
        elif process == "scheduler":
            alive = has_scheduler(access.journal)
        else:
            with open_findings(access) as findings:
                groups = findings.groups()
            shadows = [name for group in groups for name in group.alive]
            alive = any(name.rsplit("-", 2)[0] == host for name in shadows)
    if alive:
        yield Check(process, "ok", "It is alive.")
    else:
        yield Check(process, "failed", f"No {process} on {host} has a heartbeat.", "See its log.")


def _check_api(settings: Settings) -> Iterator[Check]:
    with Session(settings) as session:
        workers = session.call(GetStatus()).workers
    yield Check("api", "ok", f"The API at {settings.url} takes the token.")
    if not workers:
        yield Check("workers", "failed", "No worker is alive.", "Tell the fleet's operator.")


def examine(settings: Settings, as_shadow: bool) -> Iterator[Check]:
    """Yield every check of this set-up. With only a token, that is whether the API takes it."""
    if settings.url and not settings.journal_url:
        yield from _guarded("api", lambda: _check_api(settings))
        return
    yield from _guarded("rules", lambda: installation.check_rules(settings))
    access = None
    if settings.embedded and not server.DATA.is_dir():
        text = "The embedded default. Nothing is recorded here yet; the first command starts Redis."
        yield Check("redis", "ok", text)
    else:
        try:
            with open_redis(settings) as (filled, inspector):
                inspector.ping()
                yield Check("redis", "ok", _reached(settings))
                yield from _guarded(
                    "redis",
                    lambda: checks.check_server(inspector, throwaway=settings.throwaway_journal),
                    filled.journal_url,
                )
                access = Access(filled, Journal.beside(inspector, keyring_of(filled)))
                yield from _with_key(
                    access,
                    is_shadow=as_shadow or access.journal.is_shadow_user,
                    embedded=settings.embedded,
                )
        except ShadowplanError as error:
            yield Check("key" if "KEY" in str(error) else "redis", "failed", str(error))
    if access is None:
        yield from _guarded("providers", lambda: installation.check_providers(settings, {}))
        yield from _guarded("sentry", lambda: _sentry(settings, settings.embedded))


def _reached(settings: Settings) -> str:
    if settings.embedded:
        return f"The embedded default, in {folder.FOLDER}. Back up its key with its data."
    return f"The journal at {shown_url(settings.journal_url)} answers."


def _with_key(access: Access, *, is_shadow: bool, embedded: bool) -> Iterator[Check]:
    settings, journal = access.settings, access.journal
    about_key = list(_guarded("key", lambda: checks.check_key(journal), settings.journal_url))
    yield from about_key
    opens = all(check.level != "failed" for check in about_key)

    def providers() -> Iterator[Check]:
        in_use = checks.versions_in_use(journal) if opens and not is_shadow else {}
        return installation.check_providers(settings, in_use, is_shadow=is_shadow)

    steps: dict[str, Callable[[], Iterable[Check]]] = {}
    if opens:
        steps["key"] = lambda: checks.check_old_records(access)
    if is_shadow:
        steps["acl"] = lambda: permissions.check_shadow_user(access)
    elif embedded:
        steps["acl"] = lambda: [
            Check("acl", "ok", "Redis listens on a socket that is yours alone.")
        ]
    else:
        steps["acl"] = lambda: permissions.check_production_user(access)
    steps["providers"] = providers
    if not is_shadow:
        steps["workers"] = lambda: checks.check_fleet(access, embedded=embedded)
        steps["alike"] = lambda: check_workers(live_workers(journal))
        steps["usage"] = lambda: checks.check_usage(journal)
        steps["state"] = lambda: checks.check_state(access)
    if opens and not is_shadow:
        steps["tokens"] = lambda: checks.check_tokens(journal)
    for name, step in steps.items():
        yield from _guarded(name, step, settings.journal_url)
    yield from _guarded("shadows", lambda: checks.check_shadows(access), settings.findings_url)
    yield from _guarded(
        "sentry", lambda: _sentry(settings, embedded, access), settings.findings_url
    )


def _guarded(name: str, step: Callable[[], Iterable[Check]], url: str = "") -> Iterator[Check]:
    """Yield a step's checks, or its error as a failed one, so that the other steps still run."""
    try:
        with reaching(url):
            yield from step()
    except ShadowplanError as error:
        yield Check(name, "failed", str(error))


def _sentry(settings: Settings, is_embedded: bool, access: Access | None = None) -> Iterator[Check]:
    """Check that alerts can reach Sentry. No event is sent, since it would be a false alarm."""
    if not settings.sentry_dsn:
        mend = "Set SENTRY_DSN to the client key of a Sentry project."
        level: Level = "note" if is_embedded else "warning"
        yield Check("sentry", level, "No alert is sent.", mend)
        return
    check_dsn(settings)
    _connect_to(settings.sentry_dsn)
    waiting, paused = list[str](), 0.0
    if access and not access.journal.is_shadow_user:
        waiting, paused = Outbox(access.journal, settings, "jobs").waiting()
    elif access:
        with open_findings(access) as findings:
            waiting, paused = Outbox(findings, settings).waiting()
    if paused:
        text = f"Sentry refused the last event, and {len(waiting):,} alerts wait."
        yield Check("sentry", "warning", text, "Check the DSN and the project's quota.")
    else:
        yield Check("sentry", "ok", "The DSN is well formed, and its host takes connections.")


def _connect_to(dsn: str) -> None:
    try:
        parts = urlsplit(dsn)
        proxy = getproxies().get(parts.scheme)
        if proxy and not proxy_bypass(parts.hostname or ""):
            parts = urlsplit(proxy if "//" in proxy else f"//{proxy}")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        socket.create_connection((parts.hostname, port), timeout=5).close()
    except (OSError, ValueError):
        raise InfrastructureError(
            "Sentry's host cannot be reached, so alerts wait in the outbox. Check SENTRY_DSN, "
            "and the network."
        ) from None
