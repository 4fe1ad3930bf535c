"""`doctor`: checks a set-up, and changes nothing."""

import socket
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import click

from shadowplan.access import Access, keyring_of, open_journal, open_redis
from shadowplan.errors import InfrastructureError, ShadowplanError
from shadowplan.fleet.drift.store import has_scheduler
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal.failures import reaching
from shadowplan.journal.inspection import Inspector
from shadowplan.journal.store import Journal
from shadowplan.journal.urls import shown_url
from shadowplan.replay.findings.store import open_findings
from shadowplan.settings import Settings, load_settings
from shadowplan.upkeep.doctor import checks, installation, permissions
from shadowplan.upkeep.doctor.checks import Check, Level
from shadowplan.upkeep.doctor.worker_checks import check_consumers, check_workers
from shadowplan_workers.alerting.outbox import Outbox, check_dsn
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.cli.terminal import print_json, say
from shadowplan_workers.local import folder, server

_STYLES = {"ok": "create", "note": "plain", "warning": "warning", "failed": "error"}


@click.command("doctor")
@json_option
@click.option(
    "--health",
    type=click.Choice(["worker", "scheduler", "shadow"]),
    help="Only check that such a process is alive, for a container's health check.",
)
@click.option("--shadow", is_flag=True, help="Fail if this set-up could change production.")
def doctor(as_json: bool, health: str | None, shadow: bool) -> int:
    """Check Redis, the ACL, the key, providers, workers and Sentry, and say how to mend each.

    With a shadow's Redis user, or with --shadow, it checks a shadow's set-up. It exits with 1 if a
    check fails.
    """
    settings = load_settings()
    found = list(_health(settings, health) if health else _examine(settings, shadow))
    failed = any(check.level == "failed" for check in found)
    if as_json:
        print_json({"ok": not failed, "checks": [check._asdict() for check in found]})
        return int(failed)
    for check in found:
        say(f"{check.level:<8}{check.name:<13}{check.text}", _STYLES[check.level])
        if check.mend:
            say(f"{'':<21}{check.mend}")
    return int(failed)


def _health(settings: Settings, process: str) -> Iterator[Check]:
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
            alive = any(name.rsplit("-", 2)[0] == host for one in groups for name in one.alive)
    if alive:
        yield Check(process, "ok", "It is alive.")
    else:
        yield Check(process, "failed", f"No {process} on {host} has a heartbeat.", "See its log.")


def _examine(settings: Settings, as_shadow: bool) -> Iterator[Check]:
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
                    lambda: checks.check_server(
                        Inspector.of(inspector), throwaway=settings.throwaway_journal
                    ),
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
    for name, step in steps.items():
        yield from _guarded(name, step, settings.journal_url)
    yield from _guarded("shadows", lambda: checks.check_shadows(access), settings.findings_url)
    yield from _guarded(
        "sentry", lambda: _sentry(settings, embedded, access), settings.findings_url
    )


def _guarded(name: str, step: Callable[[], Iterable[Check]], url: str = "") -> Iterator[Check]:
    """One check's failure does not stop the others."""
    try:
        with reaching(url):
            yield from step()
    except ShadowplanError as error:
        yield Check(name, "failed", str(error))


def _sentry(settings: Settings, is_embedded: bool, access: Access | None = None) -> Iterator[Check]:
    """No event is sent: that would be a false alarm."""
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
