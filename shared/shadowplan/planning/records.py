"""What a phase of a run leaves in the journal, so that a shadow can plan it again.

With the jobs' own events it holds all that the planner was given, and all that it decided. These
structs are stored: fields may be added, never changed.
"""

from shadowplan.addresses import ProviderRef
from shadowplan.config.inputs import Sources
from shadowplan.lifecycle.jobs import Stored, StoredObject
from shadowplan.planning.cited_schemas import Cited
from shadowplan.planning.model import Gate, Goal, PlannedOutput
from shadowplan.records.events import InstanceState

# Stands in `states` for an object that its job's event holds.
IN_ITS_JOB = StoredObject(extra=b"in its job")


class PhaseRecord(Stored, frozen=True, kw_only=True):
    goal: Goal
    gates: list[Gate]
    heads: dict[str, int]  # By address: where its jobs' events end.
    failed: frozenset[str] = frozenset()  # Jobs.
    answers: dict[str, str] = {}
    complete: bool = True  # Its closing step had no error.

    # Of a run's first phase.
    sources: Sources = Sources()
    builds: dict[str, tuple[str, str]] = {}
    schemas: dict[str, Cited] = {}
    states: dict[str, InstanceState] = {}
    held: frozenset[str] = frozenset()  # Those of the failed that only leave a gap.
    planned: dict[str, tuple[ProviderRef, bool]] = {}  # By job, with whether it is settled.
    has_hooks: bool = False
    outputs_before: bytes = b"{}"
    planned_outputs: dict[str, PlannedOutput] | None = None

    plan: int = 0  # Of an apply: the number of its plan's record.
    outputs: bytes | None = None  # As stored at the run's end.
