"""The findings Redis: shadow groups, their verdicts, and their findings by cause.

  sp:shadow:groups                  hash  name -> Group
  sp:shadow:group:NAME:counts       hash  outcome, or "missed" -> how many
      :reasons      hash  "OUTCOME REASON" -> how many     :warnings  set
      :causes       hash  cause id -> Cause                :tally     hash  cause id -> how many
      :examples:ID  hash  verdict id -> sealed Verdict     :times     hash  what -> when
      :aside        hash  job id -> why it cannot be read  :shadows   hash  name -> Heartbeat
      :kinds        hash  "CAUSE KIND" -> how many of the cause's findings are of that kind
      :gaps         hash  verdict id -> why it is not covered
      :latest       hash  instance -> its last verdict from the candidate, or from a one-off replay
      :floors       hash  partition -> the feed entry up to which all are accounted for
      :counted:P    zset  entries above the floor that were counted

Every mismatch is counted. The first KEPT of each cause are kept whole, and pin their events.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgpack
import msgspec

from shadowplan.access import Access
from shadowplan.errors import (
    InfrastructureError,
    InputError,
    RecordError,
    WrongKeyError,
    suggestion,
)
from shadowplan.journal import keys
from shadowplan.journal.connection import (
    SOCKET_TIMEOUT_SECONDS,
    Redis,
    RedisHolder,
    Script,
    connect,
    redis_of,
)
from shadowplan.journal.failures import NoPermissionError, RedisError, explain, reaching
from shadowplan.journal.feeds import Announcement, Position
from shadowplan.journal.sealed import SealedRecord, hash_records, replace_records
from shadowplan.journal.store import pages
from shadowplan.journal.urls import shown_url
from shadowplan.lifecycle.jobs import Stored
from shadowplan.records.keyring import Keyring
from shadowplan.replay.findings.coverage import Coverage
from shadowplan.replay.findings.verdicts import OUTCOMES, UNFINISHED, UNREADABLE, Cause, Verdict
from shadowplan.settings import Settings

KEPT = 1000
ALIVE_SECONDS = 30
NOT_COVERED = "not-covered"  # What `close` takes in place of a cause.

_GROUPS = f"{keys.SHADOW}groups"
_PARTS = "counts reasons warnings causes tally kinds gaps times aside shadows latest floors"
_COUNT = Script(Path(__file__).with_name("store.lua"))


class UnknownGroupError(InputError):
    """The group was deleted, or the findings Redis has lost it."""


class Group(Stored, frozen=True, kw_only=True):
    name: str
    candidate: str = ""  # SOURCE@VERSION, or several with commas between.
    # The outcome of a `replay`, which has no shadows and no place in the feeds.
    one_off: bool = msgspec.field(default=False, name="once")
    scope: str = ""  # Its filters, in words.
    refresh: bool = True
    release: str = ""
    stacks: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    sample: float = 1.0
    max_skipped: int | str = 0


class Heartbeat(Stored, frozen=True, kw_only=True):
    milliseconds: int
    lag: int = 0  # The group's, in jobs.
    lag_seconds: float = 0


class Sweep(NamedTuple):
    """How far a group has come through the stacks that were there before it."""

    tried: int
    total: int


class GroupStatus(NamedTuple):
    group: Group
    counts: dict[str, int]  # By outcome.
    missed: int  # Jobs that retention dropped before the group had read them.
    shadows: dict[str, Heartbeat]
    updated: int  # When the last verdict came, in milliseconds.
    unfinished: int = 0
    already: int = 0
    has_caught_up: bool = True  # It has been through all that was there before it, at least once.
    sweep: Sweep | None = None

    @property
    def coverage(self) -> Coverage:
        # A candidate is tried on states, which no lost job takes away.
        missed = 0 if self.group.candidate else self.missed
        return Coverage(self.counts, self.unfinished, self.already, missed)

    @property
    def alive(self) -> list[str]:
        since = (time.time() - ALIVE_SECONDS) * 1000
        return sorted(name for name, beat in self.shadows.items() if beat.milliseconds > since)

    @property
    def heartbeat(self) -> Heartbeat | None:
        return max(self.shadows.values(), key=lambda beat: beat.milliseconds, default=None)


class OpenCause(NamedTuple):
    cause: Cause
    total: int
    first_seen: int = 0  # In milliseconds.
    last_seen: int = 0
    kinds: tuple[tuple[str, int], ...] = ()  # Its followers may be of other kinds than its own.

    @property
    def order(self) -> tuple[int, int, str]:
        """A sort key that puts what matters most first."""
        return self.cause.rank, -self.total, self.cause.title


class GroupReport(NamedTuple):
    """What a shadow group has found. For a group with a candidate, it is the upgrade report."""

    status: GroupStatus
    causes: list[OpenCause]
    skipped: dict[str, int]  # By reason.
    ignored: dict[str, int]  # By rule.
    warnings: list[str]
    set_aside: dict[str, str]  # Job id -> why its record cannot be read.
    gaps: dict[str, str]  # The first verdicts that are not covered, each with its reason.


class Counted(NamedTuple):
    """A verdict on its way in. With no verdict, the entry was outside the group's scope.

    A `mark` names the state that a candidate was tried on. The instance's earlier verdict is then
    retracted, also when it has no new one because it is gone.
    """

    verdict: Verdict | None
    entry: Announcement | None = None
    instance: str = ""
    mark: str | None = None


class Findings(RedisHolder):
    def __init__(self, redis: Redis, keyring: Keyring) -> None:
        super().__init__(redis)
        self._keyring = keyring

    @classmethod
    def connect(
        cls, url: str, keyring: Keyring, timeout: float = SOCKET_TIMEOUT_SECONDS
    ) -> "Findings":
        """Return the findings at a URL. Nothing is sent until they are first used."""
        return cls(connect(url, timeout=timeout), keyring)

    def groups(self) -> list[GroupStatus]:
        return [self.status(group) for group in self._groups()]

    def group(self, name: str) -> Group | None:
        packed = self._redis.hget(_GROUPS, name)
        return msgspec.msgpack.decode(packed, type=Group) if packed else None

    def status(self, group: Group) -> GroupStatus:
        counts = self._hash(group.name, "counts")
        shadows = self._hash(group.name, "shadows")
        return GroupStatus(
            group,
            {outcome: int(counts.get(outcome, 0)) for outcome in OUTCOMES},
            int(counts.get("missed", 0)),
            {
                name: msgspec.msgpack.decode(packed, type=Heartbeat)
                for name, packed in shadows.items()
            },
            int(self._redis.hget(_key(group.name, "times"), "updated") or 0),
            int(self._redis.hget(_key(group.name, "reasons"), f"skipped {UNFINISHED}") or 0),
            int(counts.get("already", 0)),
            group.one_off or "caught up" in counts,
            Sweep(int(counts["swept"]), int(counts["to sweep"])) if "swept" in counts else None,
        )

    def report(self, name: str) -> GroupReport | None:
        group = self.group(name)
        if group is None:
            return None
        by_outcome: dict[str, dict[str, int]] = {"skipped": {}, "ignored": {}}
        for written, count in self._hash(name, "reasons").items():
            outcome, _, reason = written.partition(" ")
            by_outcome.setdefault(outcome, {})[reason] = int(count)
        return GroupReport(
            self.status(group),
            self.causes(name),
            by_outcome["skipped"],
            by_outcome["ignored"],
            sorted(warning.decode() for warning in self._redis.smembers(_key(name, "warnings"))),
            {job: why.decode() for job, why in self._hash(name, "aside").items()},
            {job: why.decode() for job, why in self._hash(name, "gaps").items()},
        )

    def causes(self, name: str) -> list[OpenCause]:
        """Return the open causes of the group with this name, with the worst first."""
        tally, times = self._hash(name, "tally"), self._hash(name, "times")
        kinds: dict[str, list[tuple[str, int]]] = {}
        for written, count in sorted(self._hash(name, "kinds").items()):
            cause_id, _, kind = written.partition(" ")
            kinds.setdefault(cause_id, []).append((kind, int(count)))
        found = [
            OpenCause(
                msgspec.msgpack.decode(packed, type=Cause),
                int(tally.get(cause_id, 0)),
                int(times.get(f"first {cause_id}", 0)),
                int(times.get(f"last {cause_id}", 0)),
                tuple(kinds.get(cause_id, ())),
            )
            for cause_id, packed in self._hash(name, "causes").items()
        ]
        return sorted(found, key=lambda cause: cause.order)

    def examples(
        self, name: str, cause_id: str, wanted: Callable[[str], bool] = lambda _: True
    ) -> list[Verdict]:
        """Return a cause's kept verdicts in the `wanted` stacks, with no order.

        One that this keyring cannot open has no findings, and says why in `detail`.
        """
        return [
            self._open(verdict_id, sealed)
            for verdict_id, sealed in self._hash(name, f"examples:{cause_id}").items()
            if wanted(keys.split_instance_id(verdict_id)[0])
        ]

    def outcomes(self, name: str) -> dict[str, str]:
        """Return the outcome of each verdict that a later one could take the place of."""
        latest = self._hash(name, "latest")
        return {verdict: msgpack.unpackb(packed)["outcome"] for verdict, packed in latest.items()}

    def times(self, name: str, verdict_ids: Sequence[str]) -> list[int]:
        """Return when each of these was last judged by a candidate or a one-off replay, or 0."""
        found = self._redis.hmget(_key(name, "latest"), verdict_ids) if verdict_ids else ()
        return [int(msgpack.unpackb(packed).get("at", 0)) if packed else 0 for packed in found]

    def pinned(self) -> dict[str, set[int]]:
        """Return, by instance id, the numbers of the events that open findings rest on."""
        pinned: dict[str, set[int]] = {}
        for group in self._groups():
            if group.candidate:
                continue
            parts = [f"examples:{cause_id}" for cause_id in self._hash(group.name, "causes")]
            for part in ("aside", *parts):
                for job in self._redis.hkeys(_key(group.name, part)):
                    instance, number = split_job_id(job.decode())
                    pinned.setdefault(instance, set()).add(number)
        return pinned

    def sealed_examples(self) -> Iterator[SealedRecord]:
        """Yield every sealed verdict that is kept as an example."""
        hashes = [
            _key(group.name, f"examples:{cause_id}")
            for group in self._groups()
            for cause_id in self._hash(group.name, "causes")
        ]
        return hash_records(self._redis, hashes)

    def reseal(self, change: Callable[[bytes, str], bytes | None]) -> None:
        """Replace each example by what `change` makes of it and its place, unless that is None."""
        replace_records(self, self.sealed_examples(), change)

    def register(self, group: Group) -> int:
        """Register a group, and return when it was first registered, in milliseconds."""
        times = _key(group.name, "times")
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.hset(_GROUPS, group.name, msgspec.msgpack.encode(group))
        pipeline.hsetnx(times, "created", int(time.time() * 1000)).hget(times, "created")
        return int(pipeline.execute()[-1])

    def replace(
        self, group: Group, verdicts: Iterable[Verdict], coverage: Coverage, warnings: Iterable[str]
    ) -> None:
        """Keep the outcome of a one-off replay in place of the last one's."""
        self.delete(group.name)
        self.register(group)
        self.count(group.name, (Counted(verdict, None, verdict.id, "") for verdict in verdicts))
        self._run(group.name, {"items": []})
        self._redis.hset(_key(group.name, "counts"), "matched", coverage.counts.get("matched", 0))
        self._redis.hset(_key(group.name, "counts"), "already", coverage.already)
        for page in pages(warnings):
            self._redis.sadd(_key(group.name, "warnings"), *page)

    def retract(self, name: str, verdict_ids: Iterable[str]) -> None:
        """Take verdicts out of a one-off replay's report, since a later replay has judged them."""
        for page in pages(verdict_ids):
            items = [{"id": verdict_id, "mark": ""} for verdict_id in page]
            self._run(name, {"items": items, "quietly": True})

    def note_sweep(self, name: str, sweep: Sweep) -> None:
        progress = {"swept": sweep.tried, "to sweep": sweep.total}
        for field, count in progress.items():
            self._redis.hset(_key(name, "counts"), field, count)

    def note_caught_up(self, name: str) -> None:
        self._redis.hset(_key(name, "counts"), "caught up", 1)

    def count(self, name: str, counted: Iterable[Counted]) -> None:
        for page in pages(counted):
            self._run(name, {"items": [self._item(verdict) for verdict in page], "kept": KEPT})

    def settle(self, name: str, positions: Mapping[int, Position]) -> int:
        """Account for the feeds up to these positions. Returns how many more jobs were missed."""
        settled = {
            str(partition): {
                "consumed": str(position.consumed),
                "through": str(max(position.consumed, position.trimmed)),
            }
            for partition, position in positions.items()
        }
        return self._run(name, {"settled": settled})

    def has_positions(self, name: str) -> bool:
        return bool(self._redis.hlen(_key(name, "floors")))

    def forget_positions(self, name: str) -> None:
        self._redis.delete(_key(name, "floors"), *_counted_keys(name))

    def tried(self, name: str) -> set[str]:
        """Return the instances that have a verdict from the group's candidate."""
        return {instance.decode() for instance in self._redis.hkeys(_key(name, "latest"))}

    def marks(self, name: str, instances: Sequence[str]) -> list[str | None]:
        """Return, for each instance, the mark of the state that its verdict is about."""
        found = self._redis.hmget(_key(name, "latest"), instances) if instances else ()
        return [msgpack.unpackb(packed)["mark"] if packed else None for packed in found]

    def beat(self, name: str, shadow: str, heartbeat: Heartbeat | None) -> None:
        """Store a shadow's heartbeat. None says that the shadow has left."""
        if heartbeat is None:
            self._redis.hdel(_key(name, "shadows"), shadow)
        else:
            self._redis.hset(_key(name, "shadows"), shadow, msgspec.msgpack.encode(heartbeat))

    def forget_shadows(self, name: str, idle_ms: int) -> None:
        for shadow, packed in self._hash(name, "shadows").items():
            beat = msgspec.msgpack.decode(packed, type=Heartbeat)
            if beat.milliseconds < time.time() * 1000 - idle_ms:
                self.beat(name, shadow, None)

    def close(self, name: str, cause_id: str) -> None:
        """Forget a cause that has been dealt with, and let its events go. It may open again."""
        group, known = self.group(name), self._hash(name, "causes")
        if group and group.candidate:
            raise InputError(
                "A candidate's finding closes when its instance no longer shows it. Ignore its "
                "path with a reason, or delete the group."
            )
        if cause_id == NOT_COVERED:
            self._run(name, {"forget_skipped": True})
            return
        if cause_id not in known:
            advice = suggestion(cause_id, known) or " See `shadowplan groups show`."
            raise InputError(f"The group {name!r} has no cause {cause_id!r}.{advice}")
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.hdel(_key(name, "causes"), cause_id).hdel(_key(name, "tally"), cause_id)
        pipeline.hdel(_key(name, "times"), f"first {cause_id}", f"last {cause_id}")
        for written in self._hash(name, "kinds"):
            if written.startswith(f"{cause_id} "):
                pipeline.hdel(_key(name, "kinds"), written)
        pipeline.delete(_key(name, f"examples:{cause_id}")).execute()

    def delete(self, name: str) -> bool:
        existed = bool(self._redis.hdel(_GROUPS, name))
        parts = [
            *_PARTS.split(),
            *(f"examples:{cause_id}" for cause_id in self._hash(name, "causes")),
        ]
        self._redis.delete(*(_key(name, part) for part in parts), *_counted_keys(name))
        return existed

    def _run(self, name: str, arguments: dict[str, Any]) -> int:
        given = {"groups": _GROUPS, "name": name, "group": _key(name, ""), **arguments}
        missed: int = _COUNT(self._redis, _GROUPS, given)
        if missed < 0:
            raise UnknownGroupError(f"The group {name!r} was deleted.")
        return missed

    def _item(self, counted: Counted) -> dict[str, Any]:
        verdict, entry, instance, mark = counted
        item: dict[str, Any] = {}
        if entry:
            item |= {"partition": str(entry.partition), "entry": str(entry.sequence)}
        if mark is not None:
            item |= {"id": instance, "mark": mark}
        if verdict is None:
            return item
        item["outcome"] = verdict.outcome
        item["weight"] = int(verdict.counted)
        if verdict.reason:
            item["reason"] = verdict.reason
        if verdict.warnings:
            item["warnings"] = verdict.warnings
        if verdict.uncovered:
            item |= {"id": verdict.id, "gap": True}
        if verdict.reason == UNREADABLE:
            item |= {"id": verdict.id, "aside": verdict.detail}
        if verdict.outcome == "mismatched":
            item["id"], item["cause_id"] = verdict.id, verdict.cause.id
            item["kind"] = f"{verdict.cause.id} {verdict.findings[0].kind}"
            item["cause"] = msgspec.msgpack.encode(verdict.cause)
            item["sealed"] = self._keyring.seal(verdict, verdict.id)
        return item

    def _open(self, verdict_id: str, sealed: bytes) -> Verdict:
        try:
            return self._keyring.open(sealed, verdict_id, Verdict)
        except (WrongKeyError, RecordError) as error:
            instance, number = split_job_id(verdict_id)
            stack, address = keys.split_instance_id(instance)
            return Verdict(
                outcome="mismatched", stack=stack, address=address, number=number, detail=str(error)
            )

    def _groups(self) -> list[Group]:
        packed = sorted(self._redis.hgetall(_GROUPS).items())
        return [msgspec.msgpack.decode(encoded, type=Group) for _, encoded in packed]

    def _hash(self, name: str, part: str) -> dict[str, bytes]:
        return {
            field.decode(): value for field, value in self._redis.hgetall(_key(name, part)).items()
        }


