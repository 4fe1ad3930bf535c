"""Every sealed record in a journal, wherever it is kept: walking over them, and replacing them.

Rotating a key, checking for old seals and finding the blobs in use all go by this one list.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from shadowplan.journal import keys
from shadowplan.journal.connection import Redis, RedisHolder, Script, redis_of
from shadowplan.journal.paging import pages_by_size, read_fields, read_hashes, read_lists
from shadowplan.journal.store import Journal, pages
from shadowplan.journal.streams import Stream, read_streams

_RESEAL = Script(Path(__file__).with_name("lua") / "reseal.lua")
_THROUGH_NONCE = 18  # So many bytes tell one sealing of a record from any other.
_RUNS_PER_TRIP = 100
_PLACE_IN_KEY = re.compile(r"sp:secret:(?:\{\d+\}:versions|rollout):(.+)")

Change = Callable[[bytes, str], bytes | None]  # From a sealed record and its place to a new one.


class SealedRecord(NamedTuple):
    """A value in a hash, or in a list if `field` is a number. It opens only with its `place`."""

    key: str
    field: str | int
    place: str
    sealed: bytes


def hash_records(redis: Redis, hashes: Iterable[str]) -> Iterator[SealedRecord]:
    """Yield the values of hashes in which each field is its value's place."""
    for key, field, sealed in read_hashes(redis, hashes):
        yield SealedRecord(key, field, field, sealed)


def blob_records(journal: Journal, names: Iterable[str]) -> Iterator[SealedRecord]:
    for name, sealed in read_fields(redis_of(journal), keys.BLOBS, names):
        yield SealedRecord(keys.BLOBS, name, name, sealed)


def stack_records(journal: Journal) -> Iterator[SealedRecord]:
    """Yield each stack's record, and whatever else is kept in a hash for good, but for blobs."""
    hashes = [partition.stack_records for partition in keys.ALL_PARTITIONS]
    return hash_records(redis_of(journal), [*hashes, *keys.SEALED_HASHES])


def version_records(journal: Journal) -> Iterator[SealedRecord]:
    """Yield the copies of stacks' records that runs have left, and roll-outs' instructions."""
    redis, places = redis_of(journal), {}
    for key in redis.scan_iter("sp:secret:*", count=5000, _type="hash"):
        if found := _PLACE_IN_KEY.fullmatch(key.decode()):
            places[key.decode()] = found[1]
    for key, field, sealed in read_hashes(redis, places):
        if field != "cancel":  # A roll-out's flag, which is not sealed.
            yield SealedRecord(key, field, places[key], sealed)


def run_records(journal: Journal, runs: Iterable[str] | None = None) -> Iterator[SealedRecord]:
    """Yield the requests, plans, results and reports of these runs, or of all."""
    redis = redis_of(journal)
    for page in pages(_all_runs(redis) if runs is None else runs, _RUNS_PER_TRIP):
        hashes, lists = {}, {}
        for run in page:
            partition = keys.partition_of_id(run)
            hashes[partition.run_secrets(run)] = hashes[partition.run(run, "results")] = run
            lists[partition.run(run, "log")] = lists[partition.run(run, "errors")] = run
        for key, field, sealed in read_hashes(redis, hashes):
            yield SealedRecord(key, field, hashes[key], sealed)
        for key, index, sealed in read_lists(redis, list(lists)):
            yield SealedRecord(key, index, lists[key], sealed)


def all_streams(journal: Journal) -> Iterator[Stream]:
    for stack in journal.stacks():
        yield from read_streams(journal, stack, journal.addresses(stack))


def records_outside_streams(journal: Journal) -> Iterator[SealedRecord]:
    yield from hash_records(redis_of(journal), [keys.BLOBS])
    yield from stack_records(journal)
    yield from version_records(journal)
    yield from run_records(journal)


def replace_records(holder: RedisHolder, records: Iterable[SealedRecord], change: Change) -> None:
    """Replace each record by what `change` makes of it and its place, unless that is None.

    A record that has been written again since it was read is left alone.
    """
    for key, group in groupby(records, lambda record: record.key):
        for page in pages_by_size((record, len(record.sealed)) for record in group):
            _replace_page(redis_of(holder), key, page, change)


def _replace_page(redis: Redis, key: str, records: list[SealedRecord], change: Change) -> None:
    changes = []
    for record in records:
        if new := change(record.sealed, record.place):
            changes.append((record.field, record.sealed[:_THROUGH_NONCE], new))
    if changes:
        _RESEAL(redis, key, {"changes": changes})


def _all_runs(redis: Redis) -> Iterator[str]:
    for partition in keys.ALL_PARTITIONS:
        # Open runs come first, so that one which ends meanwhile is found among the ended.
        for which in ("open", "ended"):
            for run in redis.zrange(partition.runs + which, 0, -1):
                yield run.decode()
