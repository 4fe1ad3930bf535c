"""Jobs as journal events, less what must never be stored."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from shadowplan.addresses.sources import short_source
from shadowplan.journal.recording import record_provider_setup
from shadowplan.journal.store import Journal
from shadowplan.lifecycle import sensitivity
from shadowplan.lifecycle.jobs import Lifecycle, Subject
from shadowplan.lifecycle.objects import read_object
from shadowplan.providers.cache import file_digest
from shadowplan.providers.mirror import provider_name
from shadowplan.records.events import Applied, Call, JobEvent
from shadowplan.secrets.digests import (
    credential_paths,
    journal_call,
    journal_job,
    texts_at,
)
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.stored import job_values
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import Typed
from shadowplan_workers.recorder.attribution.calls import Calls
from shadowplan_workers.recorder.attribution.histories import ObjectHistory
from shadowplan_workers.recorder.journalling.decisions import marks_of, refreshed_object
from shadowplan_workers.recorder.journalling.jobs import RecordedJob
from shadowplan_workers.recorder.tool.installed import InstalledProvider
from shadowplan_workers.recorder.tool.state_and_plan import StateAndPlan


class Events:
    def __init__(
        self,
        journal: Journal,
        run: str,
        providers: Mapping[str, InstalledProvider],
        calls: Calls,
        reported: StateAndPlan,
        histories: list[ObjectHistory],
    ) -> None:
        self.run = run
        self._journal = journal
        self._providers = providers
        self._calls = calls
        self._reported = reported
        self._histories = histories
        self._builds = {source: file_digest(providers[source].binary) for source in calls.schemas}
        self._setups: dict[tuple[str, bytes], tuple[str, set[str]]] = {}

    def subject(self, stack: str, history: ObjectHistory) -> Subject:
        kind = history.kind
        return Subject(
            stack=stack,
            address=str(history.address),
            type=kind.name,
            mode=kind.mode,
            source=short_source(kind.source),
            version=self._providers[kind.source].version,
            build=self._builds[kind.source],
        )

    def event(self, history: ObjectHistory, step: RecordedJob) -> JobEvent:
        event = JobEvent(run=self.run, failure=step.failure, recorded=True)
        if not step.job:
            return event
        schema, keyring = history.kind.schema, self._journal.keyring
        setup, credentials = self._setup(history.kind.source, step.calls[-1].settings)
        event = replace(
            event,
            job=step.job,
            schema=self._journal.put_schema(schema),
            provider_setup=setup,
            calls=tuple(one.call for one in step.calls),
            result=step.result,
        )
        if any("diagnostics" in one.response for one in step.calls):
            event = _scrubbed(event, history, credentials)
        if schema.block.has_write_only:
            calls = tuple(journal_call(call, schema, keyring) for call in event.calls)
            event = replace(event, job=journal_job(step.job, schema, keyring), calls=calls)
        return event

    def _setup(self, source: str, settings: bytes) -> tuple[str, set[str]]:
        if (source, settings) not in self._setups:
            schema = self._calls.schemas[source].provider
            value = schema.codec.decode(settings)
            others = set(map(provider_name, self._providers)) - {provider_name(source)}
            names = self._reported.declarations.secret_settings(others, self._sensitive_attributes)
            marked = {*schema.block.find(value, lambda name, _: name in names)}
            marked |= {(name,) for name in names & schema.block.blocks.keys()}
            config = Typed(
                schema.block.type, value, frozenset(marked.union(self._secrets.paths_in(value)))
            )
            build = (short_source(source), self._providers[source].version, self._builds[source])
            self._setups[source, settings] = (
                record_provider_setup(self._journal, build, schema, config),
                texts_at(value, credential_paths(schema.block, config)),
            )
        return self._setups[source, settings]

    @cached_property
    def _sensitive_attributes(self) -> frozenset[str]:
        """Each TYPE.ATTRIBUTE in which the schema, the plan or the state marks anything."""
        found: set[str] = set()
        for kind in self._calls.kinds.values():
            block = kind.schema.block
            names = [name for name, one in block.attributes.items() if one.sensitive]
            names += [name for name, one in block.nested.items() if one.block.has_sensitive]
            found.update(f"{kind.name}.{name}" for name in names)
        # Not from the histories: a type with no calls, such as terraform_data, has none.
        reported = self._reported
        marks = [(entry.address, entry.sensitive) for entry in reported.plan or ()]
        for state in filter(None, (reported.before, reported.after)):
            marks += [(one.address, marks_of(one.current)) for one in state.instances]
        found.update(f"{one.type}.{path[0]}" for one, paths in marks for path in paths if path)
        return frozenset(found)

    @cached_property
    def _secrets(self) -> Secrets:
        """The sensitive values of resources and data sources."""
        found: set[str] = set()
        for history in self._histories:
            schema, values = history.kind.schema, []
            if history.entry and history.entry.sensitive:
                found |= texts_at(history.entry.after, history.entry.sensitive)
            managed = refreshed_object(history) if history.kind.mode != "data" else None
            for stored in filter(None, (history.before, managed, history.after)):
                if stored.sensitive or schema.block.has_sensitive:
                    values.append(read_object(stored, schema))
            found.update(*(texts_at(one.value, one.sensitive) for one in values))
        return Secrets(found)


def applied_after(event: JobEvent, step: RecordedJob, earlier: Applied | None) -> Applied | None:
    """A config that is only a stand-in gives way to one that was recorded before."""
    job = event.job
    if job is None:
        return earlier
    config = getattr(job, "config", None)
    fresh = Applied(
        subject=job.subject,
        schema=event.schema,
        provider_setup=event.provider_setup,
        config=config,
        lifecycle=getattr(job, "lifecycle", Lifecycle()),
    )
    if not earlier or not earlier.config or earlier.schema != event.schema:
        return fresh
    if config is None:
        return replace(fresh, config=earlier.config, lifecycle=earlier.lifecycle)
    return fresh if step.faithful else replace(fresh, config=earlier.config)


def _scrubbed(event: JobEvent, history: ObjectHistory, credentials: Iterable[str]) -> JobEvent:
    block = history.kind.schema.block
    try:
        values = [Typed(block.type, *one) for one in job_values(event, history.kind.schema)]
    except TypeMismatch:
        values = []
    configs = (call.request["config"] for call in event.calls if "config" in call.request)
    values += [Typed(block.type, history.kind.value(config)) for config in configs]

    def clean(text: str) -> str:
        return sensitivity.scrub(sensitivity.hide(text, credentials), block, values)

    def clean_call(call: Call) -> Call:
        if not call.response or "diagnostics" not in call.response:
            return call
        said = [
            one | {"summary": clean(one["summary"]), "detail": clean(one["detail"])}
            for one in call.response["diagnostics"]
        ]
        return replace(call, response=call.response | {"diagnostics": said})

    result = event.result
    if result:
        said = (
            replace(one, summary=clean(one.summary), detail=clean(one.detail))
            for one in result.diagnostics
        )
        result = replace(result, diagnostics=tuple(said))
    return replace(event, calls=tuple(map(clean_call, event.calls)), result=result)
