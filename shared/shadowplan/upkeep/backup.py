"""Writing a journal to a file, beside live workers.

Each instance is read at one moment. Those that change while their stack is being read are read
again, so the stack as a whole is of one moment too, unless it never pauses.
"""

from collections.abc import Iterator
from pathlib import Path

from shadowplan.journal import keys
from shadowplan.journal.server import now_milliseconds
from shadowplan.journal.store import Journal, pages
from shadowplan.upkeep.backup_file import Frame, SavedInstance, SavedRun, write_frames
from shadowplan.upkeep.streams import read_streams

_FRAME_BYTES = 1 << 20
_ROUNDS = 4
_PAGE = 100


def back_up(journal: Journal, path: Path) -> int:
    """Returns the number of instances that have state."""
    journal.keyring.require_main()
    present: set[tuple[str, str]] = set()

    def counted() -> Iterator[Frame]:
        for frame in _frames(journal):
            for one in frame.instances:
                (present.add if one.state else present.discard)((one.stack, one.address))
            yield frame

    write_frames(path, journal.keyring, counted())
    return len(present)


def _frames(journal: Journal) -> Iterator[Frame]:
    redis, began = journal.redis, now_milliseconds(journal.redis)
    key_ids = redis.smembers(keys.KEY_IDS)
    # Runs come first: one that is saved as ended has then left all its events behind.
    for partition in keys.ALL_PARTITIONS:
        yield from _runs(journal, partition)
    for partition in keys.ALL_PARTITIONS:
        for stack in sorted(
            {*redis.hkeys(partition.serials), *redis.hkeys(partition.stack_records)}
        ):
            yield from _stack(journal, stack.decode())
    # Blobs come last, so that every one that an event cites is there.
    for page in pages(redis.hscan_iter(keys.BLOBS, count=_PAGE), _PAGE):
        yield Frame(blobs={digest.decode(): sealed for digest, sealed in page})
    key_ids |= redis.smembers(keys.KEY_IDS)
    yield Frame(key_ids=sorted(one.decode() for one in key_ids), milliseconds=began, last=True)


def _stack(journal: Journal, stack: str) -> Iterator[Frame]:
    redis, partition = journal.redis, keys.partition_of(stack)
    saved: dict[str, int] = {}
    changed = {address.decode() for address in redis.hkeys(partition.states(stack))}
    for _ in range(_ROUNDS):
        record = redis.hget(partition.stack_records, stack)
        heads = redis.hscan_iter(partition.heads(stack), count=1000)
        changed |= {one.decode() for one, head in heads if saved.get(one.decode()) != int(head)}
        if not changed:
            break
        instances, size = [], 0
        for one in read_streams(redis, stack, sorted(changed)):
            saved[one.address] = one.head
            instances.append(
                SavedInstance(
                    stack=stack,
                    address=one.address,
                    head=one.head,
                    state=one.state,
                    entries=one.raw,
                )
            )
            size += len(one.state) + sum(len(fields.get(b"d", b"")) for _, fields in one.raw)
            if size >= _FRAME_BYTES:
                yield Frame(instances=instances)
                instances, size = [], 0
        yield Frame(instances=instances)
        changed = set()
    records = {stack: record} if record else {}
    for page in pages(redis.hscan_iter(partition.drift(stack), count=1000)):
        yield Frame(drift={stack: dict(page)})
    failing = redis.hget(partition.failing, stack)
    yield Frame(
        serials={stack: journal.serial(stack)},
        stack_records=records,
        runs_of={stack: redis.lrange(partition.runs_of(stack), 0, -1)},
        failing={stack: failing} if failing else {},
    )


def _runs(journal: Journal, partition: keys.Partition) -> Iterator[Frame]:
    redis = journal.redis
    listed = [redis.zrange(partition.runs + which, 0, -1) for which in ("open", "ended")]
    for page in pages(sorted({run.decode() for runs in listed for run in runs}), _PAGE):
        pipeline = redis.pipeline(transaction=False)
        for run in page:
            pipeline.hgetall(partition.run(run)).lrange(partition.run(run, "errors"), 0, -1)
        replies = pipeline.execute()
        yield Frame(
            runs=[
                SavedRun(progress={k.decode(): v.decode() for k, v in raw.items()}, errors=errors)
                for raw, errors in zip(replies[::2], replies[1::2], strict=True)
                if raw
            ]
        )
