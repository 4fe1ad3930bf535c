"""Journals in a file, to be replayed with no Redis.

The file is a header line and a series of msgpack arrays, of which the last says that it is whole:

    ["job", INSTANCE, NUMBER, SEALED]    ["state", INSTANCE, 0, SEALED]
    ["blob", DIGEST, 0, SEALED]          ["end", "", COUNT, b""]

Every record is sealed. They hold the stacks' real secrets, with their files and variables. One that
could not be opened keeps its place, so that a replay counts it as not covered.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgpack
import msgspec

from shadowplan.config.bundle import Bundle
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.journal.keys import files_blob, split_instance_id
from shadowplan.journal.store import Entry
from shadowplan.journal.whole_files import written_whole
from shadowplan.records.events import RUNS, JobEvent, ProviderSetup
from shadowplan.records.keyring import Keyring
from shadowplan.replay.filters import Filters
from shadowplan.replay.records import (
    LEFT_OUT,
    Records,
    all_jobs,
    all_states,
    open_state,
    stack_files,
)
from shadowplan.values.schema import Schema

_FORMAT = 3
_READABLE = (b"1", b"3")  # Format 2 changed only the records, and kept the header of 1.
_MAGIC = b"shadowplan export "
_HEADER = b"%s%d\n" % (_MAGIC, _FORMAT)

T = TypeVar("T")
_Item = tuple[str, str, int, bytes]


def export(records: Records, filters: Filters, path: Path, keyring: Keyring) -> Counter[str]:
    """Write an export sealed with `keyring`, and count what was written and what was left out."""
    counts: Counter[str] = Counter()
    with written_whole(path, "export", _FORMAT) as file:
        for item in _items(records, filters, keyring):
            file.write(msgpack.packb(item))
            counts["left out" if item[3] == LEFT_OUT else item[0]] += 1
        file.write(msgpack.packb(("end", "", counts.total(), b"")))
        if not counts["job"] and not counts["state"]:
            raise InputError(
                "Nothing is recorded that this key opens and the filters allow, so no file was "
                "written. Apply a stack first, or check the filters and SHADOWPLAN_KEY."
            )
    return counts


def _items(records: Records, filters: Filters, keyring: Keyring) -> Iterator[_Item]:
    blobs: dict[str, object] = {}

    def cite(schema: str, provider_setup: str) -> None:
        if schema:
            blobs[schema] = records.schema(schema)
        if provider_setup:
            setup = blobs[provider_setup] = records.provider_setup(provider_setup)
            blobs[setup.schema] = records.schema(setup.schema)

    for entry in all_jobs(records, filters):
        if split_instance_id(entry.instance)[1] == RUNS:
            continue
        try:
            event = entry.open(records.keyring)
            if isinstance(event, JobEvent):
                cite(event.schema, event.provider_setup)
            yield "job", entry.instance, entry.number, keyring.seal(event, entry.instance)
        except (RecordError, WrongKeyError):
            yield "job", entry.instance, entry.number, LEFT_OUT
    for instance, sealed in all_states(records, filters):
        try:
            state = open_state(records, instance, sealed)
            if state.applied:
                cite(state.applied.schema, state.applied.provider_setup)
            yield "state", instance, 0, keyring.seal(state, instance)
        except (RecordError, WrongKeyError):
            yield "state", instance, 0, LEFT_OUT
    for digest, blob in blobs.items():
        yield "blob", digest, 0, keyring.seal(blob, digest)
    yield from _files(records, filters, keyring)


def _files(records: Records, filters: Filters, keyring: Keyring) -> Iterator[_Item]:
    """Yield each stack's files and variables. Only one bundle is in memory at a time."""
    written: set[str] = set()
    for stack in filter(filters.has_stack, records.stacks()):
        with suppress(RecordError, WrongKeyError):
            files = stack_files(records, stack)
            if not (files and files.sources):
                continue
            bundle = files.sources.bundle
            if bundle and bundle not in written:
                yield "blob", bundle, 0, keyring.seal(records.bundle(bundle), bundle)
                written.add(bundle)
            yield "blob", files_blob(stack), 0, keyring.seal(files, files_blob(stack))


