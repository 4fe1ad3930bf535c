"""One plan of one stack in a preview: the candidate's or the control's.

It runs production's planner and job bodies. A provider is asked only where its answer could differ
from the journal's. Everything else, and whatever fails, is answered as it stands, so that all that
depends on it is still tried.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from shadowplan.addresses import parse_config_resource
from shadowplan.addresses.sources import BUILTIN, short_source
from shadowplan.config.model import Config, Node
from shadowplan.config.path_arguments import FILE_PROVIDERS
from shadowplan.config.remote_outputs import REMOTE_STATE
from shadowplan.errors import InputError, ShadowplanError
from shadowplan.formats.plan_view import OutputValue
from shadowplan.journal.stack_files import StackFiles
from shadowplan.language.problems import ConfigError, Problem
from shadowplan.lifecycle.jobs import Action, AnyJob, Change, DiffJob, Marked, Result
from shadowplan.lifecycle.objects import marked, read_object
from shadowplan.lifecycle.provider import PLAN, VALIDATE
from shadowplan.lifecycle.steps.proposed import proposed_new
from shadowplan.planning.basis import Basis, basis_of
from shadowplan.planning.closing import blocks_of
from shadowplan.planning.jobs import JobOutcome, Performer
from shadowplan.planning.memory import Memory, MemoryRun
from shadowplan.planning.model import Goal, JobId, workspace_of
from shadowplan.planning.moves import find_moves
from shadowplan.planning.outputs import evaluate_all
from shadowplan.planning.planner import Planner
from shadowplan.planning.tasks.diffs import Diff
from shadowplan.planning.tasks.task import Task
from shadowplan.planning.world import Setup
from shadowplan.providers.catalog import Build
from shadowplan.providers.grants import INERT_PROVIDERS
from shadowplan.records.events import Effect, InstanceState
from shadowplan.replay.filters import Filters
from shadowplan.replay.preview import data_sources
from shadowplan.replay.preview.configs import is_same_config
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.impacts import OUT_OF_REACH, Gap, InstancePlan
from shadowplan.replay.preview.model import StackTask
from shadowplan.replay.preview.provider_client import ConfiguredBuild, PlanRequest, ProviderAnswer
from shadowplan.replay.preview.remote_states import PreviewRemoteStates
from shadowplan.replay.preview.renamed_reads import renamed_reads
from shadowplan.replay.preview.scratch import ScratchFolder
from shadowplan.replay.preview.unit_dependencies import UnitInputs
from shadowplan.replay.preview.versions import PreviewedVersion
from shadowplan.replay.preview.world import PreviewWorld
from shadowplan.secrets.digests import certain_credentials, credential_paths
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.stored import change_secrets, marked_secrets
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import UNKNOWN, is_known

# Their objects are in state or in the stack's folder, so there is no API to ask about drift.
_LOCAL_PROVIDERS = INERT_PROVIDERS | FILE_PROVIDERS | {BUILTIN}

# Says whether a job must go to its provider even if its config is the one last applied.
LookAgain = Callable[[JobId, InstancePlan, Setup], bool]
_Asked = tuple[PlanRequest, ProviderAnswer]


@dataclass(frozen=True, slots=True)
class PreviewedStack:
    """What the two plans of one stack have in common."""

    context: PreviewContext
    task: StackTask
    filters: Filters
    files: StackFiles
    states: Mapping[str, InstanceState]
    control: PreviewedVersion
    candidate: PreviewedVersion
    named_candidates: Mapping[str, Build]
    on_trial: frozenset[str]  # The sources of the providers whose version changes.
    unit_inputs: UnitInputs
    planned_at: str
    # What providers have answered, by address and by whether the candidate asked.
    answers: dict[tuple[str, bool], list[_Asked]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.task.stack

    @property
    def may_have_the_proposal(self) -> bool:
        """Whether its files may be the proposal's own already, though not all were applied."""
        return self.files.applied_in_part and self.task.proposal is not None and not self.task.whole

    @property
    def first_upgraded(self) -> str:
        """The source of a provider that changes its version, if any. A new provider does not."""
        return min(self.on_trial & self.control.provider_versions.keys(), default="")


