"""Writing a finished run of terraform or tofu into the journal.

Afterwards the stack's state here is the tool's: the state that it wrote, or, after a plan, the
one that it read and refreshed, as far as baseline.py allows. Whatever the run's jobs do not account
for, such as the work of an unrecorded run, is an edit. Planned values never become state.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from shadowplan.config.ephemeral_variables import without_ephemeral
from shadowplan.config.gather import Gathered
from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.config.merging import without_restated_values
from shadowplan.config.variables import root_values
from shadowplan.errors import InputError
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Progress, make_id
from shadowplan.fleet.steps.confining import check_keeps_credentials
from shadowplan.fleet.steps.partial_files import has_inputs
from shadowplan.journal.links import Graph, stored_answers
from shadowplan.journal.stack_files import StackFiles, put_files
from shadowplan.journal.stack_secrets import remembering_copies
from shadowplan.journal.stacks import StackRecord, check_stack_name, update_stack_record
from shadowplan.journal.store import Append, Journal, pages
from shadowplan.journal.tool_plans import ToolPlan, keep_tool_plan, take_tool_plan
from shadowplan.language.problems import Problems
from shadowplan.records.events import CURRENT, InstanceState
from shadowplan.records.fold import EMPTY
from shadowplan.secrets.digests import certain_credentials
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files, store_files
from shadowplan.service.operation import Caller, Operation
from shadowplan.service.recording.baseline import Baseline
from shadowplan.service.recording.events import RunEvents
from shadowplan.service.recording.links import RecordedLinks, link_recorded_stack
from shadowplan.service.recording.mended_drift import forget_mended_drift
from shadowplan.service.recording.model import RecordedRun, unpack_run
from shadowplan.service.recording.read_secrets import secrets_read, sensitive_names
from shadowplan.service.starting import check_message
from shadowplan.values.wire_value import Typed

_INSTANCES_IN_A_BATCH = 100


class RecordedInto(msgspec.Struct):
    stack: str


class RecordRun(Operation[RecordedInto]):
    """Store a run of terraform or tofu, as `shadowplan record` has packed it.

    With no `files`, they could not be read. For a Terragrunt `unit`, the run goes to whichever of
    the stack and `other_names` holds that unit already.
    """

    right = "record"
    route = "POST stacks/{stack}/recordings"

    stack: str
    run: bytes
    files: Files | None = None
    unit: str = ""
    other_names: tuple[str, ...] = ()
    links: RecordedLinks = RecordedLinks()
    saves_plan: str = ""  # A digest of the plan file that the run has written,
    applies_plan: str = ""  # or of the one that it has applied.
    applies: bool = False  # The tool was asked to apply or destroy.
    is_partial: bool = False  # It only refreshed or imported, or its plan left instances out.
    succeeded: bool = True
    tool_version: str = ""
    message: str = ""

    def perform(self, backend: Backend, caller: Caller) -> RecordedInto:
        check_stack_name(self.stack)
        check_message(self.message)
        journal, run = backend.journal, unpack_run(self.run)
        stack = self._choose_stack(backend, caller, run)
        saved = take_tool_plan(journal, stack, self.applies_plan) if self.applies_plan else None
        gathered = self._storable(saved)
        files = Files.of(gathered) if gathered else None
        record = backend.record(stack)
        if record and record.recorded and not caller.has_key:
            check_keeps_credentials(backend.settings.stack_credentials(), journal, stack, record)
        update_stack_record(journal, stack, partial(_claimed, backend, caller, stack, run))
        states = dict(journal.states(stack))
        baseline = Baseline(record, states, run)
        in_part = False
        is_partial = run.targeted or self.is_partial or bool(saved and saved.is_partial)
        # A shadow that hears of the run's jobs must find the files that they were made from.
        if baseline.takes_files or not (record and record.sources):
            sources = store_files(backend, caller, files).pack() if files else b""
            secrets = _secrets_of(gathered, run)
            in_part = self._leaves_files_unapplied(run, record, sources, is_partial=is_partial)
            _update(backend, stack, sources=sources, secrets=secrets, applied_in_part=in_part)
            link_recorded_stack(journal, caller, stack, run, self.links, self.unit, gathered)
        if gathered and self.saves_plan:
            plan = ToolPlan(variables=gathered.sources.variables, is_partial=is_partial)
            keep_tool_plan(journal, stack, self.saves_plan, plan)
        _mask_across_links(backend, caller, stack, run, record)
        listed = self._listed(stack, run, caller)
        trusts_plans = baseline.takes_files and not in_part
        events = RunEvents(journal, stack, listed.id, run, trusts_plans=trusts_plans)
        for batch in pages(_appends(stack, run, states, baseline, events), _INSTANCES_IN_A_BATCH):
            _append(journal, stack, batch)
        forget_mended_drift(journal, stack, run, is_whole=self.succeeded and not is_partial)
        # Last of all, so that the next recording makes up for one that was cut short.
        claimed = backend.record(stack) or StackRecord()
        _update(
            backend,
            stack,
            versions=claimed.versions | _versions_taken(run, baseline),
            tool_serial=run.serial,
            unit=self.unit,
            tool_version=self.tool_version or claimed.tool_version,
            copied_secrets=remembering_copies(journal, stack, claimed).copied_secrets,
        )
        Claims(journal, Broker.beside(journal), lease_seconds=0).list_recorded(listed)
        return RecordedInto(stack)

    def _leaves_files_unapplied(
        self, run: RecordedRun, record: StackRecord | None, sources: bytes, *, is_partial: bool
    ) -> bool:
        """Return whether the run's `sources` may ask for changes that no run has made."""
        if run.wrote_state and not self.succeeded:
            return True
        if record is None or not record.sources:
            return run.targeted  # A stack's first files are taken to be production's.
        # An empty stack takes the files of any plan.
        is_only_planned = not (run.wrote_state or run.changes_nothing)
        if is_only_planned or is_partial:
            return record.applied_in_part or not has_inputs(record, sources)
        return False

    def _storable(self, saved: ToolPlan | None) -> Gathered | None:
        """Return the files, with each variable's origin and without the ephemeral values."""
        if self.files is None:
            return None
        gathered = self.files.parsed()
        declared, sources = gathered.config.root.variables, gathered.sources
        if saved:
            sources = replace(sources, variables=saved.variables)
        elif self.applies_plan:
            sources = without_restated_values(sources, declared)
        return gathered._replace(sources=without_ephemeral(sources, declared))

    def _listed(self, stack: str, run: RecordedRun, caller: Caller) -> Progress:
        """Return the run as `shadowplan runs` will list it."""
        sources = self.files.sources if self.files else Sources()
        return Progress(
            id=make_id("run", stack, os.urandom(9).hex()),
            stack=stack,
            kind="apply" if run.wrote_state or self.applies else "plan",
            status="succeeded" if self.succeeded else "failed",
            by=caller.name,
            message=self.message,
            commit=sources.commit,
            clean=sources.clean,
        )

    def _choose_stack(self, backend: Backend, caller: Caller, run: RecordedRun) -> str:
        if not self.unit:
            return self.stack
        for name in filter(caller.sees, (self.stack, *self.other_names)):
            record = backend.record(name)
            if record and self._holds_unit(record, run):
                return name
        return self.stack

    def _holds_unit(self, record: StackRecord, run: RecordedRun) -> bool:
        if record.lineage:
            return record.lineage == run.lineage
        if record.unit:
            return record.unit == self.unit
        # The stack is empty, and its format did not keep the unit.
        folder = unpack_sources(record.sources).cwd
        return self.files is not None and self.files.sources.cwd == folder


