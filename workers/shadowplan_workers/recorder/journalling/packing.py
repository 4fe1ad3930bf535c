"""Putting together all that the service needs to know about a finished run."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from shadowplan.addresses import Address
from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import schema_in
from shadowplan.config.gather import Gathered
from shadowplan.formats.state_file import StateFile, StateInstance
from shadowplan.lifecycle import sensitivity
from shadowplan.lifecycle.jobs import DiffJob, StoredObject, Subject
from shadowplan.lifecycle.objects import read_object
from shadowplan.planning.model import Goal
from shadowplan.providers.builtin.provider import builtin_schemas
from shadowplan.providers.cache import file_digest
from shadowplan.providers.catalog import BUILTIN_BUILD, Build
from shadowplan.records.events import CURRENT, Call, JobEvent
from shadowplan.secrets.digests import credential_paths, texts_at
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.stored import job_values
from shadowplan.service.recording.model import (
    RecordedInstance,
    RecordedRun,
    RecordedSetup,
    RecordedStep,
)
from shadowplan.values import exact_json
from shadowplan.values.schema import Schema
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import Typed
from shadowplan_workers.recorder.attribution.calls import Calls
from shadowplan_workers.recorder.attribution.histories import ObjectHistory
from shadowplan_workers.recorder.attribution.objects import Attribution
from shadowplan_workers.recorder.journalling.decisions import refreshed_object
from shadowplan_workers.recorder.journalling.jobs import JobBuilder, RecordedJob
from shadowplan_workers.recorder.journalling.provider_settings import Moment, ProviderSettings
from shadowplan_workers.recorder.tool.installed import InstalledProvider
from shadowplan_workers.recorder.tool.state_and_plan import PlanEntry, StateAndPlan

_BUILTIN_TYPES = ("terraform_data", "terraform_remote_state")


class RunPacker:
    """Packs a recorded run for the service.

    `files` are the stack's, as far as they could be read.
    """

    def __init__(
        self,
        providers: Mapping[str, InstalledProvider],
        calls: Calls,
        reported: StateAndPlan,
        attribution: Attribution,
        files: Gathered | None,
        workspace: str,
    ) -> None:
        self._calls = calls
        self._reported = reported
        self._attribution = attribution
        self._files = files
        self._workspace = workspace
        self._builds = {source: _build_of(providers[source]) for source in calls.schemas}
        self._jobs: dict[ObjectHistory, JobBuilder] = {}
        for history in attribution.histories:
            assert history.address
            subject = _subject(history.address, self._builds[history.kind.source])
            self._jobs[history] = JobBuilder(history, subject, reported)
        self._schemas: list[Schema] = []
        self._schema_positions: dict[str, int] = {}
        self._setups: list[RecordedSetup] = []
        self._known_setups: dict[tuple[str, bytes], tuple[int, set[str]]] = {}

    def pack(self) -> RecordedRun:
        reported = self._reported
        before, latest = reported.before, reported.after or reported.before
        instances = [*self._instances(), *self._builtin_instances(latest)]
        bypassed = self._attribution.bypassed
        # An apply that was declined, or that failed while planning, has only planned.
        has_written = reported.succeeded or latest.serial != before.serial
        return RecordedRun(
            instances=instances,
            schemas=self._schemas,
            setups=self._setups,
            versions={build.source: build.version for build in self._builds.values()},
            unwatched=[str(address) for address in bypassed if address.type not in _BUILTIN_TYPES],
            objects_before={str(found.address): _objects(found) for found in before.instances},
            serial_before=before.serial,
            serial=latest.serial,
            lineage=latest.lineage,
            is_empty=not latest.instances,
            outputs=exact_json.dumps(latest.outputs),
            wrote_state=reported.after is not None and has_written,
            targeted=reported.targeted,
            changes_nothing=_changes_nothing(reported, instances),
        )

    def _instances(self) -> Iterable[RecordedInstance]:
        after = self._reported.after
        instances: dict[str, RecordedInstance] = {}
        for history, jobs in self._jobs.items():
            schema = self._schema_position(history.kind.schema)
            instance = instances.setdefault(
                jobs.subject.address,
                RecordedInstance(subject=jobs.subject, provider=history.provider, schema=schema),
            )
            steps = [self._step(history, job) for job in jobs.steps()]
            instance.steps += steps
            instance.was_planned |= bool(steps and (history.plan or history.read))
            is_only_planned = history.imported or not (history.before or jobs.is_data)
            if not after and jobs.refreshed and not is_only_planned:
                instance.objects[history.slot] = jobs.refreshed
        if after:
            for written in after.instances:
                if known := instances.get(str(written.address)):
                    known.provider, known.objects = written.provider, _objects(written)
        return instances.values()

    def _builtin_instances(self, state: StateFile) -> Iterable[RecordedInstance]:
        """Yield the instances that the tool answers for itself, and that so have no calls."""
        found = [
            instance for instance in state.instances if instance.address.type in _BUILTIN_TYPES
        ]
        if not found:
            return
        schemas = builtin_schemas()
        no_settings = Typed(schemas.provider.block.type, {})
        setup = self._add_setup(BUILTIN_BUILD, schemas.provider, no_settings)
        for instance in found:
            schema = schema_in(schemas, instance.address.mode, instance.address.type)
            assert schema
            yield RecordedInstance(
                subject=_subject(instance.address, BUILTIN_BUILD),
                provider=instance.provider,
                schema=self._schema_position(schema),
                objects=_objects(instance),
                builtin_setup=setup,
            )

    def _step(self, history: ObjectHistory, job: RecordedJob) -> RecordedStep:
        event, setup = JobEvent(failure=job.failure), None
        if job.job:
            setup, credentials = self._setup(history.kind.source, job.calls[-1].settings)
            calls = tuple(seen.call for seen in job.calls)
            event = replace(event, job=job.job, calls=calls, result=job.result)
            if any("diagnostics" in seen.response for seen in job.calls):
                event = _scrubbed(event, history, credentials)
        return RecordedStep(
            event=event, slot=history.slot, setup=setup, objects=job.objects, faithful=job.faithful
        )

    def _schema_position(self, schema: Schema) -> int:
        if schema.digest not in self._schema_positions:
            self._schema_positions[schema.digest] = len(self._schemas)
            self._schemas.append(schema)
        return self._schema_positions[schema.digest]

    def _setup(self, source: str, settings: bytes) -> tuple[int, set[str]]:
        """Return the position of the setup with these settings, and the credentials in it."""
        if (source, settings) not in self._known_setups:
            schema = self._calls.schemas[source].provider
            value = schema.codec.decode(settings)
            sensitive = self._settings.sensitive_paths(source, value)
            sensitive.update(self._secrets.paths_in(value))
            config = Typed(schema.block.type, value, frozenset(sensitive))
            self._known_setups[source, settings] = (
                self._add_setup(self._builds[source], schema, config),
                texts_at(value, credential_paths(schema.block, config)),
            )
        return self._known_setups[source, settings]

    def _add_setup(self, build: Build, schema: Schema, config: Typed) -> int:
        setup = RecordedSetup(
            source=build.source,
            version=build.version,
            build=build.digest,
            schema=schema,
            config=schema.codec.encode(config.value),
            sensitive=tuple(config.sensitive),
        )
        self._setups.append(setup)
        return len(self._setups) - 1

    @cached_property
    def _settings(self) -> ProviderSettings:
        goal = Goal(stack="", workspace=self._workspace)
        return ProviderSettings(self._files, goal, self._calls.schemas, self._moments())

    def _moments(self) -> list[Moment]:
        """List the objects as the run read them, as it planned them, and as it left them."""
        reported = self._reported
        read: dict[Address, StoredObject | PlanEntry] = dict(_current_objects(reported.before))
        for history, jobs in self._jobs.items():
            if history.address and history.slot == CURRENT and jobs.refreshed:
                read[history.address] = jobs.refreshed
        planned = {entry.address: entry for entry in reported.plan or () if not entry.deposed}
        moments: list[Moment] = [read]
        if planned:
            moments.append({**read, **planned})
        if reported.after:
            moments.append(_current_objects(reported.after))
        return moments

    @cached_property
    def _secrets(self) -> Secrets:
        """The sensitive values of resources and data sources, which a provider may have copied."""
        found: set[str] = set()
        for history in self._attribution.histories:
            schema = history.kind.schema
            if history.entry and history.entry.sensitive:
                found |= texts_at(history.entry.after, history.entry.sensitive)
            refreshed = refreshed_object(history) if history.kind.mode != "data" else None
            for stored in filter(None, (history.before, refreshed, history.after)):
                if stored.sensitive or schema.block.has_sensitive:
                    value = read_object(stored, schema)
                    found |= texts_at(value.value, value.sensitive)
        return Secrets(found)


def _build_of(provider: InstalledProvider) -> Build:
    source = short_source(provider.source)
    return Build(source, provider.version, file_digest(provider.binary), (provider.binary,))


def _subject(address: Address, build: Build) -> Subject:
    """Name an instance and its provider. The service fills in the stack."""
    return Subject(
        stack="",
        address=str(address),
        type=address.type,
        mode=address.mode,
        source=build.source,
        version=build.version,
        build=build.digest,
    )


def _objects(instance: StateInstance) -> dict[str, StoredObject]:
    if instance.current is None:
        return dict(instance.deposed)
    return {CURRENT: instance.current, **instance.deposed}


def _current_objects(state: StateFile) -> dict[Address, StoredObject]:
    return {found.address: found.current for found in state.instances if found.current}


def _changes_nothing(reported: StateAndPlan, instances: Iterable[RecordedInstance]) -> bool:
    """Tell whether the run planned, and found no change. -refresh-only plans nothing."""
    actions: set[str | None] = set()
    for instance in instances:
        for step in instance.steps:
            if isinstance(step.event.job, DiffJob) and instance.subject.mode == "managed":
                change = step.event.result and step.event.result.change
                actions.add(change.action if change else None)
    for entry in reported.plan or ():
        if entry.address.mode == "managed":
            actions.add(None if entry.previous or entry.importing else entry.action)
    return reported.succeeded and actions == {"no-op"} and not reported.changes_outputs


def _scrubbed(event: JobEvent, history: ObjectHistory, credentials: Iterable[str]) -> JobEvent:
    """Hide the credentials, and the job's own secrets, in what the provider said."""
    block = history.kind.schema.block
    try:
        values = [Typed(block.type, *found) for found in job_values(event, history.kind.schema)]
    except TypeMismatch:
        values = []
    configs = (call.request["config"] for call in event.calls if "config" in call.request)
    values += [Typed(block.type, history.kind.value(config)) for config in configs]

    def clean(text: str) -> str:
        return sensitivity.scrub(sensitivity.hide(text, credentials), block, values)

    def clean_call(call: Call) -> Call:
        if not call.response or "diagnostics" not in call.response:
            return call
        diagnostics = [
            said | {"summary": clean(said["summary"]), "detail": clean(said["detail"])}
            for said in call.response["diagnostics"]
        ]
        return replace(call, response=call.response | {"diagnostics": diagnostics})

    result = event.result
    if result:
        diagnostics = tuple(
            replace(said, summary=clean(said.summary), detail=clean(said.detail))
            for said in result.diagnostics
        )
        result = replace(result, diagnostics=diagnostics)
    return replace(event, calls=tuple(map(clean_call, event.calls)), result=result)
