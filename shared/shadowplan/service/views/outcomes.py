"""What has become of each change in an apply, and why."""

from collections.abc import Mapping
from typing import NamedTuple

from shadowplan.fleet.queue.model import JobReport, Progress
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.steps.leftovers import Leftovers
from shadowplan.planning.model import JobId
from shadowplan.service.printed import public_text
from shadowplan.wording import some_of

HELD_BACK = "held back"

_MAX_MESSAGE = 4000
_STEPS = {step: {step} for step in ("create", "update", "delete", "read")}
_STEPS["replace"] = {"create", "delete"}


class ChangeOutcome(NamedTuple):
    word: str = ""  # It is empty outside an apply.
    reason: str = ""


def reason_of(report: JobReport) -> str:
    return public_text(report, report.message)[:_MAX_MESSAGE]


def outcomes_of(
    runs: Runs, run: Progress, actions: Mapping[str, str], leftovers: Leftovers | None
) -> dict[str, ChangeOutcome]:
    """Return the outcome of each change. `actions` has the action of each, by its diff job."""
    if run.phase != "apply":
        return dict.fromkeys(actions, ChangeOutcome())
    apply = _Apply(runs, run, leftovers)
    return {job: apply.outcome(JobId.parse(job).address, action) for job, action in actions.items()}


class _Apply:
    def __init__(self, runs: Runs, run: Progress, leftovers: Leftovers | None) -> None:
        self._run = run
        self._waiting_for = leftovers.waiting_for if leftovers else {}
        self._failed = {JobId.parse(report.job).address: report for report in runs.errors(run.id)}
        # By address: the status of each of its jobs, by operation.
        self._steps: dict[str, dict[str, str]] = {}
        gates = runs.gates(run.id) if run.is_open else []
        for gate in gates:
            for job in map(JobId.parse, gate.jobs):
                if job.operation == "provision":
                    self._steps.setdefault(job.address, {})[job.operation] = "waiting"
        events = [] if run.status == "succeeded" else runs.events(run.id, 0)
        for status, written in events:
            job = JobId.parse(written)
            self._steps.setdefault(job.address, {})[job.operation] = status

    def outcome(self, address: str, action: str) -> ChangeOutcome:
        if report := self._failed.get(address):
            word = "outcome unknown" if report.status == "unknown" else "failed"
            return ChangeOutcome(word, reason_of(report))
        steps = self._steps.get(address, {})
        done = {step for step, status in steps.items() if status == "succeeded"}
        needed = _STEPS.get(action, set()) | (steps.keys() & {"provision"})
        if self._run.status == "succeeded" or done >= needed:
            return ChangeOutcome("done")
        if self._run.is_open:
            return ChangeOutcome("running" if set(steps.values()) - {"waiting"} else "waiting")
        if not self._run.events:  # A release that kept no events ran it.
            return ChangeOutcome()
        half = f"Its {min(done)} is done. " if done else ""
        if self._run.status == "cancelled":
            return ChangeOutcome(HELD_BACK, f"{half}The run was cancelled first.")
        blockers = self._waiting_for.get(address)
        named = f": {some_of(blockers)}" if blockers else ""
        return ChangeOutcome(HELD_BACK, f"{half}It waits for what failed{named}.")
