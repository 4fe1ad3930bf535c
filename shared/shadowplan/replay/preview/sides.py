"""One plan of one stack in a preview: the candidate's or the control's.

A provider is asked only where the answer could differ from the journal's. Everything else, and
whatever fails, is answered as unchanged, so that all that depends on it is still tried.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.addresses import Address
from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import check
from shadowplan.config.folders import written_at
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config
from shadowplan.errors import InputError, ShadowplanError
from shadowplan.formats.plan_view import OutputValue
from shadowplan.language.problems import ConfigError, Problem, Problems
from shadowplan.lifecycle.jobs import Action, AnyJob, Change, DiffJob, Marked, Result
from shadowplan.lifecycle.objects import marked, read_object
from shadowplan.lifecycle.provider import Provider
from shadowplan.lifecycle.steps.proposed import proposed_new
from shadowplan.lifecycle.validation import validate
from shadowplan.planning.basis import basis_of
from shadowplan.planning.closing import blocks_of
from shadowplan.planning.jobs import Performer
from shadowplan.planning.memory import Memory, MemoryRun
from shadowplan.planning.model import Goal, JobId, Stage, workspace_of
from shadowplan.planning.moves import find_moves
from shadowplan.planning.outputs import evaluate_all
from shadowplan.planning.tasks.task import Task
from shadowplan.planning.world import Setup
from shadowplan.providers.catalog import Build
from shadowplan.providers.pool import Unconfigured
from shadowplan.providers.schemas import ProviderSchemas
from shadowplan.records.events import Applied, Effect, InstanceState
from shadowplan.replay.preview import data_sources
from shadowplan.replay.preview.bench import Bench
from shadowplan.replay.preview.configs import same_config
from shadowplan.replay.preview.questions import ProviderAnswer, Question
from shadowplan.replay.preview.staging import staged_config
from shadowplan.secrets.digests import credential_paths
from shadowplan.values.schema import Schema
from shadowplan.values.value import UNKNOWN, Typed, is_known


class Version(NamedTuple):
    """Files and providers to plan a stack with."""

    config: Config
    sources: Sources
    builds: Mapping[str, Build]


class Tried(NamedTuple):
    """What became of one diff job. With no `answer`, the journal stood in for its provider."""

    question: Question
    setup: Setup
    answer: ProviderAnswer | None = None
    unchanged: bool = True  # Its config is the one last applied.
    uncovered: str = ""
    withheld: tuple[str, ...] = ()


@dataclass(slots=True)
class SidePlan:
    tried: dict[JobId, Tried] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    outputs: dict[str, OutputValue] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)
    moved_from: Mapping[str, str] = field(default_factory=dict)


class Side(Performer):
    """`asks` says which jobs go to their provider even with an unchanged config. `folder` gives the
    one to work in: for a data source, or for a resource."""

    def __init__(
        self,
        bench: Bench,
        stack: str,
        states: Mapping[str, InstanceState],
        version: Version,
        other: Mapping[str, Build],
        asks: Callable[[JobId, Tried], bool],
        folder: Callable[[Version, bool], Path | None],
    ) -> None:
        self.has_hooks = False
        self._bench = bench
        self._stack = stack
        self._states = states
        self._version = version
        self._other = other
        self._asks = asks
        self._folder = partial(folder, version)
        self._outcome = SidePlan()
        self._staged: dict[int, tuple[Setup, bytes, tuple[str, ...]]] = {}

    def plan(self, *, checking: bool = True) -> SidePlan:
        config, outcome = self._version.config, self._outcome
        outcome.moved_from = find_moves(config, self._states)
        goal = Goal(
            self._stack,
            refresh=self._bench.settings.refresh,
            moved_from=outcome.moved_from,
            workspace=workspace_of(self._stack),
        )
        if checking:
            key = config, *self._version.builds.values()
            checked = self._bench.checked.get(key, self._check)
            outcome.problems, outcome.warnings = checked.errors, checked.warnings
        try:
            basis = basis_of(goal, config, self._version.sources, self)
            outcome.secrets = basis.secrets()
            run = MemoryRun(basis, Memory(self._states), self, self._bench.threads)
            errors = run.plan().errors
            for job, error in errors.items():
                self._note(error, job.address)
            unfinished = blocks_of(job.address for job in errors)
            evaluated = evaluate_all(run.planner, run.planner.planned, unfinished)
            outcome.outputs = evaluated.outputs
            for error in evaluated.errors:
                self._note(error, "")
        except InputError as error:
            self._note(error, "")
        return outcome

    def _check(self) -> Problems:
        return check(
            self._version.config,
            self.schemas,
            lambda source, kind, type_, schema, config: validate(
                schema, self.functions(source, recorded=False), kind, type_, config
            ),
            every=True,
            recorded=True,
        )

    def _note(self, error: ShadowplanError, address: str) -> None:
        problems = error.problems if isinstance(error, ConfigError) else [Problem(str(error))]
        self._outcome.problems += [
            dataclasses.replace(one, address=one.address or address) for one in problems
        ]

    # As the planner's performer.

    def perform(self, job_id: JobId, task: Task[AnyJob], before_call: Effect) -> Result:
        job, schema = task.job, task.schema
        assert isinstance(job, DiffJob)
        state = self._states.get(self._outcome.moved_from.get(job_id.address, job_id.address))
        applied = state.applied if state and not job.deposed else None
        config = job.config
        job = replace(job, config=config, provisioners=(), hooks=False)
        recorded = self._bench.records.schema(applied.schema) if applied else schema
        unchanged = bool(
            applied and job.stored and same_config(config, schema, applied.config, recorded)
        )
        question = Question(
            Applied(
                subject=job.subject,
                schema="",
                provider_setup="",
                config=config,
                lifecycle=job.lifecycle,
            ),
            job.stored,
            recorded if job.subject.mode == "data" else schema,
            False,
            data_sources.is_named(job.subject, self._bench.settings.read_data),
            job,
        )
        tried = Tried(question, task.setup, unchanged=unchanged)
        asked = self._asks(job_id, tried)
        tried = tried._replace(question=question._replace(refresh=job.refresh and asked))
        tainted = job.stored and job.stored.tainted
        quiet = (
            unchanged and not tainted and not job.replace_reason and not job.dependency_pending
        ) or config is None
        if job.import_id or job.stored_as:
            tried = tried._replace(
                uncovered="a preview does not import objects, or move them to another type"
            )
        elif not quiet or (asked and (config or job.subject.mode != "data")):
            tried = self._ask(tried, task)
        self._outcome.tried[job_id] = tried
        answer = tried.answer
        if answer and not answer.result.errors and not (tried.uncovered and not unchanged):
            return replace(answer.result, diagnostics=())
        return _as_it_stands(job, schema, known=unchanged or not tried.uncovered)

    def _ask(self, tried: Tried, task: Task[AnyJob]) -> Tried:
        question, bench, subject = tried.question, self._bench, task.job.subject
        config = question.applied.config
        if subject.mode == "data" and config:
            value = task.schema.codec.decode(config.value)
            plain = data_sources.is_plain_look_up(
                subject,
                task.schema.block,
                value,
                self._version.config.bundle,
            )
            deferred = not is_known(value) or (question.job and question.job.dependency_pending)
            question = question._replace(reads=question.read_data or plain)
            if not question.reads and not deferred:
                tried = tried._replace(uncovered=data_sources.unread(subject.type))
        settings, withheld = self._settings(task.setup)
        build, folder = self.build(subject.source), self._folder(subject.mode == "data")
        answer = bench.asker.ask(build, settings, question, folder)
        if answer.result.errors and not answer.crashed and not answer.refused:
            answer = bench.asker.ask(build, settings, question, folder)
        return tried._replace(question=question, answer=answer, withheld=withheld)

    def _settings(self, setup: Setup) -> tuple[bytes, tuple[str, ...]]:
        if id(setup) not in self._staged:
            source = short_source(setup.ref.source)
            staging, block = self._bench.staging(source), self.schemas(source).provider.block
            other = self._bench.pool.schemas(self._other.get(source) or self.build(source))
            redacted = credential_paths(block, setup.config)
            chosen = staging.chosen(self._stack, setup.ref.alias)
            staged = staging.stage(setup.config.value, redacted, block, chosen)
            config = staged_config(staged, recorded=block, block=block, other=other.provider.block)
            self._staged[id(setup)] = setup, config, tuple(staged.withheld)
        return self._staged[id(setup)][1:]

    # As its world.

    def customizes(self, type_: str) -> bool:
        return False

    def build(self, source: str) -> Build:
        return self._version.builds[short_source(source)]

    def schemas(self, source: str) -> ProviderSchemas:
        return self._bench.pool.schemas(self.build(source))

    def digest(self, data: bytes) -> str:
        return hashlib.sha256(data).hexdigest()

    def answer(self, question: str, make: Callable[[], str]) -> str | None:
        return None

    def written(self, question: str, place: str) -> Mapping[str, bytes]:
        root = self._folder(True)
        return written_at(root, place, self._version.config.bundle) if root else {}

    def note_secrets(self, texts: Iterable[str]) -> None:
        self._outcome.secrets.update(texts)

    def functions(self, source: str, *, recorded: bool) -> Provider:
        return Unconfigured(self._bench.pool, self.build(source))

    def configured_functions(self, setup: Setup, stage: Stage, *, recorded: bool) -> Provider:
        return self.functions(setup.ref.source, recorded=recorded)

    def open(self, address: Address, setup: Setup, schema: Schema, config: Marked) -> Typed:
        """Opening one may mint something."""
        return Typed(schema.block.type, UNKNOWN)


def _as_it_stands(job: DiffJob, schema: Schema, *, known: bool) -> Result:
    block, stored = schema.block, job.stored
    typed = read_object(stored, schema) if stored else None
    before = marked(block, typed.value, typed.sensitive) if typed else Marked()
    if job.config is None:
        action: Action = "forget" if job.forget else "delete"
        return Result(object=stored, change=Change(action=action, before=before))
    if typed and known:
        return Result(object=stored, change=Change(action="no-op", before=before, after=before))
    value = proposed_new(block, prior=UNKNOWN, config=block.codec.decode(job.config.value))
    after = marked(block, value, job.config.sensitive)
    return Result(
        object=stored,
        change=Change(action="read" if job.subject.mode == "data" else "create", after=after),
    )