def split_job_id(written: str) -> tuple[str, int]:
    """Split a job's id into its instance id and its event's number, which is 0 if it has none."""
    instance, _, number = written.rpartition("@")
    numbered = instance and number.isascii() and number.isdigit() and len(number) < 19
    return (instance, int(number)) if numbered else (written, 0)


def reach_findings(settings: Settings, keyring: Keyring) -> Findings:
    """Connect to the findings Redis, or raise. `settings` has its URLs filled in."""
    findings = Findings.connect(settings.findings_url, keyring)
    try:
        findings.group("")
    except RedisError as error:
        raise InfrastructureError(findings_problem(settings, error)) from None
    return findings


def findings_problem(settings: Settings, error: RedisError) -> str:
    url = shown_url(settings.findings_url)
    if isinstance(error, NoPermissionError) and settings.findings_url == settings.journal_url:
        return (
            f"Redis at {url} holds the journal, and does not let this user keep findings there. "
            "Set SHADOWPLAN_FINDINGS_URL to the shadow's own Redis."
        )
    return f"Redis at {url} {explain(error)}"


@contextmanager
def open_findings(
    access: Access, url: str = "", timeout: float = SOCKET_TIMEOUT_SECONDS
) -> Iterator[Findings]:
    """Connect to the findings at `url`, or else at the settings' own.

    Inside the block, Redis's failures come out as InfrastructureError.
    """
    url, keyring = url or access.settings.findings_url, access.journal.keyring
    with reaching(url):
        if url == access.settings.journal_url:
            yield Findings(redis_of(access.journal), keyring)
        else:
            with Findings.connect(url, keyring, timeout) as findings:
                yield findings


def _key(name: str, part: str) -> str:
    return f"{keys.SHADOW}group:{quote(name, safe='/@')}:{part}"


def _counted_keys(name: str) -> list[str]:
    return [_key(name, f"counted:{number}") for number in range(keys.PARTITIONS)]
