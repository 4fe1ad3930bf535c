"""Reading a backup into an empty journal.

The whole file is checked before anything is written. Until the last write, a mark makes every other
command refuse the journal: half a state would have the next apply create the other half again. A
restore that was interrupted can be run again.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.fleet.queue.model import partition_in
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal import keys
from shadowplan.journal.alerts import Alert
from shadowplan.journal.server import now_milliseconds
from shadowplan.journal.store import RESTORING, Append, Journal, pages
from shadowplan.records.events import EditEvent, Effect, InstanceState
from shadowplan.upkeep.backup_file import Frame, SavedInstance, SavedRun, read_frames

_Place = tuple[str, str]  # A stack and an address.


class Restored(NamedTuple):
    milliseconds: int  # When the backup began.
    instances: int
    cancelled: list[str]
    outcome_unknown: list[str]
    damaged: list[str]  # Instances whose state could not be read when it was saved either.


def restore(journal: Journal, path: Path) -> Restored:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Give one that `shadowplan backup` wrote.")
    with path.open("rb") as file:
        contents = _Contents(journal, read_frames(file, str(path), journal.keyring))
        _claim_empty(journal)
        journal.identity.renew()
        now, cancelled = now_milliseconds(journal.redis), list[str]()
        for frame in read_frames(file, str(path), journal.keyring):
            _write(journal, frame, now)
            cancelled += [run.progress["id"] for run in frame.runs if _is_open(run)]
    for (stack, address), state in contents.unfinished.items():
        journal.append([_closing(stack, address, state)])
        if state.outcome_unknown:
            journal.redis.sadd(keys.partition_of(stack).unknown, keys.instance_id(stack, address))
    pipeline = journal.redis.pipeline(transaction=True).delete(keys.KEY_IDS)
    pipeline.sadd(keys.KEY_IDS, journal.keyring.ids[0], *contents.last.key_ids).execute()
    damaged = sorted(keys.instance_id(*place) for place in contents.damaged)
    began, present = contents.last.milliseconds, len(contents.present)
    return Restored(began, present, cancelled, journal.outcome_unknown(), damaged)


class _Contents:
    """What reading the whole file has shown."""

    def __init__(self, journal: Journal, frames: Iterator[Frame]) -> None:
        self.present: set[_Place] = set()
        self.unfinished: dict[_Place, InstanceState] = {}
        self.damaged: set[_Place] = set()
        for frame in frames:
            self.last = frame
            for saved in frame.instances:
                self._add(journal, saved)

    def _add(self, journal: Journal, saved: SavedInstance) -> None:
        place = saved.stack, saved.address
        self.unfinished.pop(place, None)
        self.damaged.discard(place)
        (self.present.add if saved.state else self.present.discard)(place)
        try:
            state = journal.open_state(*place, saved.state)
        except WrongKeyError as error:
            raise WrongKeyError(f"The backup was made during a rotation. {error}") from None
        except RecordError:
            self.damaged.add(place)
        else:
            self.unfinished |= {place: state} if state.intents else {}


def _claim_empty(journal: Journal) -> None:
    redis = journal.redis
    if workers := live_workers(redis):
        raise InputError(
            f"A worker is running on {workers[0].host}, and could act on half a state. Stop every "
            "worker (on the embedded default, `shadowplan down`), and restore again."
        )
    if redis.sismember(keys.KEY_IDS, RESTORING):
        for prefix in ("journal", "secret", "run"):
            for page in pages(redis.scan_iter(f"sp:{prefix}:{{*", count=1000)):
                redis.unlink(*page)
        return
    used = [
        key
        for one in keys.ALL_PARTITIONS
        for key in (one.serials, one.stack_records, f"{one.runs}open")
    ]
    if any(map(redis.exists, used)):
        raise InputError(
            "This journal is not empty, and nothing was restored. Point SHADOWPLAN_JOURNAL_URL at "
            "a new Redis or database; on the embedded default, move .shadowplan/redis away."
        )
    redis.sadd(keys.KEY_IDS, RESTORING)


def _write(journal: Journal, frame: Frame, now: int) -> None:
    pipeline = journal.redis.pipeline(transaction=False)
    for instance in frame.instances:
        _write_instance(pipeline, instance)
    for run in frame.runs:
        _write_run(pipeline, run, now)
    for stack, serial in frame.serials.items():
        pipeline.hset(keys.partition_of(stack).serials, stack, serial)
    for stack, sealed in frame.stack_records.items():
        pipeline.hset(keys.partition_of(stack).stack_records, stack, sealed)
    for stack, drifted in frame.drift.items():
        pipeline.hset(keys.partition_of(stack).drift(stack), mapping=drifted)
    for stack, runs in frame.runs_of.items():
        pipeline.delete(listed := keys.partition_of(stack).runs_of(stack))
        if runs:
            pipeline.rpush(listed, *runs)
    for stack, failed in frame.failing.items():
        pipeline.hset(keys.partition_of(stack).failing, stack, failed)
    if frame.blobs:
        pipeline.hset(keys.BLOBS, mapping=frame.blobs)
    pipeline.execute()


def _write_instance(pipeline: Any, saved: SavedInstance) -> None:
    stack, address, partition = saved.stack, saved.address, keys.partition_of(saved.stack)
    pipeline.delete(partition.events(stack, address)).hdel(partition.states(stack), address)
    for entry_id, fields in saved.entries:
        pipeline.xadd(partition.events(stack, address), fields, entry_id)
    pipeline.hset(partition.heads(stack), address, saved.head)
    if saved.state:
        pipeline.hset(partition.states(stack), address, saved.state)


def _write_run(pipeline: Any, saved: SavedRun, now: int) -> None:
    """Its plan is not restored: the world has moved on since."""
    progress = saved.progress | {"plan_id": "", "plan_run": "", "claimed": "0", "wakes": "0"}
    if _is_open(saved):
        progress |= {"status": "cancelled", "ended": str(now)}
    run, partition = progress["id"], partition_in(progress["id"])
    pipeline.hset(partition.run(run), mapping=progress).delete(partition.run(run, "errors"))
    pipeline.zadd(f"{partition.runs}ended", {run: int(progress["ended"])})
    if saved.errors:
        pipeline.rpush(partition.run(run, "errors"), *saved.errors)
    if progress.get("once"):
        pipeline.hset(f"{partition.runs}idempotency", progress["once"], run)


def _is_open(run: SavedRun) -> bool:
    return run.progress["status"] in ("queued", "running")


def _closing(stack: str, address: str, state: InstanceState) -> Append:
    """A create may have happened. What became of any other call, the next plan finds out."""
    intents = {
        token: replace(intent, unknown=True) if intent.step == "create" else None
        for token, intent in state.intents.items()
    }
    doubted = [intent for intent in state.open_creates.values() if not intent.unknown]
    alert = Alert(
        kind="outcome-unknown",
        stack=stack,
        address=address,
        run=doubted[0].run if doubted else "",
        type=parse_address(address).type,
        action="create",
    )
    event = EditEvent(reason="restored from a backup", effect=Effect(intents=intents))
    return Append(stack=stack, address=address, event=event, alert=alert if doubted else None)
