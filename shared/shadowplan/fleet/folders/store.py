"""What Redis keeps about folders: the files that a run's jobs wrote, and whose turn it is.

    run's secrets   written:PHASE:NUMBER:WRITER   the changes of one job, as a sealed bundle
    run's hash      wrote:WRITER                  the last of those from one worker
    sp:fleet:turns  hash                          digest of a shared path -> the run that has it

A job's changes are written by the script that ends the job. When a phase ends they are folded into
one bundle, and emptied.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from shadowplan.config.bundle import Bundle
from shadowplan.config.written_files import FileChange, FileChanges, as_bundle, changes_in
from shadowplan.fleet.queue.model import partition_in
from shadowplan.fleet.queue.store import Runs, Write, progress_write
from shadowplan.journal import keys
from shadowplan.journal.connection import Script, redis_of

_MARK = "wrote:"
_TURNS = f"{keys.FLEET}turns"
_SWAP_TURNS = Script(Path(__file__).with_name("swap_turns.lua"), flags="allow-oom")


class JobChanges:
    """The changes of the jobs of one phase of one run. Their fields sort in the order written."""

    def __init__(self, runs: Runs, run: str, phase: str) -> None:
        self._runs = runs
        self._redis = redis_of(runs.journal)
        self._run = run
        self._prefix = f"written:{phase}:"
        self._key = partition_in(run).run_secrets(run)

    def field(self, number: int, writer: str) -> str:
        return f"{self._prefix}{number:09d}:{writer}"

    def number_of(self, field: str) -> int:
        return int(field.removeprefix(self._prefix).partition(":")[0])

    def marks_of_others(self, writer: str) -> frozenset[bytes]:
        """Return something that changes whenever another worker stores a change."""
        progress = self._redis.hgetall(partition_in(self._run).run(self._run))
        marks = {name.decode(): mark for name, mark in progress.items()}
        marks.pop(_MARK + writer, None)
        return frozenset(mark for name, mark in marks.items() if name.startswith(_MARK))

    def fields(self) -> list[str]:
        names = (name.decode() for name in self._redis.hkeys(self._key))
        return sorted(name for name in names if name.startswith(self._prefix))

    def read(self, field: str) -> FileChanges:
        sealed = self._redis.hget(self._key, field)
        if sealed is None:
            return {}
        return changes_in(self._runs.journal.keyring.open(sealed, self._run, Bundle))

    def read_all(self) -> FileChanges:
        changes: FileChanges = {}
        for field in self.fields():
            changes |= self.read(field)
        return changes

    def writes(self, field: str, writer: str, changes: Mapping[str, FileChange]) -> list[Write]:
        stored = self._runs.secret_write(self._run, field, as_bundle(changes))
        return [stored, progress_write(self._run, _MARK + writer, field)]

    def emptying(self, fields: Iterable[str]) -> list[Write]:
        return [self._runs.secret_write(self._run, field, as_bundle({})) for field in fields]


def take_turn(runs: Runs, run: str, paths: Sequence[str]) -> bool:
    """Give the run all of the shared paths, or none if an open run has any. Return whether it did.

    Nothing gives a turn back: it lasts until its run has ended, however that happens.
    """
    journal = runs.journal
    fields = [journal.keyring.digest(path.encode()) for path in paths]
    holders = [(holder or b"").decode() for holder in redis_of(journal).hmget(_TURNS, fields)]
    others = sorted(set(holders) - {"", run})
    if any(progress and progress.is_open for progress in runs.progresses(others)):
        return False
    arguments = {"run": run, "fields": fields, "holders": holders}
    return bool(_SWAP_TURNS(redis_of(journal), _TURNS, arguments))


def forget_turn(runs: Runs, run: str, paths: Sequence[str]) -> None:
    """Remove the notes of a run that has ended, so that they do not pile up."""
    fields = [runs.journal.keyring.digest(path.encode()) for path in paths]
    arguments = {"run": "", "fields": fields, "holders": [run] * len(fields)}
    _SWAP_TURNS(redis_of(runs.journal), _TURNS, arguments)
