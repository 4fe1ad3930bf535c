"""Sealing everything again, in today's format and with the first key, beside live workers.

Each record is replaced only if it is still the one that was read. Passes are repeated until one
finds nothing to do, and only then are the other keys struck off the journal's list.
"""

from collections.abc import Iterator
from functools import partial

from shadowplan.access import Access
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.journal.sealed import all_streams, records_outside_streams, replace_records
from shadowplan.journal.streams import Stream
from shadowplan.records.keyring import opens_with_shadow_key
from shadowplan.replay.findings.store import open_findings

_MAX_PASSES = 10


class Rekeying:
    """One run of `rekey`. With a shadow's Redis user, only the findings are sealed again."""

    def __init__(self, access: Access) -> None:
        self.sealed = 0
        self.problems: dict[str, None] = {}  # Why records were left as they were, in order.
        self._access = access
        self._journal = access.journal
        self._keyring = access.journal.keyring
        self._findings_only = access.journal.is_shadow_user

    def run(self) -> None:
        if self._findings_only:
            self._repeat_passes()
            return
        self._check_workers()
        self._repeat_passes()
        if not self.problems:
            self._check_workers()
            self._journal.forget_other_keys()

    def _repeat_passes(self) -> None:
        for _ in range(_MAX_PASSES):
            before = self.sealed
            self._pass()
            if self.sealed == before:
                return
        raise InputError(
            "Something still writes with another key, or runs an earlier release. Upgrade every "
            "worker, client and scheduler, give each the keys in this order, and run "
            "`shadowplan rekey` again."
        )

    def _check_workers(self) -> None:
        for worker in live_workers(self._journal):
            name = f"The worker on {worker.host}, pid {worker.pid},"
            if worker.key not in ("", self._keyring.ids[0]):
                raise InputError(
                    f"{name} still seals with key {worker.key}. Restart it with the new key first "
                    "in SHADOWPLAN_KEY, and run `shadowplan rekey` again."
                )
            if worker.spooled:
                raise InputError(f"{name} has answers in its spool. Let it deliver them first.")

    def _pass(self) -> None:
        with open_findings(self._access) as findings:
            findings.reseal(self._resealed)
        if self._findings_only:
            return
        for stream in all_streams(self._journal):
            self._reseal_instance(stream)
        replace_records(self._journal, records_outside_streams(self._journal), self._resealed)

    def _reseal_instance(self, stream: Stream) -> None:
        while not all(map(self._is_current, _records_of(stream))):
            counted = self.sealed
            if stream.rewrite(partial(self._resealed_or_same, place=stream.instance)):
                return
            self.sealed = counted
            stream = stream.read_again()

    def _is_current(self, sealed: bytes) -> bool:
        return not sealed or self._keyring.is_current(sealed)

    def _resealed_or_same(self, sealed: bytes, place: str) -> bytes:
        return self._resealed(sealed, place) or sealed

    def _resealed(self, sealed: bytes, place: str) -> bytes | None:
        """Return the record sealed anew, or None if it needs nothing or cannot be opened."""
        if self._is_current(sealed):
            return None
        try:
            resealed = self._keyring.reseal(sealed, place)
        except (RecordError, WrongKeyError) as error:
            self.problems[str(error)] = None
            return None
        self.sealed += 1
        return resealed


def has_shadow_key_records(access: Access) -> bool:
    """Whether a shadow key of an earlier release opens any record that `rekey` would seal anew."""
    journal = access.journal
    with open_findings(access) as findings:
        if any(opens_with_shadow_key(record.sealed) for record in findings.sealed_examples()):
            return True
    if journal.is_shadow_user:
        return False
    if any(opens_with_shadow_key(record.sealed) for record in records_outside_streams(journal)):
        return True
    streams = all_streams(journal)
    return any(any(map(opens_with_shadow_key, _records_of(stream))) for stream in streams)


def _records_of(stream: Stream) -> Iterator[bytes]:
    yield stream.state
    for entry in stream.entries():
        yield entry.sealed
