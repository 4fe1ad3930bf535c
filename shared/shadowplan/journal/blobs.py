"""Dropping the bundles, file contents and large values that no record names any more.

A blob stays while its name appears anywhere in a sealed record, or in a bundle that stays. Looking
for the name as text needs no knowledge of a record's type, so a new field cannot be overlooked. At
worst, a value that happens to hold a name keeps that blob for longer.

A blob is stored before the record that names it. So whoever stores or reuses one first notes the
time in BLOB_USES, and a blob is dropped only if that time is long enough ago. `release` cuts the
wait short for the blobs of a run that is being dropped.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from shadowplan.errors import RecordError
from shadowplan.journal import keys
from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.paging import field_names, field_sizes
from shadowplan.journal.sealed import (
    SealedRecord,
    all_streams,
    blob_records,
    run_records,
    stack_records,
    version_records,
)
from shadowplan.journal.store import Journal, pages

BUNDLE, CONTENT, VALUE = "bundle:", "file:", "value:"

_DROPPABLE = (BUNDLE, CONTENT, VALUE)
_NAME = re.compile(rb"(?:bundle|file|value):[0-9a-f]{32}")
_LONGEST_UPLOAD_MS = 600_000

_LUA = Path(__file__).with_name("lua")
_DROP = Script(_LUA / "drop_unused.lua", flags="allow-oom")
_RELEASE = Script(_LUA / "release_blobs.lua", flags="allow-oom")


class BlobNames:
    """Finds the blobs that records name, with the contents of each bundle among them."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._contents: dict[str, set[str]] = {}

    def in_record(self, sealed: bytes, place: str) -> set[str]:
        names = self._written_in(sealed, place)
        for bundle in [name for name in names if name.startswith(BUNDLE)]:
            names |= self.in_bundle(bundle)
        return names

    def in_records(self, records: Iterable[SealedRecord]) -> set[str]:
        """Return the names in all the records. One that is damaged names nothing."""
        names: set[str] = set()
        for record in records:
            with suppress(RecordError):
                names |= self.in_record(record.sealed, record.place)
        return names

    def in_bundle(self, name: str) -> set[str]:
        if name not in self._contents:
            self._contents[name] = set()
            for record in blob_records(self._journal, [name]):
                self._contents[name] = self._written_in(record.sealed, name)
        return self._contents[name]

    def _written_in(self, sealed: bytes, place: str) -> set[str]:
        plain = self._journal.keyring.plain(sealed, place)
        return {name.decode() for name in _NAME.findall(plain)}


def lasting_records(journal: Journal) -> Iterator[SealedRecord]:
    """Yield the records that do not expire, such as those of stacks."""
    yield from stack_records(journal)
    # A name with no colon is the digest of a schema or a provider setup, which names no blob.
    names = field_names(redis_of(journal), keys.BLOBS)
    yield from blob_records(
        journal, (name for name in names if ":" in name and not name.startswith(_DROPPABLE))
    )


def drop_unnamed(journal: Journal, used_before: int) -> int:
    """Drop the blobs that no record names and that were last used before this time.

    Returns the bytes that they took. Raises, and drops nothing, if some record needs another key
    or a stack's record is damaged, since that one may name any blob.
    """
    redis, finder = redis_of(journal), BlobNames(journal)
    stored = {name for name in field_names(redis, keys.BLOBS) if name.startswith(_DROPPABLE)}
    recent = {name.decode() for name in redis.zrangebyscore(keys.BLOB_USES, used_before, "+inf")}
    unnamed = stored - recent
    if unnamed:
        for names in _names_in_use(journal, finder):
            unnamed -= names
            if not unnamed:
                break
    bundles = {name for name in unnamed if name.startswith(BUNDLE)}
    freed = _drop(journal, bundles, used_before)
    unnamed -= bundles
    if any(name.startswith(CONTENT) for name in unnamed):
        # A bundle that nothing names yet may have been stored or reused a moment ago.
        for name in field_names(redis, keys.BLOBS):
            if name.startswith(BUNDLE):
                unnamed -= finder.in_bundle(name)
    # These were announced and never stored, as happens when Redis is full.
    announced = {name.decode() for name in redis.zrangebyscore(keys.BLOB_USES, 0, used_before)}
    never_stored = announced - set(field_names(redis, keys.BLOBS))
    return freed + _drop(journal, unnamed | never_stored, used_before)


def release(journal: Journal, names: Iterable[str], used_until: int) -> None:
    """Let these blobs go as soon as no record names them, unless they were used after this time."""
    for page in pages(names):
        _RELEASE(redis_of(journal), keys.BLOB_USES, {"names": page, "used_until": used_until})


def oldest_upload(journal: Journal, now: int) -> int:
    """Return when the oldest upload that may be under way began, or `now` if there is none."""
    redis = redis_of(journal)
    uses = redis.zrangebyscore(keys.BLOB_USES, now - _LONGEST_UPLOAD_MS, now, withscores=True)
    stored = set(redis.hkeys(keys.BLOBS))
    return min((int(time) for name, time in uses if name not in stored), default=now)


def blob_sizes(journal: Journal) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for page in pages(field_names(redis_of(journal), keys.BLOBS)):
        sizes.update(zip(page, field_sizes(redis_of(journal), keys.BLOBS, page), strict=True))
    return sizes


def _names_in_use(journal: Journal, finder: BlobNames) -> Iterator[set[str]]:
    """Yield the names in each record, starting with the records that name most blobs."""
    for record in lasting_records(journal):
        yield finder.in_record(record.sealed, record.place)
    for record in chain(version_records(journal), run_records(journal)):
        yield finder.in_records([record])
    for stream in all_streams(journal):
        for entry in stream.entries():
            with suppress(RecordError):
                yield finder.in_record(entry.sealed, entry.instance)
    # A run may have handed its files to its stack, and been dropped, since the walk began.
    for record in lasting_records(journal):
        yield finder.in_record(record.sealed, record.place)


def _drop(journal: Journal, names: set[str], used_before: int) -> int:
    freed = 0
    for page in pages(sorted(names)):
        arguments = {"blobs": keys.BLOBS, "names": page, "before": used_before}
        freed += int(_DROP(redis_of(journal), keys.BLOB_USES, arguments))
    return freed
