"""One process's hold on the journal and the broker. The client and the CLI are both built on it."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from shadowplan.access import Access, open_journal
from shadowplan.addresses import parse_address
from shadowplan.client.stack_folders import StackFolders
from shadowplan.client.waiting import AWAY, Vigil
from shadowplan.config.gather import Gathered, Source, gather
from shadowplan.config.inputs import Given, Sources
from shadowplan.errors import InfrastructureError, InputError
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Progress, Request
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.queue.workers import WorkerInfo, live_workers, why_unserved
from shadowplan.fleet.stacks import require_stack
from shadowplan.formats.state_file import StateFile, StateInstance
from shadowplan.journal.bundles import put_bundle
from shadowplan.journal.connection import reaching
from shadowplan.journal.stacks import StackRecord, check_stack_name, read_stack_record
from shadowplan.settings import EMBEDDED_FOLDER, Settings

_WORKERS_FRESH_SECONDS = 1


class Session:
    def __init__(self, settings: Settings, *, worker: bool = False) -> None:
        self.settings = settings
        self._worker = worker
        self._lock = threading.RLock()
        self._exits = ExitStack()
        self._opened: tuple[Access, Runs, Claims] | None = None
        self._named: StackFolders | None = None  # Set once the embedded default is open.
        self._folders: dict[str, bytes] = {}  # By stack, from its naming until its submission.
        self._workers: tuple[float, list[WorkerInfo]] = 0.0, []  # And when they were listed.

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._opened = self._named = None
            self._exits.close()

    @property
    def access(self) -> Access:
        return self._open()[0]

    @contextmanager
    def reading(self) -> Iterator[Runs]:
        access, runs, _ = self._open()
        with reaching(access.settings.journal_url):
            yield runs

    def stack_name(self, given: str | None, path: str | os.PathLike[str] | None = None) -> str:
        if given is not None:
            check_stack_name(given)
        if self.settings.embedded:
            return self._embedded_name(given, Path(os.path.abspath(path or ".")))
        if given is None:
            raise InputError(
                "On a shared journal a stack must be named, so that two folders of one name "
                "cannot destroy each other. Add --stack NAME, or stack= in Python."
            )
        return given

    def gather(
        self,
        source: Source,
        given: Sequence[Given] = (),
        *,
        named_by_root: bool = False,
    ) -> Gathered:
        """A malformed stack is refused here. Nothing is stored."""
        return gather(
            source,
            given,
            environ=os.environ,
            reach=self.settings.reach(named_by_root=named_by_root),
        )

    def store(self, gathered: Gathered) -> Sources:
        with self.reading() as runs:
            name = put_bundle(runs.journal, gathered.bundle)
        return replace(gathered.sources, bundle=name, local=self.settings.embedded)

    def fleet(self) -> str:
        embedded = self.access.embedded
        with self._lock:
            return embedded.fleet() if embedded else ""

    def submit(
        self, request: Request, *, idempotency_key: str | None = None, parallelism: int = 0
    ) -> str:
        try:
            msgspec.msgpack.decode(msgspec.msgpack.encode(request), type=Request)
        except (TypeError, msgspec.ValidationError) as error:
            problem = str(error).replace("$.", "").replace("import_id", "id")
            raise InputError(f"An argument has the wrong type: {problem}.") from None
        fleet, claims = self.fleet(), self._open()[2]
        with self.reading() as runs:
            if self._named:
                request = self._with_folder(request, runs, self._named)
            return claims.submit(
                request, fleet=fleet, idempotency_key=idempotency_key, parallelism=parallelism
            )

    def cancel(self, run: str) -> None:
        with self.reading() as runs:
            runs.progress(run)
            self._open()[2].cancel(run)

    def follow(self, run: str, tick: float = 1.0) -> Iterator[Progress]:
        """The run's progress at each change of phase, at least every tick, and last at its end."""
        vigil = Vigil(self)
        with self.reading() as runs:
            while vigil.seen is None or vigil.seen.is_open:
                try:
                    if vigil.seen:
                        runs.await_change(vigil.seen, tick)
                    seen = vigil.saw(runs.progress(run))
                except AWAY:
                    if not vigil.outlasts_outage():
                        raise
                    time.sleep(0.2)
                    continue
                yield seen

    def until_ended(self, runs: Sequence[str]) -> None:
        for run in runs:
            for _ in self.follow(run):
                pass

    def note_end(self, progress: Progress) -> None:
        runs, stack = self._open()[1], progress.stack
        if self._named and not runs.lock_holder(stack) and not runs.journal.has_state(stack):
            self._named.forget(stack)

    def why_unserved(self, progress: Progress) -> str:
        access = self.access
        if access.embedded and not access.embedded.alive:
            raise InfrastructureError(
                f"The embedded worker stopped during {progress.id}. See "
                f"{EMBEDDED_FOLDER}/worker.log; the next command picks up the pieces."
            )
        if time.monotonic() - self._workers[0] > _WORKERS_FRESH_SECONDS:
            self._workers = time.monotonic(), live_workers(access.journal.redis)
        return why_unserved(self._workers[1], progress)

    def record(self, stack: str) -> StackRecord | None:
        with self.reading() as runs:
            return read_stack_record(runs.journal, stack)

    def state_file(self, stack: str) -> StateFile:
        record = self.record(stack) or StackRecord()
        with self.reading() as runs:
            require_stack(runs.journal, stack)
            serial = record.serial_offset + runs.journal.serial(stack)
            instances = [
                StateInstance(parse_address(address), state.provider, state.current, state.deposed)
                for address, state in runs.journal.states(stack)
                if state.objects and state.provider
            ]
        instances.sort(key=lambda one: one.address.order)
        return StateFile(record.lineage, serial, instances, record.output_values, record.extra)

    def _embedded_name(self, given: str | None, path: Path) -> str:
        folder, named = (
            path if path.is_dir() else path.parent,
            self._named or StackFolders(Path.cwd()),
        )
        name = given or named.checked_name(folder)
        if name == named.usual_name(folder):
            self._folders[name] = named.written(folder)
        return name

    def _with_folder(self, request: Request, runs: Runs, named: StackFolders) -> Request:
        """Notes it too, if the run may leave state."""
        folder = self._folders.pop(request.stack, b"")
        if request.plan_id:
            folder = runs.context(runs.run_of_plan(request.plan_id)).request.folder
        if folder and request.makes_state:
            named.note(request.stack, folder)
        return replace(request, folder=folder)

    def _open(self) -> tuple[Access, Runs, Claims]:
        with self._lock:
            if self._opened is None:
                opening = open_journal(self.settings, writing=True, worker=self._worker)
                access = self._exits.enter_context(opening)
                self._named = StackFolders(Path.cwd()) if access.embedded else None
                broker = Broker.of(access)
                self._exits.callback(broker.redis.connection_pool.disconnect)
                claims = Claims(access.journal, broker, access.settings.lease_seconds)
                self._opened = access, Runs(access.journal), claims
            return self._opened
