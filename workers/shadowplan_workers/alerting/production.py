"""What job workers tell Sentry: the journal's alerts, and their own faults."""

import logging
import shlex
import traceback
import uuid

import msgspec

from shadowplan.journal.alert_queue import delete_alerts, trim_alerts, waiting_alerts
from shadowplan.journal.alerts import Alert
from shadowplan.journal.failures import RedisError
from shadowplan.journal.keys import instance_id
from shadowplan.journal.store import Journal
from shadowplan.replay.findings.verdicts import Level
from shadowplan_workers.alerting.causes import Issue, Occurrence, Raised, StackFrame
from shadowplan_workers.alerting.links import instance_link, run_link
from shadowplan_workers.alerting.outbox import Outbox

_MAX_FRAMES, _MAX_CHAIN = 50, 5

# Kind -> level, title, and the command that shows or mends it.
_KINDS: dict[str, tuple[Level, str, str]] = {
    "stuck-call": ("error", "A job of {} is stuck", "history"),
    "apply-failed": ("error", "Apply failed for {}", "history"),
    "outcome-unknown": ("fatal", "Outcome unknown: a create of {} got no answer", "resolve"),
    "late-answer": ("error", "A create of {} answered after it was resolved", "history"),
    "drift": ("warning", "Drift in {}", "history"),
    "watch-blind": ("error", "A drift watch cannot read its stack", "status"),
    "not-converging": ("warning", "Not converging: {} changes again after each apply", "history"),
}

log = logging.getLogger(__name__)


def relay_alerts(journal: Journal, outbox: Outbox) -> int:
    """Move waiting alerts to the outbox, and return how many. With none, it is one command.

    An entry is deleted only once it is added, and is added under its own id, so a crash in between
    or a second relay changes no count.
    """
    if not outbox.enabled:
        trim_alerts(journal)
        return 0
    moved = 0
    while alerts := waiting_alerts(journal):
        outbox.add(
            _occurrence(f"{alert.stream} {alert.entry_id}", alert.packed) for alert in alerts
        )
        moved += delete_alerts(journal, alerts)
    return moved


def report_fault(
    outbox: Outbox, error: BaseException, where: str, *, example: str = "", group: str = ""
) -> None:
    """Report an unexpected exception by its type and frames. Its message could quote a value.

    `where` is a fixed phrase, such as "apply job", and `example` an instance or run id. This is
    called while handling a failure, so it does not raise when Redis is away.
    """
    chain = _chain(error)
    last = chain[-1].frames[-1] if chain[-1].frames else None
    cause = Issue(
        kind="fault",
        type=chain[-1].type,
        path=f"{last.module}.{last.function}" if last else "",
        detail=where,
        title=f"{chain[-1].type} in {where}",
        group=group,
        raised=tuple(chain),
    )
    try:
        outbox.add([Occurrence(uuid.uuid4().hex, cause, example)])
    except RedisError:
        log.warning("Redis is away, so Sentry will not hear of %s.", cause.title)


def _occurrence(entry: str, packed: bytes) -> Occurrence:
    try:
        alert = msgspec.msgpack.decode(packed, type=Alert)
    except (msgspec.DecodeError, ValueError):
        title = "An alert in the journal cannot be read"
        return Occurrence(entry, Issue(kind="unreadable-alert", title=title))
    level, title, verb = _KINDS.get(alert.kind, ("error", "{}", "history"))
    if alert.kind not in _KINDS:
        title = f"{alert.kind}: {title}"
    instance = instance_id(alert.stack, alert.address)
    path = ", ".join(alert.paths)
    about = [verb, alert.address] if alert.address else ["status"]
    what = "the object is gone" if alert.action == "gone" else path
    cause = Issue(
        kind=alert.kind,
        provider=alert.source,
        control=alert.version,
        type=alert.type,
        path=path,
        detail=alert.action,
        title=title.replace("{}", alert.type or "an instance") + (f" ({what})" if what else ""),
        level=level,
        command=shlex.join(["shadowplan", *about, "--stack", alert.stack]),
        link=instance_link(instance) if alert.address else run_link(alert.run),
    )
    return Occurrence(entry, cause, instance)


def _chain(error: BaseException) -> list[Raised]:
    """List an exception and those that led to it, oldest first, as Sentry wants them."""
    chain: list[Raised] = []
    link: BaseException | None = error
    while link is not None and len(chain) < _MAX_CHAIN:
        frames = [
            StackFrame(
                str(frame.f_globals.get("__name__", "")), frame.f_code.co_qualname, line or 0
            )
            for frame, line in traceback.walk_tb(link.__traceback__)
        ]
        kind = type(link)
        chain.insert(0, Raised(kind.__qualname__, kind.__module__, tuple(frames[-_MAX_FRAMES:])))
        link = link.__cause__ or link.__context__
    return chain
