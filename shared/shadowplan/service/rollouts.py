"""Roll-outs: previewing one, starting it in the fleet, following it and cancelling it."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Annotated

import msgspec
from msgspec.structs import replace

from shadowplan.config.ephemeral_variables import without_ephemeral
from shadowplan.config.inputs import Given, Sources, unpack_sources
from shadowplan.config.merging import ProposedInputs
from shadowplan.errors import ForbiddenError, HeldError, InputError, NotFoundError, RecordError
from shadowplan.fleet.queue.workers import live_workers
from shadowplan.fleet.rollouts.holds import rolled_out_sources
from shadowplan.fleet.rollouts.model import Instructions, Rollout, StackEntry
from shadowplan.fleet.rollouts.ordering import follow_reads, go_after, put_first
from shadowplan.fleet.rollouts.own_files import refuse_one_stacks_files
from shadowplan.fleet.rollouts.reports import RolloutStatus, describe, rollout_statuses, stacks_seen
from shadowplan.fleet.rollouts.store import RolloutStore
from shadowplan.fleet.rollouts.waves import LostRace, Waves, leave_stack
from shadowplan.fleet.stacks import Stack, list_stacks
from shadowplan.journal.bundles import Configs, get_bundle
from shadowplan.journal.links import Graph, link_earlier_stacks
from shadowplan.journal.stacks import StackRecord
from shadowplan.records.keyring import random_bytes
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files, store_files
from shadowplan.service.operation import Caller, Need, Operation
from shadowplan.service.previews import (
    LONGEST_PREVIEW_SECONDS,
    PROPOSED,
    PreviewReport,
    proposal_of,
    stack_runner,
)
from shadowplan.service.printed import without_printed
from shadowplan.service.starting import check_message
from shadowplan.service.templates import proposed_files

__all__ = ["RolloutStatus"]

_POLL_SECONDS = 0.05


class PreviewedRollout(msgspec.Struct):
    rollout: RolloutStatus
    preview: PreviewReport | None = None  # A roll-out without files has none.


class PreviewRollout(Operation[PreviewedRollout]):
    """Preview files on every matching stack. Nothing changes until the roll-out is started.

    With neither files nor a template, each stack applies its own files. That takes the stacks that
    are behind or whose last apply is unfinished, and then those that it puts behind.
    """

    right = "apply"
    route = "POST rollouts"

    pattern: str
    files: Files | None = None
    proposal: ProposedInputs | None = None  # What the caller's checkout says of variable files.
    canary: int = 1
    allow: tuple[str, ...] = ()  # "replace" and "delete".
    message: str = ""
    template: str | None = None  # In place of `files`.
    given: tuple[Given, ...] = ()  # Variables that go with the template.

    def needs(self) -> list[Need]:
        return ["apply"] if self.files is None else ["apply", "files"]

    def longest_wait(self) -> float:
        return LONGEST_PREVIEW_SECONDS

    def perform(self, backend: Backend, caller: Caller) -> PreviewedRollout:
        if self.canary < 1:
            raise InputError("The canary needs at least one stack. Give 1 or more.")
        for word in self.allow:
            if word not in ("replace", "delete"):
                raise InputError(f'A roll-out can allow "replace" and "delete", and not {word!r}.')
        if self.proposal is not None and self.files is None:
            raise InputError("A proposal goes only with files. Leave it out.")
        check_message(self.message)
        stacks = self._matching_stacks(backend, caller)
        rollout = Rollout(
            id=f"rollout-{random_bytes(10).hex()}",
            pattern=self.pattern,
            by=caller.name,
            message=self.message,
            created=backend.journal.now(),
        )
        instructions = Instructions(
            canary=min(self.canary, len(stacks)),
            allowed=frozenset([*self.allow, *(["forget"] if "delete" in self.allow else [])]),
            by_token=bool(self.files or self.given) and not caller.has_key,
        )
        preview = None
        if self.files is None and self.template is None:
            self._enter_with_own_files(backend, rollout, stacks)
        else:
            files = proposed_files(backend, self.files, self.template, self.given)
            proposal = self._proposal(backend, caller, files)
            instructions = replace(instructions, proposal=proposal)
            rollout.bundle = proposal.sources.bundle
            records = _sort_out(backend, rollout, stacks, proposal)
            if self.template is None:
                refuse_one_stacks_files(files.bundle, records, partial(get_bundle, backend.journal))
            preview = self._preview(backend, caller, files, rollout, instructions, records)
        # A stack that changes is the better canary, and one that failed last time is the best.
        put_first(
            rollout, {stack.name for stack in stacks if _has_failed(stack)}, instructions.shown
        )
        link_earlier_stacks(backend.journal)
        follow_reads(rollout, Graph(backend.journal))
        RolloutStore(backend.journal).keep_previewed(rollout, instructions)
        return PreviewedRollout(describe(rollout, [], caller.sees), preview)

    def _proposal(self, backend: Backend, caller: Caller, files: Files) -> ProposedInputs:
        sources = files.sources if self.template else store_files(backend, caller, files)
        proposal = self.proposal or ProposedInputs(sources, sources.repository)
        return replace(proposal, sources=sources, for_one_stack=False)

    def _enter_with_own_files(
        self, backend: Backend, rollout: Rollout, stacks: list[Stack]
    ) -> None:
        if self.given:
            raise InputError(
                "A roll-out without files keeps each stack's variables. Give a PATH to change them."
            )
        for stack in stacks:
            record = backend.record(stack.name) or StackRecord()
            rollout.stacks[stack.name] = StackEntry(
                status="waiting" if record.unfinished else "already",
                previewed_bundle=unpack_sources(record.sources).bundle,
            )

    def _matching_stacks(self, backend: Backend, caller: Caller) -> list[Stack]:
        listed = list_stacks(backend.journal, self.pattern)
        stacks = [stack for stack in listed if caller.sees(stack.name) and not stack.destroyed]
        if not stacks:
            raise InputError(f"No stack matches {self.pattern}. See `shadowplan stacks`.")
        return stacks

    def _preview(
        self,
        backend: Backend,
        caller: Caller,
        files: Files,
        rollout: Rollout,
        instructions: Instructions,
        records: Mapping[str, StackRecord | None],
    ) -> PreviewReport:
        """Preview the waiting stacks, and note in `instructions` what that shows of each."""
        # A service that only enqueues runs never loads the means to start a provider.
        from shadowplan.replay.findings.report import ReplayReport
        from shadowplan.replay.preview.estate import preview_each
        from shadowplan.replay.preview.model import StackTask

        assert instructions.proposal
        report = ReplayReport(PROPOSED)
        options = replace(backend.settings.shadow, candidate=(), stacks=(), types=(), sample=1.0)
        task = StackTask(
            stack="",
            options=options,
            proposal=proposal_of(files, instructions.proposal),
            whole=True,
            confined=not caller.has_key,
        )
        tasks = [replace(task, stack=stack) for stack in rollout.named("waiting")]
        with stack_runner(backend, caller) as runner:
            results = list(preview_each(runner, tasks))
        for verdict in chain.from_iterable(result.verdicts for result in results):
            report.add(verdict)
            stack = verdict.stack
            if verdict.outcome == "skipped":
                instructions.uncovered.setdefault(stack, verdict.reason)
            elif verdict.shown or verdict.findings:
                instructions.shown.setdefault(stack, {})[verdict.address] = verdict.shown
            errors = [finding.message for finding in verdict.findings if finding.kind == "error"]
            if errors:
                reasons = [*rollout.stacks[stack].reasons, *errors]
                leave_stack(rollout, stack, "failed", reasons, records[stack])
        return PreviewReport.of([report])


class StartRollout(Operation[RolloutStatus]):
    """Start a roll-out that was previewed. The workers carry it out, so its caller may go."""

    right = "apply"
    route = "POST rollouts/{rollout_id}/start"

    rollout_id: str

    def perform(self, backend: Backend, caller: Caller) -> RolloutStatus:
        store = RolloutStore(backend.journal)
        rollout = _find_own(backend, caller, self.rollout_id)
        if rollout.stage == "previewed":
            if rollout.by != caller.name:
                raise ForbiddenError(f"Only {rollout.by}, who previewed it, can start it.")
            instructions = store.instructions(rollout.id)
            rollout.fleet, rollout.created = backend.fleet(), store.now()
            rollout.stage = "running"
            for earlier in filter(None, map(store.find, store.open_versions())):
                if earlier.id != rollout.id:
                    go_after(rollout, earlier)
            # The first step is taken here, so that it need not wait for a worker to notice.
            with suppress(LostRace):
                if store.save(rollout):
                    Waves(backend.claims, rollout, instructions).advance()
        return GetRollout(self.rollout_id).perform(backend, caller)


class GetRollout(Operation[RolloutStatus]):
    """Return a roll-out, once it is past `version` or has ended, or after `wait` seconds."""

    right = "read"
    route = "GET rollouts/{rollout_id}"

    rollout_id: str
    wait: Annotated[float, msgspec.Meta(ge=0, le=60)] = 0
    version: int | None = None  # Leave it out to wait for the end.

    def longest_wait(self) -> float:
        return self.wait

    def perform(self, backend: Backend, caller: Caller) -> RolloutStatus:
        store, deadline = RolloutStore(backend.journal), time.monotonic() + self.wait
        rollout = _find(backend, caller, self.rollout_id)
        if rollout.stage == "running" and self.wait:
            while time.monotonic() < deadline and not self._has_moved(store):
                time.sleep(_POLL_SECONDS)
            rollout = _find(backend, caller, self.rollout_id)
        seen = _seen_by(backend, caller, rollout)
        status = describe(rollout, live_workers(backend.journal), seen.__contains__)
        _withhold_printed(caller, status)
        if status.is_open:
            status.unserved = _why_unserved(backend, caller, rollout, status)
        return status

    def _has_moved(self, store: RolloutStore) -> bool:
        version = store.open_versions().get(self.rollout_id)
        return version is None or (self.version is not None and version != self.version)


class CancelRollout(Operation[None]):
    """Have a roll-out start nothing new. Calls in flight are awaited and saved."""

    right = "apply"
    route = "POST rollouts/{rollout_id}/cancel"

    rollout_id: str

    def perform(self, backend: Backend, caller: Caller) -> None:
        store = RolloutStore(backend.journal)
        rollout = _find_own(backend, caller, self.rollout_id)
        if rollout.stage == "previewed":
            store.drop_previewed(rollout.id)
        store.ask_to_cancel(rollout.id)
        if rollout.stage == "running":
            # This also ends a roll-out that no worker drives.
            with suppress(LostRace, RecordError):
                Waves(backend.claims, rollout, store.instructions(rollout.id)).advance()


class RolloutList(msgspec.Struct):
    rollouts: list[RolloutStatus]


class ListRollouts(Operation[RolloutList]):
    """List the last week's roll-outs, and any older one that needs attention, the newest first."""

    right = "read"
    route = "GET rollouts"

    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 100
    needing_attention: bool = False  # Leave out all others.

    def perform(self, backend: Backend, caller: Caller) -> RolloutList:
        statuses = rollout_statuses(backend.journal, caller.sees, deleted_too=caller.has_key)
        for status in statuses:
            _withhold_printed(caller, status)
        if self.needing_attention:
            statuses = [status for status in statuses if status.needs_attention]
        return RolloutList(statuses[: self.limit])