def _secrets_of(gathered: Gathered | None, run: RecordedRun) -> tuple[str, ...]:
    """Return the secrets among the stack's variables, and its providers' credentials.

    As for a managed stack, a setting that may be ephemeral is left out, since these are stored.
    """
    if gathered is None:
        return ()
    config = gathered.config
    values = root_values(config.root.variables, gathered.sources.variables, Problems())
    secrets = set(config.secrets_with(values))
    for setup in run.setups:
        block = setup.schema.block
        settings = Typed(block.type, block.codec.decode(setup.config), frozenset(setup.sensitive))
        secrets |= certain_credentials(block, settings)
    return tuple(sorted(secrets))


def _claimed(
    backend: Backend, caller: Caller, stack: str, run: RecordedRun, record: StackRecord | None
) -> StackRecord:
    """Make the stack the tool's. Once this is stored, no run but a refresh can start on it."""
    if _is_managed(backend, stack, record):
        raise InputError(f"shadowplan itself manages the stack {stack}. Name another with --stack.")
    if record and record.lineage not in ("", run.lineage):
        raise InputError(
            f"The stack {stack} was recorded from another state file. Name another with --stack."
        )
    record = record or StackRecord(recorded=True)
    return replace(
        record,
        lineage="" if run.is_empty else run.lineage,  # An empty stack is free for any state.
        versions=run.versions | record.versions,
        outputs=run.outputs,
        confined=record.confined or not caller.has_key,
    )


