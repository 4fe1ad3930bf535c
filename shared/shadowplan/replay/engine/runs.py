"""Run replay: this build's planner goes through a recorded run, answered by the journal.

It must arrive at production's jobs, give them what production gave, order them as production did,
and end with its outputs. A run whose files or events are out of reach is passed over: its jobs are
still replayed one by one.
"""

from itertools import islice

import msgspec

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.bundles import Configs
from shadowplan.journal.keys import instance_id
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.planning.basis import Basis, basis_of
from shadowplan.planning.closing import Closed, StoredOutputs
from shadowplan.planning.memory import Memory, MemoryRun, Walk
from shadowplan.planning.model import JobId, SavedPlan
from shadowplan.planning.moves import find_moves
from shadowplan.planning.planned_outputs import output_of
from shadowplan.planning.records import PhaseRecord
from shadowplan.records.events import RUNS, RunEvent
from shadowplan.replay.engine.answering import JournalPerformer, RecordedWorld
from shadowplan.replay.engine.phase_events import PhaseEvents, first_states, phase_events
from shadowplan.replay.engine.run_findings import OutOfReach, RunFindings
from shadowplan.replay.engine.waits import different_waits
from shadowplan.replay.findings.verdicts import Finding
from shadowplan.replay.records import Records, open_job
from shadowplan.values import exact_json

_FINDINGS = 20  # Of one run.


class RunReplay:
    def __init__(self, records: Records, rules: Rules) -> None:
        self._records = records
        self._rules = rules
        self._configs = Configs(records.bundle)

    def findings(self, event: RunEvent) -> list[Finding] | None:
        """Replay one phase of a run, or return None if what it needs is out of reach."""
        if not event.record:
            return []  # Retention has dropped its plan, which nothing can apply any more.
        record = _decoded(event)
        try:
            first = self._plan_of(record) if record.plan else record
            replay = _Replay(self._records, self._rules, self._configs, first)
            replay.look()
            if record.plan:
                # Its plan has had its own findings, and an apply of another plan says nothing.
                if replay.found.all or replay.plan is None:
                    return []
                replay.apply(record, replay.plan)
        except (OutOfReach, RecordError, WrongKeyError):
            return None
        return replay.found.all[:_FINDINGS]

    def _plan_of(self, record: PhaseRecord) -> PhaseRecord:
        (entry,) = self._records.entries([(instance_id(record.goal.stack, RUNS), record.plan)])
        event = entry and open_job(self._records, entry)
        if not (isinstance(event, RunEvent) and event.record):
            raise OutOfReach
        return _decoded(event)


def _decoded(event: RunEvent) -> PhaseRecord:
    return msgspec.msgpack.decode(event.record, type=PhaseRecord)


class _Replay:
    def __init__(
        self, records: Records, rules: Rules, configs: Configs, record: PhaseRecord
    ) -> None:
        self.found = RunFindings()
        self.plan: SavedPlan | None = None
        self._records = records
        self._rules = rules
        self._configs = configs
        self._first = record

    def look(self) -> None:
        record, events = self._first, phase_events(self._records, self._first)
        self._memory = Memory(first_states(record, events))
        self._world = RecordedWorld(self._records, self._rules, record, self.found.secrets)
        self._configs.bundle(record.sources)  # That it is missing is no finding.
        try:
            self._run = run = self._started(record, events)
            walk = run.plan()
            self._compare_errors(record, walk)
            planning = walk.phase.name == "plan"
            if planning:
                self._compare_jobs(set(record.planned), set(self._memory.plans))
            self._compare_order(record, walk, jobs=not planning)
            if self.found.all or not record.complete:
                return
            before = exact_json.loads(record.outputs_before)
            if planning:
                self.plan = run.save_plan(walk, before)
                self._compare_planned_outputs(record)
            elif record.outputs is not None:
                self._compare_outputs(record, run.finish_refresh(walk, before))
        except (OutOfReach, RecordError, WrongKeyError):
            raise
        except Exception as error:
            if record.complete:
                self.found.failure("", error)

    def apply(self, record: PhaseRecord, plan: SavedPlan) -> None:
        self._world.answers = self._world.answers | record.answers
        events = phase_events(self._records, record)
        for change in reversed(events.late_changes):
            if change.follows_plan:
                self._memory.change(change.address, change.effect)
        try:
            run = self._started(record, events)
            walk, closed = run.apply(plan)
        except (OutOfReach, RecordError, WrongKeyError):
            raise
        except Exception as error:
            return self.found.failure("", error)
        self._compare_order(record, walk, jobs=True)
        self._compare_errors(record, walk)
        if closed.error and record.complete:
            self.found.failure("", closed.error)
        if not self.found.all:
            self._compare_outputs(record, closed)
        return None

    def _started(self, record: PhaseRecord, events: PhaseEvents) -> MemoryRun:
        first = self._first
        config, goal = self._configs.of(first.sources), record.goal
        if goal.mode in ("build", "destroy") and record is first:
            moves = find_moves(config, first.states)
            for address in sorted({*moves, *goal.moved_from}):
                self.found.move(address, goal.moved_from.get(address), moves.get(address))
        basis: Basis = basis_of(goal, config, first.sources, self._world)
        self.found.secrets.update(basis.secrets())
        performer = JournalPerformer(self._records, record, events.jobs, self.found)
        return MemoryRun(basis, self._memory, performer)

    def _compare_errors(self, record: PhaseRecord, walk: Walk) -> None:
        for job, error in walk.errors.items():
            if str(job) not in record.failed and not self.found.all:
                self.found.failure(job.address, error)

    def _compare_jobs(self, real: set[str], shadow: set[str]) -> None:
        if self.found.all:
            return
        for job in sorted(real ^ shadow):
            self.found.job(JobId.parse(job), in_production=job in real)

    def _compare_order(self, record: PhaseRecord, walk: Walk, *, jobs: bool) -> None:
        real, shadow = record.gates, walk.phase.gates
        if jobs:
            self._compare_jobs(
                *({job for gate in side for job in gate.jobs} for side in (real, shadow))
            )
        by_block = walk.phase.name == "plan" and record.goal.mode == "build"
        for wait in islice(different_waits(real, shadow, by_block=by_block), _FINDINGS):
            self.found.wait(*wait)

    def _compare_planned_outputs(self, record: PhaseRecord) -> None:
        if self.plan and record.planned_outputs is not None:
            real, shadow = record.planned_outputs, self.plan.outputs_after
            for name in sorted(real.keys() | shadow.keys()):
                sides = [output_of(side[name]) if name in side else None for side in (real, shadow)]
                self.found.output(name, *sides)

    def _compare_outputs(self, record: PhaseRecord, closed: Closed) -> None:
        real: StoredOutputs = exact_json.loads(record.outputs or b"{}")
        for name in sorted(real.keys() | closed.outputs.keys()):
            sides = [
                output_from_state(side[name]) if name in side else None
                for side in (real, closed.outputs)
            ]
            self.found.output(name, *sides)