def _sort_out(
    backend: Backend, rollout: Rollout, stacks: list[Stack], proposal: ProposedInputs
) -> dict[str, StackRecord | None]:
    """Enter each stack as waiting, held or already done, and return the stacks' records.

    This only tells the caller what to expect. A stack that is waiting is judged again under its
    lock, and one with an open run is never taken to be done.
    """
    journal, records = backend.journal, {}
    configs = Configs(lambda name: get_bundle(journal, name))
    for stack in stacks:
        record = records[stack.name] = backend.record(stack.name)
        stored = unpack_sources(record.sources) if record else Sources()
        entry = rollout.stacks[stack.name] = StackEntry(previewed_bundle=stored.bundle)
        addresses = (address for address, _ in journal.sealed_states(stack.name))
        try:
            sources = rolled_out_sources(record, addresses, proposal, configs.of)
        except HeldError as error:
            leave_stack(rollout, stack.name, "held", [str(error)], record)
            continue
        storable = without_ephemeral(sources, configs.of(sources).root.variables)
        is_idle = stack.last_run is None or not stack.last_run.is_open
        if is_idle and record and record.is_applied_whole and storable.inputs == stored.inputs:
            entry.status = "already"
    return records


def _has_failed(stack: Stack) -> bool:
    return stack.last_run is not None and stack.last_run.status == "failed"


