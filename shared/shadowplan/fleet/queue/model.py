"""What a run is made of. These structs are stored, so fields may be added but never changed."""

import re
from typing import Literal, NamedTuple

from shadowplan import errors
from shadowplan.addresses import ProviderRef
from shadowplan.fleet.queue.states import JobStatus
from shadowplan.journal.events import Returned
from shadowplan.journal.keys import ALL_PARTITIONS, PARTITIONS, Partition, partition_of
from shadowplan.lifecycle.jobs import Result, Stored
from shadowplan.values.types import Path

QUEUES = ("diff", "apply", "refresh")

RunKind = Literal[
    "plan", "apply", "destroy", "refresh", "import", "resolve", "taint", "untaint", "remove", "push"
]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]

_ID = re.compile(r"(run|plan)-([0-9a-f]{2})[0-9a-f]{18}")


class Request(Stored, frozen=True, kw_only=True):
    kind: RunKind
    stack: str
    sources: bytes = b""  # The msgpack of Sources. Empty means those last applied.
    plan_id: str = ""
    destroy: bool = False
    refresh: bool = True
    upgrade: bool = False
    targets: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    background: bool = False  # A drift watch: it yields to any other run, and alerts.
    import_id: str | None = None
    state_file: bytes = b""
    state_file_name: str = ""
    force: bool = False
    folder: bytes = b""  # On the embedded default, that of the files. See client/stack_folders.py.

    @property
    def makes_state(self) -> bool:
        return self.kind in ("apply", "import", "push") and not self.destroy

    @property
    def first_queue(self) -> str:
        if self.kind in ("refresh", "import", "resolve"):
            return "refresh"
        return "diff" if self.kind in ("plan", "apply", "destroy") and not self.plan_id else "apply"


class Context(Stored, frozen=True, kw_only=True):
    """What a run's first step settled, so that every worker sees the same."""

    request: Request  # For a saved plan, the request that made it.
    builds: dict[str, tuple[str, str]] = {}  # Provider source -> version and digest.
    moved_from: dict[str, str] = {}
    plan_run: str = ""  # The run whose results are the plan.
    applied_only_to: tuple[str, ...] | None = None  # The stack record's, if the files are too.
    recorded: bool = False


class JobId(NamedTuple):
    """A job within its run. Steps of the run itself, such as "start", have no address."""

    operation: str
    slot: str = ""
    address: str = ""

    @classmethod
    def parse(cls, written: str) -> "JobId":
        return cls(*written.split(":", 2))

    def __str__(self) -> str:
        return ":".join(self)


class Gate(NamedTuple):
    """Jobs that may start once every gate in `after`, by position, has had all its jobs succeed."""

    jobs: list[str]
    after: set[int]


class Phase(NamedTuple):
    """`closer` is the step that runs when no job is left that can."""

    name: Literal["plan", "apply", "refresh", "import"]
    queue: str
    closer: str
    gates: list[Gate]


class Planned(Stored, frozen=True, kw_only=True):
    """What a diff job planned for one object, or the drift that a refresh job found."""

    address: str
    slot: str = ""
    provider: ProviderRef
    schema: str
    result: Result
    version: int = 0  # Of the state that it read.
    moved_from: str = ""
    config_digest: str = ""
    vanished: bool = False
    returned: Returned | None = None
    settled: bool = False  # A no-op that state already holds in full.
    drifted: bool = False  # A refresh job has noted drift that changes the object's own plan.

    @property
    def action(self) -> str:
        return self.result.change.action if self.result.change else "no-op"


class PlannedOutput(Stored, frozen=True, kw_only=True):
    value: bytes  # The msgpack of a dynamic value.
    sensitive: bool = False


class SavedPlan(Stored, frozen=True, kw_only=True):
    """A plan, less its changes, which are its run's results."""

    id: str = ""
    outputs_before: bytes = b"{}"
    outputs_after: dict[str, PlannedOutput] = {}
    withheld: frozenset[str] = frozenset()  # Diff jobs whose deletes wait for a held instance.
    held: dict[str, str] = {}  # Address -> why.
    not_found: tuple[str, ...] = ()  # What it would delete, if it were there.
    relevant: dict[str, tuple[Path, ...]] = {}  # Drifted attributes that its changes refer to.


class JobReport(Stored, frozen=True, kw_only=True):
    """A job's word to the user."""

    job: str
    status: JobStatus
    error: str = ""  # The name of a class in errors.py.
    message: str = ""
    warnings: tuple[str, ...] = ()
    output: str = ""
    seconds: float = 0

    def exception(self) -> errors.ShadowplanError:
        kind: type[errors.ShadowplanError] = getattr(errors, self.error, errors.ShadowplanError)
        return kind(self.message)


class Progress(Stored, frozen=True, kw_only=True):
    """A run's hash. `total`, `done` and `failed` count the jobs of the current phase."""

    id: str
    stack: str
    kind: RunKind
    status: Status
    phase: str = ""
    queue: str = ""
    fleet: str = ""
    plan_id: str = ""
    plan_run: str = ""
    applied_by: str = ""
    background: bool = False
    cancelling: bool = False
    alerted: bool = False  # Of drift, or as a blind watch.
    total: int = 0
    done: int = 0
    failed: int = 0
    claimed: int = 0
    marks: int = 0
    created: int = 0  # Milliseconds, by Redis's clock.
    ended: int = 0
    worker: str = ""  # The one that it is pinned to.
    declined: dict[str, str] = {}  # Worker -> why it leaves the run's jobs to others.

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")


def failure_report(
    job: str, error: errors.ShadowplanError, status: JobStatus = "failed"
) -> JobReport:
    kind = next(one for one in type(error).__mro__ if one.__module__ == errors.__name__)
    return JobReport(job=job, status=status, error=kind.__name__, message=str(error))


def make_id(prefix: Literal["run", "plan"], stack: str, digits: str) -> str:
    """An id names its partition, so that it can be found without the stack's name."""
    return f"{prefix}-{partition_of(stack).number:02x}{digits[:18]}"


def partition_in(identifier: str, prefix: str = "run") -> Partition:
    found = _ID.fullmatch(identifier)
    if not found or found[1] != prefix or int(found[2], 16) >= PARTITIONS:
        raise errors.InputError(
            f'{identifier!r} is not the id of a {prefix}. One looks like "{prefix}-" and 20 '
            "hexadecimal digits."
        )
    return ALL_PARTITIONS[int(found[2], 16)]
