"""Moving a roll-out on: first a canary, then waves that double.

All stacks of a wave are planned. If no plan failed, those that are not held are applied. The next
wave starts when they have ended, and none starts after a failure.

Any process may do this, and die at any point. A stack's next status is stored before its run is
submitted, and the run's idempotency key follows from that status, so each run is made once.
"""

from msgspec.structs import replace

from shadowplan.config.inputs import Given, Sources, unpack_sources
from shadowplan.config.merging import ProposedInputs, VariablesInDoubtError, merge_variables
from shadowplan.errors import HeldError, StalePlanError
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Progress, Request, RolloutStep
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.rollouts.holds import (
    reasons_to_distrust_reads,
    reasons_to_hold_plan,
    standing,
)
from shadowplan.fleet.rollouts.model import Instructions, Rollout, StackStatus, Stage
from shadowplan.fleet.rollouts.store import RolloutStore
from shadowplan.journal.bundles import touch_bundle
from shadowplan.journal.links import Graph
from shadowplan.journal.stacks import StackRecord, read_stack_record
from shadowplan.journal.store import Journal

_LARGEST_WAVE = 128
_MOST_STALE_PLANS = 3


class LostRace(Exception):
    """Someone else has moved the roll-out on, so it must be read again."""


class Waves:
    """Drives one roll-out, for as long as nobody else stores a newer version of it."""

    def __init__(self, claims: Claims, rollout: Rollout, instructions: Instructions) -> None:
        self.rollout = rollout
        self._instructions = instructions
        self._claims = claims
        self._journal = claims.journal
        self._runs = Runs(claims.journal)
        self._store = RolloutStore(claims.journal)
        self._in_flight = rollout.named("planning", "applying")

    def advance(self) -> None:
        """Do all that can be done without waiting. Raises `LostRace`."""
        rollout = self.rollout
        self._submit_runs()
        is_cancelling = self._store.is_cancelling(rollout.id)
        if is_cancelling:
            for stack in self._in_flight:
                self._claims.cancel(rollout.stacks[stack].run)
        runs = self._runs.progresses([rollout.stacks[stack].run for stack in self._in_flight])
        if any(run and run.is_open for run in runs):
            return
        if (
            rollout.after
            and not is_cancelling
            and self._store.open_versions().keys() & rollout.after
        ):
            return
        for stack, run in zip(self._in_flight, runs, strict=True):
            self._take_outcome(stack, run, is_cancelling)
        self._hold_readers()
        if is_cancelling and rollout.named("waiting", "planned"):
            end_rollout(self._journal, rollout, "cancelled")
        elif rollout.named("failed") or not self._begin_next_step():
            end_rollout(self._journal, rollout, "ended")
        self._save()
        self._in_flight = rollout.named("planning", "applying")
        self._submit_runs()

    def _begin_next_step(self) -> bool:
        """Choose the stacks to apply, or else those to plan. Return False if none is left."""
        rollout = self.rollout
        status: StackStatus = "applying"
        stacks = rollout.named("planned")
        if not stacks:
            status, stacks = "planning", self._next_wave()
        for stack in stacks:
            rollout.stacks[stack].status = status
            rollout.stacks[stack].run = ""
        if stacks and rollout.bundle:
            touch_bundle(self._journal, rollout.bundle)
        return bool(stacks)

    def _next_wave(self) -> list[str]:
        """Return the next stacks whose sources are done, and pass over those with nothing to do."""
        stacks, graph = self.rollout.stacks, Graph(self._journal)
        applied, canary = len(self.rollout.named("applied")), self._instructions.canary
        size = canary - applied if applied < canary else min(applied + 1, _LARGEST_WAVE)
        wave: list[str] = []
        for stack in self.rollout.named("waiting"):
            entry = stacks[stack]
            if any(stacks[source].status == "waiting" for source in entry.reads):
                continue
            if entry.only_if_behind and not graph.behind(stack):
                entry.status = "already"
            elif len(wave) < size:
                wave.append(stack)
            else:
                break
        return wave

    def _hold_readers(self) -> None:
        """Hold each stack that reads one that was held or failed, and so on downstream."""
        stacks = self.rollout.stacks
        for stack in self.rollout.named("waiting"):
            for source in stacks[stack].reads:
                if stacks[source].status in ("held", "failed"):
                    self._give_up(stack, "held", [])
                    stacks[stack].blocked_by = source
                    break

    def _submit_runs(self) -> None:
        rollout = self.rollout
        unsubmitted = [stack for stack in self._in_flight if not rollout.stacks[stack].run]
        for stack in unsubmitted:
            entry = rollout.stacks[stack]
            run = self._claims.submit(
                self._request(stack),
                fleet=rollout.fleet,
                idempotency_key=f"{rollout.id} {entry.status} {entry.attempts}",
            )
            assert run, "only a watch is ever turned away"
            entry.run = run.id
        if unsubmitted:
            self._save()

    def _request(self, stack: str) -> Request:
        rollout, entry = self.rollout, self.rollout.stacks[stack]
        request = Request(kind="plan", stack=stack, by=rollout.by, message=rollout.message)
        if entry.status == "applying":
            variables = self._planned_variables(stack)
            return replace(request, kind="apply", plan_id=entry.plan_id, variables=variables)
        bundles = (entry.previewed_bundle, rollout.bundle, *rollout.after.values())
        proposal = self._proposal_for(stack)
        step = RolloutStep(id=rollout.id, proposal=proposal, expected_bundles=bundles)
        return replace(request, rollout=step, by_token=self._instructions.by_token)

    def _proposal_for(self, stack: str) -> ProposedInputs | None:
        """Return the proposal without other stacks' variable files, which are not this one's."""
        proposal = self._instructions.proposal
        if proposal is None or not proposal.var_files:
            return proposal
        return proposal.narrowed_to(self._stored_inputs(stack))

    def _planned_variables(self, stack: str) -> tuple[Given, ...]:
        """Return the variables that the stack's plan had. Its apply takes the ephemeral ones."""
        proposal = self._instructions.proposal
        if proposal is None or not (proposal.var_files or proposal.sources.variables):
            return ()
        try:
            return merge_variables(self._stored_inputs(stack), proposal).variables
        except VariablesInDoubtError:  # The stack has changed, so its plan is stale.
            return ()

    def _stored_inputs(self, stack: str) -> Sources:
        return unpack_sources((read_stack_record(self._journal, stack) or StackRecord()).sources)

    def _take_outcome(self, stack: str, run: Progress | None, is_cancelling: bool) -> None:
        entry = self.rollout.stacks[stack]
        if run is None:
            self._give_up(stack, "failed", [f"its run {entry.run} is no longer in the journal"])
        elif run.status != "succeeded":
            self._take_failure(stack, run, is_cancelling)
        elif entry.status == "applying":
            entry.status = "applied"
        elif not run.plan_id:
            entry.status = "already"
        else:
            planned = (job for _, job in self._runs.planned(run.id))
            entry.status, entry.plan_id = "planned", run.plan_id
            reasons = reasons_to_hold_plan(stack, planned, self._instructions, self._journal)
            reasons += reasons_to_distrust_reads(
                stack, self._runs.saved_plan(run.id), self._journal
            )
            if reasons:
                self._give_up(stack, "held", reasons)

    def _take_failure(self, stack: str, run: Progress, is_cancelling: bool) -> None:
        entry = self.rollout.stacks[stack]
        errors = [report.exception() for report in self._runs.errors(run.id)]
        reasons = list(dict.fromkeys(map(str, errors)))
        if any(isinstance(error, HeldError) for error in errors):
            self._give_up(stack, "held", reasons)
        elif any(isinstance(error, StalePlanError) for error in errors):
            entry.attempts += 1
            entry.status = "waiting"
            if entry.attempts >= _MOST_STALE_PLANS:
                self._give_up(stack, "held", ["other runs kept changing it. Roll out again"])
        elif is_cancelling and not errors:
            entry.status = "waiting"
            if run.phase == "apply":
                entry.reasons = ["its apply was cancelled part of the way through"]
        else:
            self._give_up(stack, "failed", reasons or [f"its {run.kind} was cancelled"])

    def _give_up(self, stack: str, status: StackStatus, reasons: list[str]) -> None:
        leave_stack(self.rollout, stack, status, reasons, read_stack_record(self._journal, stack))

    def _save(self) -> None:
        if not self._store.save(self.rollout):
            raise LostRace


def leave_stack(
    rollout: Rollout,
    stack: str,
    status: StackStatus,
    reasons: list[str],
    record: StackRecord | None,
) -> None:
    """Note that the roll-out goes no further with a stack, and what the stack has at this time."""
    entry = rollout.stacks[stack]
    entry.status, entry.reasons = status, reasons
    entry.left_bundle = unpack_sources(record.sources).bundle if record else ""
    entry.left_version = standing(record)


def end_rollout(journal: Journal, rollout: Rollout, stage: Stage) -> None:
    """Give a roll-out its last stage, with all unfinished stacks as not reached. Store nothing."""
    rollout.stage = stage
    for stack in rollout.named("waiting", "planning", "planned", "applying"):
        reasons = rollout.stacks[stack].reasons
        leave_stack(rollout, stack, "waiting", reasons, read_stack_record(journal, stack))
