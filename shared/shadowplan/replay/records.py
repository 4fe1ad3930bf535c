"""What a replay reads. A journal in Redis provides it, and so does an exported file."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

from shadowplan.config.bundle import Bundle
from shadowplan.errors import RecordError
from shadowplan.journal.bundles import get_bundle
from shadowplan.journal.keys import files_blob, instance_id
from shadowplan.journal.links import Graph
from shadowplan.journal.stack_files import StackFiles, sealed_files
from shadowplan.journal.stack_secrets import StackRecords
from shadowplan.journal.store import Entry, Journal
from shadowplan.journal.streams import read_sealed_states, read_streams
from shadowplan.records.events import AnyEvent, InstanceState, ProviderSetup
from shadowplan.replay.filters import Filters

LEFT_OUT = b"left out"  # In an export, in place of a record that could not be opened.


class Records(StackRecords, Protocol):
    def stacks(self) -> list[str]: ...

    def jobs(self, stack: str, wanted: Callable[[str], bool]) -> Iterator[Entry]: ...

    def entries(self, wanted: Sequence[tuple[str, int]]) -> list[Entry | None]: ...

    def states_in_pages(self, stack: str) -> Iterator[tuple[str, bytes]]:
        """Yield what `sealed_states` does, with more round trips but little memory."""

    def provider_setup(self, digest: str) -> ProviderSetup: ...

    def bundle(self, name: str) -> Bundle: ...

    def graph(self) -> Graph | None:
        """Return which stack reads which, as it is now. An export does not hold that."""


class JournalRecords:
    def __init__(self, journal: Journal) -> None:
        self.keyring = journal.keyring
        self.stacks = journal.stacks
        self.entries = journal.entries
        self.sealed_states = journal.sealed_states
        self.states_in_pages = partial(read_sealed_states, journal)
        self.entries_after = journal.entries_after
        self.schema = journal.schema
        self.provider_setup = journal.provider_setup
        self.bundle = partial(get_bundle, journal)
        self.sealed_files = partial(sealed_files, journal)
        self.graph = partial(Graph, journal)
        self._journal = journal

    def jobs(self, stack: str, wanted: Callable[[str], bool]) -> Iterator[Entry]:
        addresses = [
            address
            for address in sorted(self._journal.addresses(stack))
            if wanted(instance_id(stack, address))
        ]
        for stream in read_streams(self._journal, stack, addresses):
            yield from filter(is_job, stream.entries())


def is_job(entry: Entry) -> bool:
    return entry.kind in ("job", "look")


def all_jobs(records: Records, filters: Filters) -> Iterator[Entry]:
    for stack in filter(filters.has_stack, records.stacks()):
        yield from records.jobs(stack, filters.has)


def all_states(records: Records, filters: Filters) -> Iterator[tuple[str, bytes]]:
    """Instance ids and sealed states."""
    for stack in filter(filters.has_stack, records.stacks()):
        for address, sealed in records.states_in_pages(stack):
            if filters.has(instance := instance_id(stack, address)):
                yield instance, sealed


def open_job(records: Records, entry: Entry) -> AnyEvent:
    _require(entry.sealed)
    return entry.open(records.keyring)


def open_state(records: Records, instance: str, sealed: bytes) -> InstanceState:
    _require(sealed)
    return records.keyring.open(sealed, instance, InstanceState)


def stack_files(records: Records, stack: str) -> StackFiles | None:
    sealed = records.sealed_files(stack)
    return records.keyring.open(sealed, files_blob(stack), StackFiles) if sealed else None


def _require(sealed: bytes) -> None:
    if sealed == LEFT_OUT:
        raise RecordError("The export was made with a key that does not open it.")
