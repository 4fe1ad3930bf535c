"""What a run is made of. These structs are stored, so fields may be added but never changed."""

import re
from typing import Literal

from shadowplan import errors
from shadowplan.config.inputs import Given
from shadowplan.config.merging import ProposedInputs
from shadowplan.fleet.queue.states import JobStatus
from shadowplan.journal.keys import ALL_PARTITIONS, PARTITIONS, Partition, partition_of
from shadowplan.lifecycle.jobs import Stored
from shadowplan.planning.model import Goal, workspace_of

QUEUES = ("diff", "apply", "refresh")

RunKind = Literal[
    "plan",
    "apply",
    "destroy",
    "refresh",
    "import",
    "resolve",
    "taint",
    "untaint",
    "remove",
    "move",
    "push",
    "take-over",
]
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
WhyDropped = Literal["stale", "cancelled", "failed", "expired"]

_ID = re.compile(r"(run|plan)-([0-9a-f]{2})[0-9a-f]{18}")


class RolloutStep(Stored, frozen=True, kw_only=True):
    """What a roll-out asks of the run that plans one of its stacks."""

    id: str
    proposal: ProposedInputs | None = None  # It is merged with what the stack has, under the lock.
    expected_bundles: tuple[str, ...] = ()  # A stack that has other files by then is held.


class Request(Stored, frozen=True, kw_only=True):
    kind: RunKind
    stack: str
    sources: bytes = b""  # The msgpack of Sources. Empty means those last applied.
    plan_id: str = ""
    destroy: bool = False
    refresh: bool = True
    upgrade: bool = False
    max_age: float = 0  # Seconds for which an instance that was found unchanged is trusted.
    targets: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    refresh_only: bool = False  # It only reads, and saves what it read as a plan.
    background: bool = False  # A drift watch: it yields to any other run, and alerts.
    import_id: str | None = None
    state_file: bytes = b""
    state_file_name: str = ""
    force: bool = False
    # With no `sources`, these go over the stack's own. A saved plan takes only the ephemeral ones.
    variables: tuple[Given, ...] = ()
    folder: bytes = b""  # On the embedded default, that of the files. See service/stack_folders.py.
    rollout: RolloutStep | None = None
    keeps_variables: bool = False  # `sources` is a template, and goes under the stack's own values.
    goes_back: bool = False  # `sources` is that of an earlier run.
    by_token: bool = False  # A token, and no key holder, sent its files or variables.
    by: str = ""  # Who asked: a token's name, or else the user's.
    message: str = ""  # Why, in their words.

    @property
    def makes_state(self) -> bool:
        return self.kind in ("apply", "import", "push") and not self.destroy

    @property
    def is_edit(self) -> bool:
        """Whether it changes state with no provider."""
        absent = self.kind == "resolve" and self.import_id is None
        return absent or self.kind in ("taint", "untaint", "remove", "move", "push", "take-over")

    @property
    def bypasses_plan(self) -> bool:
        """Whether it changes state without a plan, as an import and an edit do."""
        return self.is_edit or self.kind in ("import", "resolve")

    @property
    def is_partial(self) -> bool:
        """Whether it covers only some of the stack."""
        return bool(self.targets or self.exclude)

    @property
    def mode(self) -> Literal["build", "destroy", "refresh", "import"]:
        if self.kind == "refresh" or self.refresh_only:
            return "refresh"
        if self.kind in ("import", "resolve"):
            return "import"
        return "destroy" if self.destroy else "build"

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
    planned_at: str = ""
    written: str = ""  # The bundle of the files that providers wrote in earlier runs.
    writing_run: str = ""  # The stack record's.
    lineage: str = ""  # The stack's, or this run's id if the stack is new.
    confined: bool = False  # The stack's files or variables have come by token, now or earlier.
    secrets: tuple[str, ...] = ()  # Those of its variables.
    # What the stack had stored when the run began: see steps/staleness.py. Format 2 lacks it.
    stored_version: str | None = None
    has_reads: bool = False  # Its files or its state have a `terraform_remote_state`.
    is_of_new_stack: bool = False
    # A refresh-only plan has other files or variables than the stack, so its drift is not noted.
    brings_other_inputs: bool = False

    def goal(self, run: str) -> Goal:
        request, kind = self.request, self.request.kind
        return Goal(
            stack=request.stack,
            mode=request.mode,
            run=run,
            refresh=request.refresh and kind != "resolve",
            watching=request.background,
            targets=request.targets,
            replace=request.replace,
            import_id=request.import_id or "",
            moved_from=self.moved_from,
            planned_at=self.planned_at,
            workspace=workspace_of(request.stack),
            exclude=request.exclude,
            refresh_only=request.refresh_only,
        )


