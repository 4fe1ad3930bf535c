"""One process's connections to the journal and the broker, which operations work through."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from shadowplan.access import Access, open_journal
from shadowplan.errors import InfrastructureError
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Progress, Request
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.queue.workers import WorkerInfo, live_workers, why_unserved
from shadowplan.journal.failures import RedisError, reaching
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.server import ping_within
from shadowplan.journal.stacks import StackRecord, read_stack_record
from shadowplan.journal.store import Journal
from shadowplan.service.stack_folders import StackFolders
from shadowplan.settings import EMBEDDED_FOLDER, Settings

if TYPE_CHECKING:
    from shadowplan.journal.stack_secrets import SecretHistory
    from shadowplan.replay.findings.store import Findings

_WORKERS_FRESH_SECONDS = 1
_PROMPT_SECONDS = 2.5  # A Redis that takes longer over a small command is taken to hang.


class _Connections(NamedTuple):
    access: Access
    runs: Runs
    stack_folders: StackFolders | None  # Only the embedded default has them.


class Backend:
    """Connects when it is first used, and again after `close`. Threads may share it.

    `worker` says that runs will be started, so the embedded default can load its worker early.
    With `read_only`, connecting writes nothing, so a Redis user that cannot write is enough.
    """

    def __init__(
        self, settings: Settings, *, worker: bool = False, read_only: bool = False
    ) -> None:
        self.settings = settings
        self._worker = worker
        self._read_only = read_only
        self._lock = threading.RLock()
        self._exits = ExitStack()
        self._connections: _Connections | None = None
        self._broker: Broker | None = None
        self._claims: Claims | None = None
        self._secrets: SecretHistory | None = None
        self._folders: dict[str, bytes] = {}  # By stack, from its naming until its submission.
        self._workers: list[WorkerInfo] = []
        self._workers_listed_at = 0.0

    def __enter__(self) -> "Backend":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, *, wait: bool = True) -> None:
        """Let go of the connections. With `wait`, an embedded fleet first finishes its runs."""
        with self._lock:
            if self._connections and self._connections.access.embedded and not wait:
                self._connections.access.embedded.close(wait=False)
            self._connections = None
            self._broker = None
            self._claims = None
            self._secrets = None
            self._exits.close()

    @property
    def access(self) -> Access:
        return self._connect().access

    @property
    def journal(self) -> Journal:
        return self._connect().access.journal

    @property
    def runs(self) -> Runs:
        return self._connect().runs

    @property
    def broker(self) -> Broker:
        with self._lock:
            if self._broker is None:
                self._broker = Broker.of(self.access)
                self._exits.callback(self._broker.disconnect)
            return self._broker

    @property
    def claims(self) -> Claims:
        """The claims, which start and cancel runs. Their first use notes that this key writes."""
        with self._lock:
            if self._claims is None:
                if self._read_only:
                    self.journal.check_key(writing=True)
                self._claims = Claims(self.journal, self.broker, self.settings.lease_seconds)
            return self._claims

    @property
    def feeds(self) -> Feeds:
        return Feeds(self.journal)

    @property
    def secrets(self) -> "SecretHistory":
        """Return all that a stack's retained records must be masked by."""
        from shadowplan.journal.stack_secrets import SecretHistory

        with self._lock:
            if self._secrets is None:
                self._secrets = SecretHistory(self.journal)
            return self._secrets

    def findings(self) -> AbstractContextManager["Findings"]:
        """Connect to the findings. Inside the block, their Redis's failures name its URL."""
        from shadowplan.replay.findings.store import open_findings

        return open_findings(self.access, timeout=_PROMPT_SECONDS)

    def is_staging(self) -> bool:
        """Whether this process has a shadow's Redis user, which sees no runs or workers."""
        with self.reaching():
            return self.journal.is_shadow_user

    def require_prompt_answer(self) -> None:
        """Raise InfrastructureError unless the journal's Redis answers within a few seconds."""
        with self.reaching():
            ping_within(self.access.settings.journal_url, _PROMPT_SECONDS)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Inside the block, Redis's failures come out as InfrastructureError."""
        try:
            yield
        except RedisError:
            # The URL is looked up only now, since some operations must not connect in this way.
            with reaching(self.access.settings.journal_url):
                raise

    def record(self, stack: str) -> StackRecord | None:
        return read_stack_record(self.journal, stack)

    def fleet(self) -> str:
        """Return the name of this process's own embedded fleet. It is empty if there is none."""
        embedded = self.access.embedded
        with self._lock:
            return embedded.fleet() if embedded else ""

    def submit(
        self, request: Request, *, idempotency_key: str | None = None, parallelism: int = 0
    ) -> Progress:
        """Queue a run, and return it."""
        fleet = self.fleet()
        if stack_folders := self._connect().stack_folders:
            request = self._with_folder(request, stack_folders)
        run = self.claims.submit(
            request, fleet=fleet, idempotency_key=idempotency_key, parallelism=parallelism
        )
        assert run, "only a watch is ever turned away"
        return run

    def why_unserved(self, run: Progress) -> str:
        """Say why no worker can take an open run. It is empty if one can."""
        embedded = self.access.embedded
        if embedded and not embedded.alive:
            raise InfrastructureError(
                f"The embedded worker stopped during {run.id}. See "
                f"{EMBEDDED_FOLDER}/worker.log; the next command picks up the pieces."
            )
        if time.monotonic() - self._workers_listed_at > _WORKERS_FRESH_SECONDS:
            self._workers = live_workers(self.journal)
            self._workers_listed_at = time.monotonic()
        return why_unserved(self._workers, run)

    def embedded_stack_name(self, given: str | None, path: Path, suffix: str) -> str:
        """Name a stack after the folder of its files, unless a name is given."""
        folder = path if path.is_dir() else path.parent
        connections = self._connections
        stack_folders = (connections and connections.stack_folders) or StackFolders(Path.cwd())
        name = given or stack_folders.checked_name(folder, suffix)
        if name == stack_folders.usual_name(folder) + suffix:
            self._folders[name] = stack_folders.written(folder)
        return name

    def note_end(self, run: Progress) -> None:
        """On the embedded default, forget the folder of a stack that a run has left empty."""
        stack_folders = self._connect().stack_folders
        if stack_folders is None or self.runs.lock_holder(run.stack):
            return
        if not self.journal.has_state(run.stack):
            stack_folders.forget(run.stack)

    def _with_folder(self, request: Request, stack_folders: StackFolders) -> Request:
        """Add the stack's folder to the request, and note it if the run may leave state."""
        folder = self._folders.pop(request.stack, b"")
        if request.plan_id:
            folder = self.runs.context(self.runs.run_of_plan(request.plan_id)).request.folder
        if folder and request.makes_state:
            stack_folders.note(request.stack, folder)
        return replace(request, folder=folder)

    def _connect(self) -> _Connections:
        with self._lock:
            if self._connections is None:
                access = self._exits.enter_context(
                    open_journal(self.settings, writing=not self._read_only, worker=self._worker)
                )
                stack_folders = StackFolders(Path.cwd()) if access.embedded else None
                self._connections = _Connections(access, Runs(access.journal), stack_folders)
            return self._connections