def _seen_by(backend: Backend, caller: Caller, rollout: Rollout) -> set[str]:
    return stacks_seen(backend.journal, rollout, caller.sees, deleted_too=caller.has_key)


def _withhold_printed(caller: Caller, status: RolloutStatus) -> None:
    if not caller.can("secrets"):
        for stack, reasons in status.failed.items():
            status.failed[stack] = [without_printed(reason) for reason in reasons]


def _find(backend: Backend, caller: Caller, rollout_id: str) -> Rollout:
    rollout = RolloutStore(backend.journal).find(rollout_id)
    if rollout is None or not _seen_by(backend, caller, rollout):
        raise NotFoundError(
            f"There is no roll-out {rollout_id} in this journal. One that is previewed must be "
            "started within three hours. See `shadowplan rollouts`."
        )
    return rollout


def _find_own(backend: Backend, caller: Caller, rollout_id: str) -> Rollout:
    """Find a roll-out that the caller may start or stop, since it sees all of its stacks."""
    rollout = _find(backend, caller, rollout_id)
    if not all(map(caller.sees, rollout.stacks)):
        raise ForbiddenError(f"{rollout_id} also goes to stacks that this token does not have.")
    return rollout


def _why_unserved(backend: Backend, caller: Caller, rollout: Rollout, status: RolloutStatus) -> str:
    in_flight = filter(caller.sees, rollout.named("planning", "applying"))
    run_ids = [rollout.stacks[stack].run for stack in in_flight if rollout.stacks[stack].run]
    for run in backend.runs.progresses(run_ids):
        if run and run.is_open:
            return backend.why_unserved(run)
    if status.status != "stalled":
        return ""
    return (
        f"No worker is alive, so {rollout.id} is waiting. Start one with `shadowplan worker` and "
        f"it goes on, or drop it with `shadowplan cancel {rollout.id}`."
    )