class Approval(Stored, frozen=True, kw_only=True):
    by: str
    by_token: bool = False  # Otherwise `by` is a user who holds the key.


class JobReport(Stored, frozen=True, kw_only=True):
    """What a job has to tell the user: its error, its warnings and its provisioners' output."""

    job: str
    status: JobStatus
    error: str = ""  # The name of a class in errors.py.
    message: str = ""
    warnings: tuple[str, ...] = ()
    output: str = ""
    seconds: float = 0

    def exception(self) -> errors.ShadowplanError:
        return errors.error_named(self.error)(self.message)


class Progress(Stored, frozen=True, kw_only=True, omit_defaults=False):
    """Where a run stands. `total`, `done` and `failed` count the jobs of the current phase."""

    id: str
    stack: str
    kind: RunKind
    status: Status
    by: str = ""  # Who asked: a token's name, or else the user's.
    message: str = ""
    commit: str = ""  # The git commit of its files, if they are from a repository.
    clean: bool = False  # Whether the working tree matched that commit.
    phase: str = ""
    queue: str = ""
    fleet: str = ""
    plan_id: str = ""
    plan_run: str = ""
    applied_by: str = ""
    awaits_source: bool = False  # It waits for an apply in a stack that it is linked to.
    stack_deleted: bool = False  # Its stack was deleted after it.
    has_turn: bool = False  # No earlier run of its stack is open.
    events: int = 0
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
    changed: bool = False  # It changed its stack, so it is kept for as long as that history is.
    recorded: bool = False  # terraform or tofu made it, under `shadowplan record`.
    dropped: WhyDropped | None = None  # Why retention has dropped its plan, if it has.

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")

    @property
    def holds_unapplied_plan(self) -> bool:
        """Whether it ended before any apply began, and what it planned is still stored."""
        if (
            self.is_open
            or self.recorded
            or self.dropped
            or self.applied_by
            or self.phase == "apply"
        ):
            return False
        return self.kind in ("plan", "apply", "destroy")


def failure_report(
    job: str, error: errors.ShadowplanError, status: JobStatus = "failed"
) -> JobReport:
    kind = next(base for base in type(error).__mro__ if base.__module__ == errors.__name__)
    return JobReport(job=job, status=status, error=kind.__name__, message=str(error))


def make_id(prefix: Literal["run", "plan"], stack: str, digits: str) -> str:
    """Make an id that names its partition, so that it can be found without the stack's name."""
    return f"{prefix}-{partition_of(stack).number:02x}{digits[:18]}"


def is_run_id(text: str) -> bool:
    found = _ID.fullmatch(text)
    return found is not None and found[1] == "run"


def partition_in(identifier: str, prefix: str = "run") -> Partition:
    """Return the partition that the id of a run or a plan names. Raises if it is no such id."""
    found = _ID.fullmatch(identifier)
    if not found or found[1] != prefix:
        raise errors.InputError(
            f'{identifier!r} is not the id of a {prefix}. One looks like "{prefix}-" and 20 '
            "hexadecimal digits."
        )
    # We never make an id with a higher number, so it is simply not found in that partition.
    return ALL_PARTITIONS[int(found[2], 16) % PARTITIONS]
