"""A journal as a series of frames, which a backup holds: reading them out, and writing them in.

Each instance is read at one moment. Those that change while their stack is being read are read
again, so the stack as a whole is of one moment too, unless it never pauses. A frame holds half a
megabyte, or one record that is larger.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from shadowplan.journal import keys
from shadowplan.journal.connection import Redis, redis_of
from shadowplan.journal.paging import field_names, pages_by_size, read_fields, read_hashes
from shadowplan.journal.server import now_milliseconds
from shadowplan.journal.store import RESTORING, Journal, pages
from shadowplan.journal.streams import RawEntry, Stream, entry_size, read_streams
from shadowplan.lifecycle.jobs import Stored

_FRAME_BYTES = 1 << 19
_ROUNDS = 4
_RUNS_PER_TRIP = 100


class SavedInstance(Stored, frozen=True, kw_only=True):
    """An instance, or a part of a large one.

    It takes the place of any earlier one of the same instance, unless it `continues` that one with
    more entries. Then it has no state.
    """

    stack: str
    address: str
    head: int
    state: bytes = b""
    entries: list[RawEntry] = []
    continues: bool = False


class SavedRun(Stored, frozen=True, kw_only=True):
    progress: dict[str, str]
    errors: list[bytes] = []

    @property
    def is_open(self) -> bool:
        return self.progress["status"] in ("queued", "running")


class BackupFrame(Stored, frozen=True, kw_only=True):
    """A piece of a journal. The records inside are still sealed, each as it was in Redis."""

    instances: list[SavedInstance] = []
    serials: dict[str, int] = {}
    stack_records: dict[str, bytes] = {}
    drift: dict[str, dict[bytes, bytes]] = {}  # By stack and address.
    runs_of: dict[str, list[bytes]] = {}  # By stack.
    failing: dict[str, bytes] = {}  # Stack -> run.
    blobs: dict[str, bytes] = {}
    fields: list[tuple[str, str, bytes]] = []  # Of any other hash: its key, a field and its value.
    runs: list[SavedRun] = []
    key_ids: list[str] = []
    milliseconds: int = 0  # When the backup began.
    last: bool = False


def read_journal(journal: Journal) -> Iterator[BackupFrame]:
    """Yield all that a backup holds. Workers may go on meanwhile."""
    redis = redis_of(journal)
    began, key_ids = now_milliseconds(redis), journal.key_ids()
    # Runs come first: one that is saved as ended has then left all its events behind.
    for partition in keys.ALL_PARTITIONS:
        sized = ((run, sum(map(len, run.errors))) for run in _read_runs(redis, partition))
        for runs in pages_by_size(sized, _FRAME_BYTES):
            yield from (BackupFrame(runs=page) for page in pages(runs))
            for fields in _written_files(redis, partition, runs):
                yield BackupFrame(fields=fields)
    for partition in keys.ALL_PARTITIONS:
        stacks = {*redis.hkeys(partition.serials), *redis.hkeys(partition.stack_records)}
        for stack in sorted(stacks):
            yield from _read_stack(journal, stack.decode())
    # Horizons come after the events, so that they cover all that retention dropped meanwhile.
    times = [key for part in keys.ALL_PARTITIONS for key in (part.horizons, part.deleted)]
    for fields in _field_pages(redis, [*times, *keys.SEALED_HASHES]):
        yield BackupFrame(fields=fields)
    # Blobs come last, so that every one that a record cites is there.
    for fields in _field_pages(redis, [keys.BLOBS]):
        yield BackupFrame(blobs={name: sealed for _, name, sealed in fields})
    yield BackupFrame(key_ids=sorted(key_ids | journal.key_ids()), milliseconds=began, last=True)


def begin_restore(journal: Journal) -> bool:
    """Mark the journal as being restored, and clear what an interrupted restore has left.

    Returns False, with nothing changed, if the journal is in use.
    """
    redis = redis_of(journal)
    if redis.sismember(keys.KEY_IDS, RESTORING):
        for prefix in ("journal", "secret", "run"):
            for page in pages(redis.scan_iter(f"sp:{prefix}:{{*", count=1000)):
                redis.unlink(*page)
        return True
    for partition in keys.ALL_PARTITIONS:
        if redis.exists(partition.serials, partition.stack_records, f"{partition.runs}open"):
            return False
    redis.sadd(keys.KEY_IDS, RESTORING)
    return True


def write_frame(journal: Journal, frame: BackupFrame, now: int) -> None:
    """Write a frame into a journal that is being restored. An open run ends as cancelled `now`."""
    pipeline = redis_of(journal).pipeline(transaction=False)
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
        listed = keys.partition_of(stack).runs_of(stack)
        pipeline.delete(listed)
        if runs:
            pipeline.rpush(listed, *runs)
    for stack, failed in frame.failing.items():
        pipeline.hset(keys.partition_of(stack).failing, stack, failed)
    for key, field, value in frame.fields:
        pipeline.hset(key, field, value)
    pipeline.execute()
    # An earlier release put a hundred blobs in a frame, which may be more than one command takes.
    for names in pages_by_size((name, len(sealed)) for name, sealed in frame.blobs.items()):
        redis_of(journal).hset(keys.BLOBS, mapping={name: frame.blobs[name] for name in names})


def list_unknown(journal: Journal, stack: str, address: str) -> None:
    """Put an instance on the list of unknown outcomes, which a backup does not hold."""
    redis_of(journal).sadd(keys.partition_of(stack).unknown, keys.instance_id(stack, address))


def finish_restore(journal: Journal, key_ids: Iterable[str]) -> None:
    """Lift the mark of `begin_restore`, and list the keys that the journal's records may have."""
    pipeline = redis_of(journal).pipeline(transaction=True).delete(keys.KEY_IDS)
    pipeline.sadd(keys.KEY_IDS, journal.keyring.ids[0], *key_ids).execute()


