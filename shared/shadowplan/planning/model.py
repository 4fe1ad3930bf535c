"""A run's jobs and what they plan. The structs are stored: fields may be added, never changed."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from shadowplan.addresses import ProviderRef
from shadowplan.formats.plan_view import BlockCheck
from shadowplan.lifecycle.jobs import Result, Stored
from shadowplan.planning.links import Read
from shadowplan.records.events import Returned
from shadowplan.values.types import Path

# What resources stand for in an evaluation. "unplanned" knows none. "prior" has each object as the
# run found it, "planned" as the plan would leave it, and "applied" as the apply has left it.
Stage = Literal["unplanned", "prior", "planned", "applied"]


class Goal(NamedTuple):
    """The purpose and options of a run. An import's address is its one target."""

    stack: str
    mode: Literal["build", "destroy", "refresh", "import"] = "build"
    run: str = ""
    refresh: bool = True
    watching: bool = False
    targets: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    import_id: str = ""
    moved_from: Mapping[str, str] = {}
    planned_at: str = ""  # What `plantimestamp` gives.
    workspace: str = "default"
    exclude: tuple[str, ...] = ()
    refresh_only: bool = False  # What it reads goes into a plan, and not into state.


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
    """The jobs of one phase. `closer` is the step that runs when no job is left that can."""

    name: Literal["plan", "apply", "refresh", "import"]
    queue: str
    closer: str
    gates: list[Gate]


class Planned(Stored, frozen=True, kw_only=True):
    """The change that a diff job planned for one object, or what a refresh job found."""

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
    entering: bool = False  # Its object was imported or converted, and state lacks it in this form.
    unverified: bool = False  # One of its conditions is not known yet.
    check_failure: str = ""  # Why a check's data source could not be read.
    trusted_age: int | None = None  # It was neither read nor planned, and last was this long ago.

    @property
    def action(self) -> str:
        return self.result.change.action if self.result.change else "no-op"


class PlannedOutput(Stored, frozen=True, kw_only=True):
    value: bytes  # The msgpack of a dynamic value.
    sensitive: bool = False


class SavedPlan(Stored, frozen=True, kw_only=True):
    """A plan without its changes, which are the results of its run's jobs."""

    id: str = ""
    outputs_before: bytes = b"{}"
    outputs_after: dict[str, PlannedOutput] = {}
    withheld: frozenset[str] = frozenset()  # Diff jobs whose deletes wait for a held instance.
    held: dict[str, str] = {}  # Address -> why.
    not_found: tuple[str, ...] = ()  # What it would delete, if it were there.
    record: int = 0  # The number of its phase's record.
    relevant: dict[str, tuple[Path, ...]] = {}  # Drifted attributes that its changes refer to.
    checks: tuple[BlockCheck, ...] = ()
    written: str = ""  # The bundle of the files that providers wrote.
    secrets: tuple[str, ...] = ()  # Those of its variables and of its providers' settings.
    approvals_needed: int = 0  # As the settings were when it was made.
    reads: tuple[Read, ...] = ()  # Of other stacks. It is stale once an output in use changes.
    edit: tuple[str, ...] = ()  # If it is an import or an edit of state, what that does, in words.
    edited_serial: int | None = None  # For such a plan, the stack's count of changes at the time.


def workspace_of(stack: str) -> str:
    return (stack.rpartition("@")[2] if "@" in stack else "") or "default"