@dataclass(slots=True)
class SidePlan:
    instances: dict[JobId, InstancePlan] = field(default_factory=dict)
    addresses: frozenset[str] = frozenset()  # Those in state that it set out to plan.
    problems: list[Problem] = field(default_factory=list)
    failed_checks: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, OutputValue] = field(default_factory=dict)
    planner: Planner | None = None


class Side(Performer):
    """Plans one version of a stack."""

    def __init__(self, stack: PreviewedStack, version: PreviewedVersion) -> None:
        self.version = version
        self.graph = stack.context.graph(version.config)
        self.moved_from = find_moves(version.config, stack.states)
        self.renamed_reads = renamed_reads(
            stack.control.config, version.config, stack.states, self.moved_from
        )
        self.moved_from |= self.renamed_reads
        self.outcome = SidePlan()
        self._stack = stack
        self._folder = ScratchFolder(
            version, stack.control.config.bundle, stack.files, stack.states
        )
        self.world = PreviewWorld(
            version, self._folder, lambda source: self._provider_settings(source)[0]
        )
        upstream = stack.task.upstream if version is stack.candidate else {}
        self.remote_states = PreviewRemoteStates(
            stack.context, stack.name, stack.files, version.sources, upstream, self.world.secrets
        )
        self._look_again: LookAgain = lambda *_: False
        self._settings: dict[int, tuple[Setup, bytes, tuple[str, ...]]] = {}

    @cached_property
    def basis(self) -> Basis:
        """Return what a plan rests on, or raise `ConfigError` if the variables do not fit."""
        stack, version = self._stack, self.version
        goal = Goal(
            stack.name,
            refresh=stack.task.options.refresh,
            moved_from=self.moved_from,
            planned_at=stack.planned_at,
            workspace=workspace_of(stack.name),
        )
        basis = basis_of(goal, version.config, version.sources, self.world)
        self.world.secrets.update(basis.secrets(), stack.unit_inputs.secrets)
        if version is stack.candidate and stack.unit_inputs.unknown:
            variables = stack.unit_inputs.with_unknowns(basis.variables, version.config)
            basis = dataclasses.replace(basis, variables=variables)
        return basis

    def plan(self, wanted: Iterable[Node], look_again: LookAgain) -> SidePlan:
        """Plan these nodes, all that they need, and every instance whose block is gone."""
        outcome, self._look_again = self.outcome, look_again
        config = self.graph.narrowed(wanted)
        states = self._states_for(config)
        outcome.addresses = frozenset(states)
        moves = {new: old for new, old in self.moved_from.items() if old in states}
        try:
            goal = self.basis.goal._replace(moved_from=moves)
            basis = dataclasses.replace(self.basis, goal=goal, config=config)
            run = MemoryRun(basis, Memory(states), self, self._stack.context.threads)
            outcome.planner = planner = run.planner
            errors = run.plan().errors
            for job in sorted(errors):
                self._note(errors[job], job.address)
            evaluated = evaluate_all(
                planner, planner.planned, blocks_of(job.address for job in errors)
            )
            outcome.outputs, outcome.failed_checks = evaluated.outputs, evaluated.failed_checks
            for error in evaluated.errors:
                self._note(error)
        except InputError as error:
            self._note(error)
        return outcome

    @cached_property
    def planned_secrets(self) -> Secrets:
        """The providers' credentials, and what is sensitive in the instances that were planned.

        A proposal may add such a value and use it again without a mark. No record has it yet.
        Read this only once the plan has ended.
        """
        secrets = Secrets()
        for setup, _, _ in self._settings.values():
            block = self.version.schemas(short_source(setup.ref.source)).provider.block
            secrets.add(certain_credentials(block, setup.config))
        for plan in self.outcome.instances.values():
            if not _is_at_rest(plan):
                secrets.add(marked_secrets(plan.job.config, plan.schema))
            if plan.change:
                secrets.add(change_secrets(plan.change, plan.schema))
        return secrets

    def shortcut(self, job: JobId, diff: Diff) -> JobOutcome | None:
        """Leave an instance as state has it, if nothing about it calls for a plan."""
        plan = self.outcome.instances[job] = self._new_plan(diff)
        plan.is_looked_at_again = self._look_again(job, plan, diff.task.setup)
        has_conditions = diff.wanted and (diff.wanted.postconditions or diff.wanted.check)
        if plan.subject.type == REMOTE_STATE or has_conditions:
            return None
        return JobOutcome() if _is_at_rest(plan) else None

    def perform(self, job: JobId, task: Task[AnyJob], before_call: Effect) -> Result:
        plan = self.outcome.instances[job]
        self.world.secrets.update(task.secrets)
        if plan.subject.mode == "data" and plan.job.config:
            self._plan_data_source(plan, plan.job.config, task.setup)
        elif plan.job.config is None:
            if plan.is_looked_at_again and plan.subject.mode == "managed":
                self._ask(plan, task.setup)
        elif self._is_edited_remote_object(plan):
            self._plan_edit(plan, task.setup)
        elif not _is_at_rest(plan):
            self._ask(plan, task.setup)
        is_guess = plan.subject.mode == "data" and not plan.is_read and not plan.is_deferred
        if plan.answer and not plan.has_failed and not is_guess:
            return replace(plan.answer.result, diagnostics=())
        is_unknown = plan.is_deferred or (plan.gap is not None and plan.gap.is_unknown)
        return _as_it_stands(plan.job, task.schema, is_known=not is_unknown)

    def _states_for(self, narrowed: Config) -> Mapping[str, InstanceState]:
        states, whole = self._stack.states, self.version.config
        if narrowed is whole:
            return states
        moved_to = {old: new for new, old in self.moved_from.items()}
        kept = {}
        for address, state in states.items():
            block = parse_config_resource(moved_to.get(address, address))
            if block in narrowed.resources or block not in whole.resources:
                kept[address] = state
        return kept

    def _note(self, error: ShadowplanError, address: str = "") -> None:
        problems = error.problems if isinstance(error, ConfigError) else [Problem(str(error))]
        for problem in problems:
            placed = dataclasses.replace(problem, address=problem.address or address)
            self.outcome.problems.append(placed)

    def _new_plan(self, diff: Diff) -> InstancePlan:
        job, schema = diff.task.job, diff.task.schema
        applied = None if job.deposed else diff.state.applied
        applied_schema = self._stack.context.records.schema(applied.schema) if applied else schema
        plan = InstancePlan(replace(job, provisioners=()), schema, applied, applied_schema)
        if applied and applied.config and job.stored and job.config and not job.stored_as:
            plan.is_unchanged = is_same_config(job.config, schema, applied.config, applied_schema)
        return plan

    def _is_edited_remote_object(self, plan: InstancePlan) -> bool:
        """Return whether the proposal edits an object that may have drifted, and is not read yet.

        A roll-out's preview leaves drift unseen, so that a plan which shows any is held.
        """
        task, job = self._stack.task, plan.job
        if self.version is not self._stack.candidate or task.proposal is None or task.whole:
            return False
        if plan.is_unchanged or plan.is_looked_at_again:
            return False
        return job.refresh and job.stored is not None and job.subject.source not in _LOCAL_PROVIDERS

    def _plan_edit(self, plan: InstancePlan, setup: Setup) -> None:
        """Plan an edit against the real object, since the edit may only follow drift.

        If that object cannot be read here, the stored one still shows what the edit would do.
        """
        plan.is_looked_at_again = True
        self._ask(plan, setup)
        if plan.has_failed or plan.is_lost:
            was_read = plan.answer and plan.answer.method in (VALIDATE, PLAN) and not plan.is_lost
            plan.is_looked_at_again, plan.could_not_refresh = False, not was_read
            self._ask(plan, setup)
        elif plan.answer and not plan.answer.result.drift:
            plan.is_looked_at_again = False  # The control would learn nothing from a second read.

    def _plan_data_source(self, plan: InstancePlan, config: Marked, setup: Setup) -> None:
        subject, value = plan.subject, plan.schema.codec.decode(config.value)
        if plan.job.dependency_pending or not is_known(value):
            plan.is_deferred = True
            return
        if subject.type == REMOTE_STATE:
            self.remote_states.answer(plan, value)
            return
        if plan.is_unchanged and not plan.is_looked_at_again:
            return
        paths = {}
        if data_sources.reads_files(subject.source, subject.mode):
            paths = self._folder.paths_for(value)
        bundle = self.version.config.bundle
        is_named = data_sources.is_named(subject, self._stack.task.options.read_data)
        plan.is_read = is_named or data_sources.is_plain_look_up(subject, value | paths, bundle)
        if plan.is_read and (why := self._folder.why_unreadable(plan, value | paths)):
            plan.is_read, plan.gap = False, Gap(OUT_OF_REACH, why, not plan.is_unchanged)
            return
        if plan.is_read:
            self._ask(plan, setup, paths)
            return
        plan.gap = Gap(data_sources.not_read(subject.type), is_unknown=not plan.is_unchanged)
        if not plan.is_unchanged or subject.source in self._stack.on_trial:
            self._ask(plan, setup)  # Its provider can still validate the config.

    def _ask(self, plan: InstancePlan, setup: Setup, paths: Mapping[str, str] = {}) -> None:
        job, is_data = plan.job, plan.subject.mode == "data"
        job = replace(job, refresh=job.refresh and plan.is_looked_at_again)
        if job.stored and job.subject.source in self._stack.on_trial:
            # Both versions upgrade the state, so that both are asked the same.
            job = replace(job, stored=replace(job.stored, build=""))
        data_answer = None
        if not plan.is_read:
            data_answer = job.config.value if is_data and job.config else b""
        settings, plan.withheld = self._provider_settings(setup)
        grant, folder = self._folder.place_for(plan)
        configured = ConfiguredBuild(
            self.version.build(job.subject.source), settings, grant, folder
        )
        request = PlanRequest(configured, job, plan.schema, data_answer, paths)
        plan.answer = self._answer(request)

    def _answer(self, request: PlanRequest) -> ProviderAnswer:
        """Ask a provider, unless an earlier plan of this version has asked the same."""
        stack = self._stack
        key = request.job.subject.address, self.version is stack.candidate
        asked = stack.answers.setdefault(key, [])
        for earlier, answer in asked:
            if earlier == request:
                return answer
        answer = stack.context.providers.plan(request)
        asked.append((request, answer))
        return answer

    def _provider_settings(self, setup: Setup) -> tuple[bytes, tuple[str, ...]]:
        """Return what to configure a provider with, and the names of the settings that it lacks."""
        # An evaluation gives one setup again and again. Holding it keeps its id from being reused.
        if id(setup) not in self._settings:
            stack, source = self._stack, short_source(setup.ref.source)
            block = other_block = self.version.schemas(source).provider.block
            other = stack.control if self.version is stack.candidate else stack.candidate
            if source in stack.on_trial and source in other.provider_versions:
                other_block = other.schemas(source).provider.block
            overrides = stack.context.overrides
            settings = overrides.shadowed(
                setup.config.value,
                block,
                credential_paths(block, setup.config),
                overrides.matching(source, stack.name, setup.ref.alias),
            )
            encoded = settings.encoded_for(block, other_version=other_block)
            self._settings[id(setup)] = setup, encoded, settings.withheld
        return self._settings[id(setup)][1:]


def _is_at_rest(plan: InstancePlan) -> bool:
    """Return whether the journal can answer for an instance that its block still asks for."""
    job = plan.job
    is_forced = job.replace_reason or job.dependency_pending or (job.stored and job.stored.tainted)
    return plan.is_unchanged and not plan.is_looked_at_again and not is_forced


def _as_it_stands(job: DiffJob, schema: Schema, *, is_known: bool) -> Result:
    """Return a result for a job that no provider planned, for other jobs to refer to."""
    block, stored = schema.block, job.stored
    before = Marked()
    if stored:
        typed = read_object(stored, schema)
        before = marked(block, typed.value, typed.sensitive)
    if job.config is None:
        action: Action = "forget" if job.forget else "delete"
        return Result(object=stored, change=Change(action=action, before=before))
    if stored and is_known:
        return Result(object=stored, change=Change(action="no-op", before=before, after=before))
    value = proposed_new(block, prior=UNKNOWN, config=block.codec.decode(job.config.value))
    action = "read" if job.subject.mode == "data" else "create"
    after = marked(block, value, job.config.sensitive)
    return Result(object=stored, change=Change(action=action, after=after))
