"""The planner's world and its jobs' results, as the journal has them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from shadowplan.addresses import Address
from shadowplan.addresses.sources import short_source
from shadowplan.errors import ProviderError
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.jobs import AnyJob, DiffJob, Marked, Result
from shadowplan.lifecycle.provider import ProviderProtocol
from shadowplan.planning.answers import Answering
from shadowplan.planning.cited_schemas import Cited, CitedSchemas
from shadowplan.planning.jobs import Performer
from shadowplan.planning.model import JobId, Stage
from shadowplan.planning.records import PhaseRecord
from shadowplan.planning.tasks.messages import outcome_unknown
from shadowplan.planning.tasks.task import Task
from shadowplan.planning.world import Setup
from shadowplan.records.events import Effect, InstanceState, JobEvent
from shadowplan.replay.engine.run_findings import OutOfReach, RunFindings
from shadowplan.replay.records import Records
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import UNKNOWN, Typed


class JournalPerformer(Performer):
    def __init__(
        self,
        records: Records,
        record: PhaseRecord,
        events: Mapping[str, JobEvent],
        found: RunFindings,
    ) -> None:
        self._records = records
        self._record = record
        self._events = events
        self._found = found
        self._expected = {*record.planned, *(job for gate in record.gates for job in gate.jobs)}

    def perform(self, job: JobId, task: Task[AnyJob], before_call: Effect) -> Result:
        record, event = self._record, self._events.get(str(job))
        if str(job) in record.held:  # A late answer has settled the doubt since.
            raise outcome_unknown(record.goal.stack, job.address)
        if event is None or event.result is None or event.job is None:
            if str(job) in self._expected and str(job) not in record.failed:
                raise OutOfReach
            if str(job) not in record.failed:
                self._found.job(job, in_production=False)
            raise ProviderError("It has no result in production.")
        self._found.secrets.update(task.secrets)
        self._found.inputs(job, event.job, task)
        known = record.planned.get(str(job))
        provider = event.effect.provider if event.effect else None
        if known:
            provider = known[0]
        setup = self._records.provider_setup(event.provider_setup)
        self._found.provider(job, provider, setup, task)
        if (
            str(job) in record.failed
            and not event.result.errors
            and not isinstance(event.job, DiffJob)
        ):
            raise ProviderError("It failed in production after its call.")
        return event.result

    def is_on_record(self, job: JobId, task: Task[DiffJob], state: InstanceState) -> bool:
        return self._record.planned.get(str(job), (None, False))[1]


class _Build(NamedTuple):
    source: str
    version: str
    digest: str


class RecordedWorld:
    """Answers the planner from a phase's record.

    An ephemeral value was never recorded, so it is unknown here, which matches anything.
    """

    def __init__(
        self, records: Records, rules: Rules, record: PhaseRecord, secrets: set[str]
    ) -> None:
        self.has_hooks = record.has_hooks
        self.customizes = rules.customizes
        self.secrets = secrets
        self.answers = record.answers
        self._records = records
        self._record = record
        self._schemas: dict[str, CitedSchemas] = {}

    def build(self, source: str) -> _Build:
        return _Build(short_source(source), *self._record.builds[short_source(source)])

    def schemas(self, source: str) -> CitedSchemas:
        if source not in self._schemas:
            cited = self._record.schemas.get(short_source(source), Cited())
            self._schemas[source] = CitedSchemas(cited, self._records.schema)
        return self._schemas[source]

    def digest(self, data: bytes) -> str:
        return hashlib.sha256(data).hexdigest()

    def answer(self, question: str, make: Callable[[], str], given: str = "") -> str | None:
        return self.answers.get(question)

    def written(self, question: str, place: str) -> Mapping[str, bytes]:
        return (
            self._records.bundle(self.answers[question]).files if question in self.answers else {}
        )

    def note_secrets(self, texts: Iterable[str]) -> None:
        self.secrets.update(texts)

    def functions(self, source: str, *, recorded: bool) -> ProviderProtocol:
        return Answering(self, source, None)

    def configured_functions(
        self, setup: Setup, stage: Stage, *, recorded: bool
    ) -> ProviderProtocol:
        return Answering.configured(self, setup, stage, None)

    def open(self, address: Address, setup: Setup, schema: Schema, config: Marked) -> Typed:
        return Typed(schema.block.type, UNKNOWN)
