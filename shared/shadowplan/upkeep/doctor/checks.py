"""What `doctor` finds out about Redis, the key and the fleet. Nothing here writes."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from shadowplan.access import Access
from shadowplan.errors import LOST_JOURNAL, RecordError, WrongKeyError
from shadowplan.fleet.drift.store import has_scheduler
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.model import QUEUES
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal.durability import MAY_EVICT, obstacle_on
from shadowplan.journal.failures import NoPermissionError
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.inspection import Inspector
from shadowplan.journal.server import Server
from shadowplan.journal.stacks import read_stack_record
from shadowplan.journal.store import Journal
from shadowplan.journal.tokens import TokenStore
from shadowplan.journal.usage import usage_by_kind
from shadowplan.replay.findings.store import open_findings
from shadowplan.upkeep.pins import read_pins
from shadowplan.upkeep.rekey import has_shadow_key_records
from shadowplan.wording import duration, shown_bytes

Level = Literal["ok", "note", "warning", "failed"]

_OLDEST_REDIS = 7
_NEARLY_FULL = 0.85
_SMALL_NODE_BYTES = 512
_SAMPLED_STACKS = 20
_KINDS_NAMED = 4
_EXPIRY_NOTICE_MS = 14 * 86_400_000


class Check(NamedTuple):
    name: str
    level: Level
    text: str
    mend: str = ""


def check_server(inspector: Inspector, *, throwaway: bool = False) -> Iterator[Check]:
    try:
        server = inspector.server()
    except NoPermissionError:
        text = "This user may not ask about it. Run `shadowplan doctor` as production."
        yield from (Check(name, "note", text) for name in ("persistence", "eviction"))
        return
    if server.version[0] < _OLDEST_REDIS:
        version = ".".join(map(str, server.version))
        yield Check("redis", "failed", f"Redis {version} is too old.", "Use Redis 7.0 or newer.")
    if not server.is_primary:
        yield Check("redis", "failed", "It is a replica.", "Point the URL at the primary.")
    if server.is_cluster:
        yield Check("redis", "failed", "It is a cluster.", "Use a single primary.")
    identity = inspector.identity
    if identity.is_lost():
        yield Check("redis", "failed", f"Redis {LOST_JOURNAL}")
    yield _persistence(server, replicated=identity.replicated, throwaway=throwaway)
    if server.evicts:
        yield Check("eviction", "failed", f"Redis {MAY_EVICT.text}", MAY_EVICT.mend)
    else:
        yield Check("eviction", "ok", "Redis never evicts keys.")
    yield _memory(inspector)


def _persistence(server: Server, *, replicated: bool, throwaway: bool) -> Check:
    keeping = server._replace(evicts=False)
    if obstacle := obstacle_on(keeping, replicated=replicated, throwaway=False):
        level: Level = "warning" if throwaway else "failed"
        return Check("persistence", level, f"Redis {obstacle.text}", obstacle.mend)
    if server.disk_fails:
        text = "The last write to the append-only file failed."
        return Check("persistence", "failed", text, "Free some space on Redis's disk.")
    if server.replicas:
        text = f"Every intent is on each replica before its call. In step: {server.replicas}."
        return Check("persistence", "ok", text)
    return Check("persistence", "ok", "Every intent is on disk before its call.")


def _memory(inspector: Inspector) -> Check:
    used, limit = inspector.memory()
    text = f"Redis uses {used / 1e6:,.0f} MB."
    if limit:
        text = f"Redis uses {used / 1e6:,.0f} MB of {limit / 1e6:,.0f} MB."
    if limit and used > limit * _NEARLY_FULL:
        level: Level = "failed" if used >= limit else "warning"
        return Check("memory", level, text, "Raise maxmemory, or run `shadowplan compact`.")
    name = "stream-node-max-bytes"
    if int(inspector.setting(name) or 0) > _SMALL_NODE_BYTES:
        text += " Each small journal takes up to 4 kB more than it needs."
        return Check("memory", "warning", text, f"Set `{name} 512`.")
    return Check("memory", "ok", text)


def check_key(journal: Journal) -> Iterator[Check]:
    keyring = journal.keyring
    try:
        journal.check_key(writing=False)
        for stack in journal.stacks()[:_SAMPLED_STACKS]:
            for address, sealed in journal.sealed_states(stack):
                journal.open_state(stack, address, sealed)
                break
    except (WrongKeyError, RecordError) as error:
        yield Check("key", "failed", str(error))
        return
    used = journal.key_ids()
    named = f"The key {keyring.ids[0]}"
    if missing := sorted(used - set(keyring.ids)):
        text = f"Records may be sealed with {', '.join(missing)}, which SHADOWPLAN_KEY lacks."
        yield Check(
            "key", "failed", text, "Add it after a comma, until `shadowplan rekey` has run."
        )
    elif used - {keyring.ids[0]}:
        text = f"{named} seals, and some records have another."
        yield Check("key", "warning", text, "Finish the rotation with `shadowplan rekey`.")
    else:
        yield Check("key", "ok", named + (" opens the journal." if used else " is yet to be used."))


def check_old_records(access: Access) -> Iterator[Check]:
    """Warn while a shadow key of an earlier release opens anything. It may read every record."""
    if has_shadow_key_records(access):
        text = (
            "A shadow key of an earlier release still opens some records, which can hold secrets."
        )
        yield Check("key", "warning", text, "Run `shadowplan rekey`, which needs no new key.")


def check_tokens(journal: Journal) -> Iterator[Check]:
    """Warn of tokens that are in use and will soon expire, but for those made to be short-lived."""
    store, now = TokenStore(journal), journal.now()
    used = store.last_uses()
    for token in store.all():
        is_expiring = now < token.expires < now + _EXPIRY_NOTICE_MS
        is_long_lived = token.expires - token.created > _EXPIRY_NOTICE_MS
        if is_expiring and is_long_lived and token.name in used and not token.revoked:
            text = f"The token {token.name} expires in {duration((token.expires - now) / 1000)}."
            yield Check("tokens", "warning", text, "Give its holder a new one, and revoke it.")


def check_usage(journal: Journal) -> Iterator[Check]:
    """Say what takes the most of Redis's memory."""
    largest = usage_by_kind(journal)[:_KINDS_NAMED]
    if parts := [f"{shown_bytes(size)} for {kind}" for kind, size in largest]:
        yield Check("usage", "ok", f"Most is taken by: {'; '.join(parts)}.")