def _is_managed(backend: Backend, stack: str, record: StackRecord | None) -> bool:
    if record:
        return not record.recorded
    if backend.runs.lock_holder(stack):
        return True
    return any(not state.recorded for _, state in backend.journal.states(stack))


def _mask_across_links(
    backend: Backend, caller: Caller, stack: str, run: RecordedRun, before: StackRecord | None
) -> None:
    """Have the stack remember the secrets that it has read, and its readers those that it gave."""
    graph = Graph(backend.journal)
    objects = {found.subject.address: found.objects.get(CURRENT) for found in run.instances}
    _remember(backend, stack, secrets_read(graph, stack, objects))
    # Finding the readers takes every stack's links, and they know of the earlier names already.
    if sensitive_names(run.outputs) - sensitive_names(before.outputs if before else b"{}"):
        for reader in filter(caller.sees, graph.readers_of(stack)):
            answers = stored_answers(backend.journal, reader)
            with suppress(InputError):  # It has been deleted or taken over meanwhile.
                _remember(backend, reader, secrets_read(graph, reader, answers))


def _remember(backend: Backend, stack: str, secrets: set[str]) -> None:
    record = backend.record(stack) if secrets else None
    if record and record.recorded and not secrets.issubset(record.copied_secrets):
        _update(backend, stack, copied_secrets=tuple(sorted(secrets.union(record.copied_secrets))))


def _update(backend: Backend, stack: str, **fields: object) -> None:
    """Change the stack's record, and the copy of it that shadows read."""

    def updated(record: StackRecord | None) -> StackRecord:
        if not (record and record.recorded):
            raise InputError(f"The stack {stack} was deleted or taken over meanwhile.")
        return replace(record, **fields)

    update_stack_record(backend.journal, stack, updated)
    if record := backend.record(stack):
        put_files(backend.journal, stack, StackFiles.of(record))


def _appends(
    stack: str,
    run: RecordedRun,
    states: Mapping[str, InstanceState],
    baseline: Baseline,
    events: RunEvents,
) -> Iterator[list[Append]]:
    """Yield the events of each instance."""
    for instance in run.instances:
        address = instance.subject.address
        takes_state = baseline.takes_state(address, was_planned=instance.was_planned)
        own = events.of_instance(
            instance,
            states.get(address, EMPTY),
            takes_state=takes_state,
            was_changed_unseen=baseline.was_changed_unseen(address),
        )
        yield [Append(stack=stack, address=address, event=event) for event in own]
    present = {instance.subject.address for instance in run.instances}
    for address in states.keys() - present - set(run.unwatched):
        if baseline.takes_state(address, was_planned=False):
            own = events.of_vanished(states[address])
            yield [Append(stack=stack, address=address, event=event) for event in own]


def _append(journal: Journal, stack: str, instances: list[list[Append]]) -> None:
    batch = [append for appends in instances for append in appends]
    # Redis looks for an earlier attempt among all the events after `since`.
    heads = journal.heads(stack, [append.address for append in batch])
    journal.append(
        [replace(append, since=head.number) for append, head in zip(batch, heads, strict=True)]
    )


def _versions_taken(run: RecordedRun, baseline: Baseline) -> dict[str, str]:
    """Return the version of each provider whose view of an instance has become its state."""
    versions = {}
    for instance in run.instances:
        subject = instance.subject
        if instance.steps and baseline.takes_state(
            subject.address, was_planned=instance.was_planned
        ):
            versions[subject.source] = subject.version
    return versions
