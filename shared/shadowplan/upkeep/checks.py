"""What `doctor` finds out about Redis, the key and the fleet. Nothing here writes."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import redis

from shadowplan.access import Access, connected
from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.fleet.drift.schedule import SCHEDULER
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.model import QUEUES
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal import keys
from shadowplan.journal.connection import Redis
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.keyring import NeedsMainKeyError
from shadowplan.journal.server import eviction_risk
from shadowplan.journal.stacks import read_stack_record
from shadowplan.journal.store import Journal
from shadowplan.replay.findings.store import Findings
from shadowplan.upkeep.pins import read_holds

Level = Literal["ok", "note", "warning", "failed"]

_OLDEST_REDIS = 7
_NEARLY_FULL = 0.85
_SMALL_NODE_BYTES = 512
_SAMPLED_STACKS = 20


class Check(NamedTuple):
    name: str
    level: Level
    text: str
    mend: str = ""


def check_server(client: Redis) -> Iterator[Check]:
    try:
        info = client.info()
    except redis.exceptions.NoPermissionError:
        text = "This user may not ask about it. Run `shadowplan doctor` as production."
        yield from (Check(name, "note", text) for name in ("persistence", "eviction"))
        return
    version = str(info.get("redis_version", "0"))
    if int(version.partition(".")[0]) < _OLDEST_REDIS:
        yield Check("redis", "failed", f"Redis {version} is too old.", "Use Redis 7.0 or newer.")
    if info.get("role") != "master":
        yield Check("redis", "failed", "It is a replica.", "Point the URL at the primary.")
    if info.get("cluster_enabled"):
        yield Check("redis", "failed", "It is a cluster.", "Use a single primary.")
    yield _persistence(client, info)
    if risk := eviction_risk(client):
        mend = "Put `maxmemory-policy noeviction` in redis.conf. Workers refuse anything else."
        yield Check("eviction", "failed", f"Redis {risk}", mend)
    else:
        yield Check("eviction", "ok", "Redis never evicts keys.")
    yield _memory(client, info["used_memory"], info.get("maxmemory", 0))


def _persistence(client: Redis, info: dict[str, object]) -> Check:
    mend = "Put `appendonly yes` and `appendfsync always` in redis.conf."
    if not info.get("aof_enabled"):
        text = "The append-only file is off, so a restart loses state, and creates run twice."
        return Check("persistence", "failed", text, mend)
    if info.get("aof_last_write_status", "ok") != "ok":
        text = "The last write to the append-only file failed."
        return Check("persistence", "failed", text, "Free some space on Redis's disk.")
    match _setting(client, "appendfsync"):
        case "always":
            return Check("persistence", "ok", "Every write is on disk before it is confirmed.")
        case None:
            text = "The append-only file is on. Redis does not say how often it is synced."
            return Check("persistence", "note", text, "Check that appendfsync is always.")
        case other:
            text = f"appendfsync is {other}, so a power cut can lose the intent of a create."
            return Check("persistence", "warning", text, mend)


def _memory(client: Redis, used: int, limit: int) -> Check:
    text = f"Redis uses {used / 1e6:,.0f} MB" + (f" of {limit / 1e6:,.0f} MB." if limit else ".")
    if limit and used > limit * _NEARLY_FULL:
        level: Level = "failed" if used >= limit else "warning"
        return Check("memory", level, text, "Raise maxmemory, or run `shadowplan compact`.")
    if int(_setting(client, "stream-node-max-bytes") or 0) > _SMALL_NODE_BYTES:
        text += " Each small journal takes up to 4 kB more than it needs."
        return Check("memory", "warning", text, "Put `stream-node-max-bytes 512` in redis.conf.")
    return Check("memory", "ok", text)


def _setting(client: Redis, name: str) -> str | None:
    """Managed services often have no CONFIG."""
    try:
        value: str | None = client.config_get(name).get(name)
    except redis.ResponseError:
        return None
    return value


def check_key(journal: Journal) -> Iterator[Check]:
    keyring = journal.keyring
    try:
        journal.check_key(writing=False)
        for stack in journal.stacks()[:_SAMPLED_STACKS]:
            for address, sealed in journal.sealed_states(stack):
                with suppress(NeedsMainKeyError):
                    journal.open_state(stack, address, sealed)
                break
    except (WrongKeyError, RecordError) as error:
        yield Check("key", "failed", str(error))
        return
    used = {one.decode() for one in journal.redis.smembers(keys.KEY_IDS)}
    named = f"The {'main' if keyring.is_main else 'shadow'} key {keyring.ids[0]}"
    if missing := sorted(used - set(keyring.ids)):
        text = f"Records may be sealed with {', '.join(missing)}, which SHADOWPLAN_KEY lacks."
        yield Check(
            "key", "failed", text, "Add it after a comma, until `shadowplan rekey` has run."
        )
    elif used - {keyring.ids[0]} and keyring.is_main:
        text = f"{named} seals, and some records have another."
        yield Check("key", "warning", text, "Finish the rotation with `shadowplan rekey`.")
    else:
        yield Check("key", "ok", named + (" opens the journal." if used else " is yet to be used."))


def check_fleet(access: Access, *, embedded: bool) -> Iterator[Check]:
    settings, client = access.settings, access.journal.redis
    workers = live_workers(client)
    served = {
        queue for one in workers if one.consuming and not one.draining for queue in one.queues
    }
    Broker.of(access)  # It raises if a separate broker does not answer.
    if embedded:
        yield Check("workers", "ok", f"Each command runs its own. Alive now: {len(workers)}.")
    elif idle := [queue for queue in QUEUES if queue not in served]:
        text = f"No worker serves {', '.join(idle)}."
        yield Check("workers", "failed", text, "Start `shadowplan worker`.")
    else:
        yield Check("workers", "ok", f"{len(workers)} alive, and every queue is served.")
    for one in workers:
        name = f"The worker on {one.host}, pid {one.pid},"
        if one.spooled:
            text = f"{name} has {one.spooled} answers in its spool."
            yield Check("workers", "warning", text, "See its log, and do not delete its volume.")
        if one.key and one.key not in access.journal.keyring.ids:
            text = f"{name} seals with key {one.key}, which SHADOWPLAN_KEY lacks."
            yield Check("workers", "failed", text, "Give every process the same keys.")
    if settings.drift_watch and not client.exists(SCHEDULER):
        text = "Drift watches are set, and no scheduler is alive."
        yield Check("scheduler", "warning", text, "Start `shadowplan scheduler`.")


def check_state(access: Access) -> Iterator[Check]:
    if unknown := access.journal.outcome_unknown():
        text = f"Creates with an unknown outcome: {len(unknown):,}, such as {unknown[0]}."
        yield Check("state", "warning", text, "Look for each, then run `shadowplan resolve`.")
    for group in read_holds(access).unseen:
        yield Check(
            "retention",
            "warning",
            f"The findings of the shadow group {group!r} cannot be read from here, so all its jobs "
            "are kept up to the retention limits, and none beyond them.",
            "Put its findings URL in SHADOWPLAN_STAGING_FINDINGS_URLS, or delete the group.",
        )


def check_shadows(access: Access) -> Iterator[Check]:
    lags = Feeds(access.journal.redis).lags()
    with connected(access, access.settings.findings_url) as client:
        statuses = Findings(client, access.journal.keyring).groups()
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
    """Provider source and version -> a stack that was last applied with it."""
    used: dict[tuple[str, str], str] = {}
    for stack in journal.stacks():
        record = read_stack_record(journal, stack)
        if (
            record
            and not record.recorded
            and journal.redis.exists(keys.partition_of(stack).states(stack))
        ):
            used |= dict.fromkeys(record.versions.items(), stack)
    return used
