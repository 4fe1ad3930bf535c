"""What a stack was in the past: its versions, and its instances' states at a time.

A run that changes a stack leaves a version when it ends: a copy of the stack's record, with its
files, variables and outputs. The script that closes the run writes it. State at a time is the
version of that time, with each instance's events folded up to then.

Retention drops old events and versions. It notes the time of the newest event that it has dropped
from a stack, and state before that time is refused, since it could be partial.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.journal.paging import field_names
from shadowplan.journal.stacks import StackRecord, open_stack_record
from shadowplan.journal.store import Entry, Journal, pages
from shadowplan.journal.streams import Stream, read_streams
from shadowplan.records.events import RUNS, AnyEvent, InstanceState
from shadowplan.records.fold import fold

_NOTE = Script(Path(__file__).with_name("lua") / "note.lua", flags="allow-oom")


class KeptVersion(NamedTuple):
    """The end of a run that changed a stack. Versions sort from the oldest to the newest."""

    milliseconds: int
    serial: int  # The journal's count of changes to the stack's objects, then.
    run: str

    @property
    def field(self) -> str:
        return f"{self.milliseconds} {self.serial} {self.run}"


class PastStack(NamedTuple):
    record: StackRecord
    serial: int
    states: dict[str, InstanceState]


class Transition(NamedTuple):
    """An event, with the instance's state on both sides. Those are None if they are not known."""

    entry: Entry
    event: AnyEvent
    before: InstanceState | None
    after: InstanceState | None


class TooEarly(Exception):
    """The journal cannot give the whole state of that time. It can from `earliest` on, if set."""

    def __init__(self, earliest: int | None) -> None:
        self.earliest = earliest


def versions_of(journal: Journal, stack: str) -> list[KeptVersion]:
    """Return the stack's versions, the oldest first."""
    versions = []
    for field in field_names(redis_of(journal), partition_of(stack).versions(stack)):
        milliseconds, serial, run = field.split(" ")
        versions.append(KeptVersion(int(milliseconds), int(serial), run))
    return sorted(versions)


def version_at(versions: list[KeptVersion], milliseconds: int) -> KeptVersion | None:
    """Return the version that was the newest at that time."""
    return max((found for found in versions if found.milliseconds <= milliseconds), default=None)


def record_of(journal: Journal, stack: str, version: KeptVersion) -> StackRecord | None:
    """Return the stack's record as of a version, or None if retention has just dropped it."""
    sealed = redis_of(journal).hget(partition_of(stack).versions(stack), version.field)
    return open_stack_record(journal, stack, sealed)


def deleted_at(journal: Journal, stacks: list[str]) -> list[int]:
    """Return when a stack of each name was last deleted, or 0 if none was."""
    pipeline = redis_of(journal).pipeline(transaction=False)
    for stack in stacks:
        pipeline.hget(partition_of(stack).deleted, stack)
    return [int(milliseconds or 0) for milliseconds in pipeline.execute()]


def stack_at(journal: Journal, stack: str, milliseconds: int) -> PastStack:
    """Return the stack as it was at a time, or raise `TooEarly`."""
    version = version_at(versions_of(journal, stack), milliseconds)
    record = version and record_of(journal, stack, version)
    addresses = [address for address in journal.addresses(stack) if address != RUNS]
    states, changes_since_version, earliest = {}, 0, 0
    for stream in read_streams(journal, stack, addresses):
        past = _instance_at(journal, stream, milliseconds)
        earliest = max(earliest, past.earliest)
        if not past.state.is_empty:
            states[stream.address] = past.state
        if version:
            changes_since_version += sum(time > version.milliseconds for time in past.changes)
    # These are read last, since retention may have dropped something meanwhile.
    horizon = redis_of(journal).hget(partition_of(stack).horizons, stack)
    versions = versions_of(journal, stack)
    if not versions:
        raise TooEarly(None)
    earliest = max(earliest, int(horizon or 0), versions[0].milliseconds)
    if version is None or record is None or milliseconds < earliest:
        raise TooEarly(earliest)
    return PastStack(record, version.serial + changes_since_version, states)


def transitions(journal: Journal, stream: Stream) -> Iterator[Transition]:
    """Yield each of an instance's events, the oldest first, with what it did to state."""
    start = stream.start_of_history(journal.keyring)
    state = start.state
    for entry in stream.entries():
        event = entry.open(journal.keyring)
        if entry.number <= start.number:
            yield Transition(entry, event, None, None)
            continue
        before = state
        if entry.kind != "snapshot":
            state = fold(state, event, entry.number)
        yield Transition(entry, event, before, state)


def drop_versions(journal: Journal, stack: str, superseded_before: int) -> None:
    """Drop the versions that a newer one had taken the place of before this time."""
    old = [found for found in versions_of(journal, stack) if found.milliseconds < superseded_before]
    for page in pages(version.field for version in old[:-1]):
        redis_of(journal).hdel(partition_of(stack).versions(stack), *page)


def drop_files_of_version(journal: Journal, stack: str, run: str) -> None:
    """Have a run's version forget its files and variables. It still gives the state of its time."""
    for version in versions_of(journal, stack):
        if version.run == run and (record := record_of(journal, stack, version)):
            sealed = journal.keyring.seal(replace(record, sources=b"", written=""), stack)
            key = partition_of(stack).versions(stack)
            _NOTE(redis_of(journal), key, {"field": version.field, "value": sealed})


class _PastInstance(NamedTuple):
    state: InstanceState
    changes: list[int]  # The times at which its objects changed, up to then.
    earliest: int  # Its state is not known for any time before this.


def _instance_at(journal: Journal, stream: Stream, milliseconds: int) -> _PastInstance:
    while True:
        start = stream.start_of_history(journal.keyring)
        state, changes = start.state, []
        for entry in stream.entries():
            if entry.number <= start.number or not entry.is_change:
                continue
            if entry.milliseconds > milliseconds:
                break
            before, state = state, fold(state, entry.open(journal.keyring), entry.number)
            if state.objects != before.objects:
                changes.append(entry.milliseconds)
        if stream.is_of_one_moment():
            return _PastInstance(state, changes, start.earliest)
        stream = stream.read_again()