def _field_pages(redis: Redis, hashes: Iterable[str]) -> Iterator[list[tuple[str, str, bytes]]]:
    sized = ((field, len(field[2])) for field in read_hashes(redis, hashes))
    return pages_by_size(sized, _FRAME_BYTES)


def _read_stack(journal: Journal, stack: str) -> Iterator[BackupFrame]:
    redis, partition = redis_of(journal), keys.partition_of(stack)
    # Versions come before the events, so that each one's events are there.
    for fields in _field_pages(redis, [partition.versions(stack)]):
        yield BackupFrame(fields=fields)
    saved_heads: dict[str, int] = {}
    changed = set(journal.names([stack], gone_too=False)[0])
    for _ in range(_ROUNDS):
        record = redis.hget(partition.stack_records, stack)
        for address, head in redis.hscan_iter(partition.heads(stack), count=1000):
            if saved_heads.get(address.decode()) != int(head):
                changed.add(address.decode())
        if not changed:
            break
        streams = read_streams(journal, stack, sorted(changed))
        parts = (part for stream in streams for part in _parts_of(stream))
        for instances in pages_by_size(parts, _FRAME_BYTES):
            saved_heads.update((saved.address, saved.head) for saved in instances)
            yield BackupFrame(instances=instances)
        changed = set()
    for page in pages(redis.hscan_iter(partition.drift(stack), count=1000)):
        yield BackupFrame(drift={stack: dict(page)})
    failing = redis.hget(partition.failing, stack)
    yield BackupFrame(
        serials={stack: journal.serial(stack)},
        stack_records={stack: record} if record else {},
        runs_of={stack: redis.lrange(partition.runs_of(stack), 0, -1)},
        failing={stack: failing} if failing else {},
    )


def _parts_of(stream: Stream) -> Iterator[tuple[SavedInstance, int]]:
    """Yield an instance in parts, each with its size, and again if it changed while it was read."""
    while True:
        sized = ((entry, entry_size(entry[1])) for entry in stream.raw_entries())
        state, continues = stream.state, False
        for entries in pages_by_size(sized, _FRAME_BYTES):
            yield _part(stream, state, entries, continues)
            state, continues = b"", True
        if not continues:
            yield _part(stream, state, [], continues)
        if stream.is_of_one_moment():
            return
        stream = stream.read_again()


def _part(
    stream: Stream, state: bytes, entries: list[RawEntry], continues: bool
) -> tuple[SavedInstance, int]:
    saved = SavedInstance(
        stack=stream.stack,
        address=stream.address,
        head=stream.head,
        state=state,
        entries=entries,
        continues=continues,
    )
    return saved, len(state) + sum(entry_size(fields) for _, fields in entries)


def _written_files(
    redis: Redis, partition: keys.Partition, runs: list[SavedRun]
) -> Iterator[list[tuple[str, str, bytes]]]:
    """Yield what the jobs of unfinished applies have written, which their stacks may yet need."""
    for run in runs:
        is_unfinished = run.is_open or run.progress["status"] == "cancelled"
        if is_unfinished and run.progress.get("phase") == "apply":
            key = partition.run_secrets(run.progress["id"])
            names = [name for name in field_names(redis, key) if name.startswith("written:")]
            for name, sealed in read_fields(redis, key, names):
                yield [(key, name, sealed)]


def _read_runs(redis: Redis, partition: keys.Partition) -> Iterator[SavedRun]:
    listed = {
        *redis.zrange(f"{partition.runs}open", 0, -1),
        *redis.zrange(f"{partition.runs}ended", 0, -1),
    }
    for page in pages(sorted(run.decode() for run in listed), _RUNS_PER_TRIP):
        pipeline = redis.pipeline(transaction=False)
        for run in page:
            pipeline.hgetall(partition.run(run)).lrange(partition.run(run, "errors"), 0, -1)
        for fields, errors in pages(pipeline.execute(), 2):
            if fields:
                progress = {name.decode(): value.decode() for name, value in fields.items()}
                yield SavedRun(progress=progress, errors=errors)


def _write_instance(pipeline: Any, saved: SavedInstance) -> None:
    stack, address, partition = saved.stack, saved.address, keys.partition_of(saved.stack)
    if not saved.continues:
        pipeline.delete(partition.events(stack, address)).hdel(partition.states(stack), address)
        pipeline.hset(partition.heads(stack), address, saved.head)
    for entry_id, fields in saved.entries:
        pipeline.xadd(partition.events(stack, address), fields, entry_id)
    if saved.state:
        pipeline.hset(partition.states(stack), address, saved.state)


def _write_run(pipeline: Any, saved: SavedRun, now: int) -> None:
    """Write a run without its plan, since the world has moved on since that was made."""
    progress = saved.progress | {"plan_id": "", "plan_run": "", "claimed": "0", "wakes": "0"}
    if saved.is_open:
        progress |= {"status": "cancelled", "ended": str(now)}
    run, partition = progress["id"], keys.partition_of(progress["stack"])
    pipeline.hset(partition.run(run), mapping=progress).delete(partition.run(run, "errors"))
    pipeline.zadd(f"{partition.runs}ended", {run: int(progress["ended"])})
    if saved.errors:
        pipeline.rpush(partition.run(run, "errors"), *saved.errors)
    if progress.get("once"):
        pipeline.hset(f"{partition.runs}idempotency", progress["once"], run)
