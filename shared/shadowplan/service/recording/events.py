"""A recorded instance's steps as journal events, less what must never be stored."""

from collections.abc import Iterator

from msgspec.structs import replace

from shadowplan.journal.recording import record_provider_setup
from shadowplan.journal.sizes import fitted_event
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import DiffJob, Lifecycle, StoredObject
from shadowplan.records.events import (
    CURRENT,
    AnyEvent,
    Applied,
    EditEvent,
    Effect,
    InstanceState,
    JobEvent,
)
from shadowplan.records.fold import fold
from shadowplan.secrets.digests import journal_call, journal_job
from shadowplan.service.recording.model import (
    RecordedInstance,
    RecordedRun,
    RecordedSetup,
    RecordedStep,
)
from shadowplan.values.wire_value import Typed

EDIT_REASON = "state of a recorded run"


class RunEvents:
    """Makes one run's events. The schemas and provider setups that they cite are stored at once.

    With `trusts_plans`, the run's files become the stack's, and count as applied. Otherwise a
    config counts as applied only where the object is seen to match it.
    """

    def __init__(
        self, journal: Journal, stack: str, run_id: str, run: RecordedRun, *, trusts_plans: bool
    ) -> None:
        self._trusts_plans = trusts_plans
        self._journal = journal
        self._stack = stack
        self._run_id = run_id
        self._schemas = run.schemas
        self._setups = [self._store_setup(setup) for setup in run.setups]
        for schema in run.schemas:
            journal.put_schema(schema)

    def of_instance(
        self,
        instance: RecordedInstance,
        state: InstanceState,
        *,
        takes_state: bool,
        was_changed_unseen: bool,
    ) -> Iterator[AnyEvent]:
        """Yield an instance's events. With `takes_state`, they leave its state as the tool's."""
        applied = state.applied
        if applied and was_changed_unseen:
            applied = applied.without_config()
        if instance.builtin_setup is not None:
            applied = Applied(
                subject=replace(instance.subject, stack=self._stack),
                schema=self._schemas[instance.schema].digest,
                provider_setup=self._setups[instance.builtin_setup],
            )
        for position, step in enumerate(instance.steps, 1):
            event = self._event(instance, step)
            if step.slot == CURRENT:
                is_met = self._trusts_plans or meets_its_config(event)
                applied = _applied_after(event, applied, faithful=step.faithful, is_met=is_met)
            is_last = position == len(instance.steps)
            changed = _difference(state, instance.objects) if is_last else step.objects
            if takes_state and (is_last or changed):
                event = replace(event, effect=_effect(instance, state, changed, applied))
                state = fold(state, event, 0)
            yield fitted_event(event)
        if takes_state and not instance.steps and (changed := _difference(state, instance.objects)):
            effect = _effect(instance, state, changed, applied)
            yield EditEvent(run=self._run_id, effect=effect, reason=EDIT_REASON)

    def of_vanished(self, state: InstanceState) -> Iterator[AnyEvent]:
        """Yield the edit that removes an instance which the tool no longer has."""
        if state.objects:
            effect = Effect(objects=_difference(state, {}), applied=state.applied, recorded=True)
            yield EditEvent(run=self._run_id, effect=effect, reason=EDIT_REASON)

    def _event(self, instance: RecordedInstance, step: RecordedStep) -> JobEvent:
        given = step.event
        event = JobEvent(run=self._run_id, failure=given.failure, recorded=True)
        if given.job is None or step.setup is None:
            return event
        schema, keyring = self._schemas[instance.schema], self._journal.keyring
        job = replace(given.job, subject=replace(instance.subject, stack=self._stack))
        return replace(
            event,
            job=journal_job(job, schema, keyring),
            schema=schema.digest,
            provider_setup=self._setups[step.setup],
            calls=tuple(journal_call(call, schema, keyring) for call in given.calls),
            result=given.result,
        )

    def _store_setup(self, setup: RecordedSetup) -> str:
        schema = setup.schema
        config = Typed(
            schema.block.type, schema.codec.decode(setup.config), frozenset(setup.sensitive)
        )
        build = setup.source, setup.version, setup.build
        return record_provider_setup(self._journal, build, schema, config)


def meets_its_config(event: JobEvent) -> bool:
    """Return whether a job left its object as its config asks."""
    result = event.result
    if result is None or result.errors:
        return False
    if isinstance(event.job, DiffJob):
        return result.change is not None and result.change.action == "no-op"
    return True


def _applied_after(
    event: JobEvent, earlier: Applied | None, *, faithful: bool, is_met: bool
) -> Applied | None:
    """Return what an instance is applied with. A config that is not faithful yields to an older."""
    job = event.job
    if job is None:
        return earlier
    config = getattr(job, "config", None) if is_met else None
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
    return fresh if faithful else replace(fresh, config=earlier.config)


def _effect(
    instance: RecordedInstance,
    state: InstanceState,
    changed: dict[str, StoredObject | None],
    applied: Applied | None,
) -> Effect | None:
    is_same = applied == state.applied and instance.provider == state.provider
    if not changed and (is_same or state.is_empty):
        return None
    return Effect(objects=changed, provider=instance.provider, applied=applied, recorded=True)


def _difference(
    state: InstanceState, objects: dict[str, StoredObject]
) -> dict[str, StoredObject | None]:
    """Return what turns the state's objects into these. None removes an object."""
    slots = state.objects.keys() | objects.keys()
    return {
        slot: objects.get(slot) for slot in slots if objects.get(slot) != state.objects.get(slot)
    }