def check_fleet(access: Access, *, embedded: bool) -> Iterator[Check]:
    settings, journal = access.settings, access.journal
    workers = live_workers(journal)
    served = {queue for worker in workers for queue in QUEUES if worker.serves(queue, worker.fleet)}
    Broker.of(access)  # It raises if a separate broker does not answer.
    if embedded:
        yield Check("workers", "ok", f"Each command runs its own. Alive now: {len(workers)}.")
    elif idle := [queue for queue in QUEUES if queue not in served]:
        text = f"No worker serves {', '.join(idle)}."
        yield Check("workers", "failed", text, "Start `shadowplan worker`.")
    else:
        yield Check("workers", "ok", f"{len(workers)} alive, and every queue is served.")
    for worker in workers:
        name = f"The worker on {worker.host}, pid {worker.pid},"
        if worker.spooled:
            text = f"{name} has {worker.spooled} answers in its spool."
            yield Check("workers", "warning", text, "See its log, and do not delete its volume.")
        if worker.key and worker.key not in access.journal.keyring.ids:
            text = f"{name} seals with key {worker.key}, which SHADOWPLAN_KEY lacks."
            yield Check("workers", "failed", text, "Give every process the same keys.")
    if settings.drift_watch and not has_scheduler(journal):
        text = "Drift watches are set, and no scheduler is alive."
        yield Check("scheduler", "warning", text, "Start `shadowplan scheduler`.")


def check_state(access: Access) -> Iterator[Check]:
    if unknown := access.journal.outcome_unknown():
        text = f"Creates with an unknown outcome: {len(unknown):,}, such as {unknown[0]}."
        yield Check("state", "warning", text, "Look for each, then run `shadowplan resolve`.")
    for group in read_pins(access).unseen:
        yield Check(
            "retention",
            "warning",
            f"The findings of the shadow group {group!r} cannot be read from here, so all its jobs "
            "are kept up to the retention limits, and none beyond them.",
            "Put its findings URL in SHADOWPLAN_STAGING_FINDINGS_URLS, or delete the group.",
        )


def check_shadows(access: Access) -> Iterator[Check]:
    lags = Feeds(access.journal).lags()
    with open_findings(access) as findings:
        statuses = findings.groups()
    for status in statuses:
        name, lag = status.group.name, lags.get(status.group.name, 0)
        if status.alive:
            text = f"The group {name!r} has {len(status.alive)} alive, {lag:,} jobs behind."
            yield Check("shadows", "ok", text)
        elif not status.group.one_off:
            text = f"The group {name!r} has no live shadow, and is {lag:,} jobs behind."
            mend = "Start `shadowplan shadow`, or run `shadowplan groups delete`."
            yield Check("shadows", "warning", text, mend)


def versions_in_use(journal: Journal) -> dict[tuple[str, str], str]:
    """Return, for each provider source and version, a stack that was last applied with it."""
    used: dict[tuple[str, str], str] = {}
    for stack in journal.stacks():
        record = read_stack_record(journal, stack)
        if record and not record.recorded and journal.has_state(stack):
            used |= dict.fromkeys(record.versions.items(), stack)
    return used