class ExportedRecords:
    def __init__(self, path: Path, keyring: Keyring) -> None:
        self.keyring = keyring
        self._path = path
        self._jobs: dict[str, dict[tuple[str, int], Entry]] = {}
        self._states: dict[str, dict[str, bytes]] = {}
        self._blobs: dict[str, bytes] = {}
        self._opened: dict[str, Any] = {}
        with path.open("rb") as file:
            for kind, name, number, sealed in self._read(file):
                stack, address = split_instance_id(name)
                if kind == "job":
                    entry = Entry(name, number, 0, kind, sealed)
                    self._jobs.setdefault(stack, {})[name, number] = entry
                elif kind == "state":
                    self._states.setdefault(stack, {})[address] = sealed
                else:
                    self._blobs[name] = sealed
        self._check_key()

    def stacks(self) -> list[str]:
        return sorted(self._jobs.keys() | self._states.keys())

    def jobs(self, stack: str, wanted: Callable[[str], bool]) -> Iterator[Entry]:
        return (entry for entry in self._jobs.get(stack, {}).values() if wanted(entry.instance))

    def entries(self, wanted: Sequence[tuple[str, int]]) -> list[Entry | None]:
        return [self._jobs.get(split_instance_id(place[0])[0], {}).get(place) for place in wanted]

    def entries_after(self, stack: str, seen: Mapping[str, int]) -> Iterator[Entry]:
        for entry in self._jobs.get(stack, {}).values():
            if entry.number > seen.get(entry.instance, 0):
                yield entry

    def sealed_states(self, stack: str) -> Iterator[tuple[str, bytes]]:
        return iter(self._states.get(stack, {}).items())

    def states_in_pages(self, stack: str) -> Iterator[tuple[str, bytes]]:
        return self.sealed_states(stack)

    def schema(self, digest: str) -> Schema:
        return self._blob(digest, Schema)

    def provider_setup(self, digest: str) -> ProviderSetup:
        return self._blob(digest, ProviderSetup)

    def bundle(self, name: str) -> Bundle:
        return self._blob(name, Bundle)

    def graph(self) -> None:
        return None

    def sealed_files(self, stack: str) -> bytes | None:
        return self._blobs.get(files_blob(stack))

    def _blob(self, digest: str, type_: type[T]) -> T:
        if digest not in self._opened:
            if digest not in self._blobs:
                raise RecordError(f"{self._path} lacks {digest}, which a record cites.")
            self._opened[digest] = self.keyring.open(self._blobs[digest], digest, type_)
        blob: T = self._opened[digest]
        return blob

    def _read(self, file: BinaryIO) -> Iterator[_Item]:
        header = file.readline(len(_HEADER) + 8)
        if header.startswith(_MAGIC) and header[len(_MAGIC) :].strip() not in _READABLE:
            raise InputError(f"{self._path} has a newer format. Upgrade shadowplan here.")
        if not header.startswith(_MAGIC):
            raise InputError(f"{self._path} is not an export. Make one with `shadowplan export`.")
        try:
            for count, raw in enumerate(msgpack.Unpacker(file, max_buffer_size=1 << 30)):
                item = msgspec.convert(raw, _Item)
                if item[0] == "end" and item[2] == count:
                    return
                yield item
        except (ValueError, TypeError, msgpack.UnpackException, msgspec.ValidationError):
            pass
        raise InputError(
            f"{self._path} is damaged or cut short. Export it again, and copy it as a binary file."
        )

    def _check_key(self) -> None:
        """Refuse a wrong key, which would otherwise look like a file whose jobs are all skipped."""
        for digest, sealed in list(self._blobs.items())[:1]:
            try:
                self.keyring.open(sealed, digest, Any)
            except WrongKeyError:
                raise WrongKeyError(
                    f"SHADOWPLAN_KEY does not open {self._path}. Set it to the key of the journal "
                    "that was exported, or to the one that `export --own-key` printed."
                ) from None
