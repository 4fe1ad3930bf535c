"""Trying a candidate on one instance, against its recorded config, when its stack has no files.

Version 0.1 kept no files of a recorded stack. A harmful upgrade can still be found this way. But
nothing follows a change to what depends on it, so an instance that shows nothing is not covered.
"""

from msgspec.structs import replace

from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import schema_in
from shadowplan.errors import InputError, ProviderError
from shadowplan.lifecycle.jobs import DiffJob, Marked
from shadowplan.providers.catalog import Build
from shadowplan.providers.grants import Grant
from shadowplan.records.events import Applied, InstanceState
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.verdicts import CONTROL_FAILED, Verdict
from shadowplan.replay.preview import describing
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.impacts import InstancePlan, beyond, impact_of, not_ignored
from shadowplan.replay.preview.model import StackTask
from shadowplan.replay.preview.provider_client import ConfiguredBuild, PlanRequest, failure
from shadowplan.replay.preview.recoding import recode
from shadowplan.replay.preview.versions import cannot_run
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import is_known

NO_CONFIG = "no config is recorded for it; apply its stack once"


def try_alone(
    context: PreviewContext,
    task: StackTask,
    grant: Grant,
    state: InstanceState,
    candidate: Build,
    not_covered: Verdict,
) -> Verdict:
    """Return the instance's finding if it has one, and otherwise why it is not covered."""
    applied = state.applied
    if applied and applied.subject.version == candidate.version:
        return replace(not_covered, outcome="already", reason="", detail="")
    if applied is None or applied.config is None:
        return replace(not_covered, reason=NO_CONFIG, detail="")
    config = context.records.schema(applied.schema).codec.decode(applied.config.value)
    if applied.subject.mode == "data" or not is_known(config):
        return not_covered
    try:
        control = context.build(candidate.source, applied.subject.version)
        old = _plan(context, task, grant, state, applied, build=control, other=candidate)
    except (InputError, ProviderError) as error:
        refusal = cannot_run(candidate.source, applied.subject.version, error)
        return replace(not_covered, reason=refusal.reason, detail=refusal.detail)
    if old.has_failed:
        return replace(not_covered, reason=CONTROL_FAILED, detail=describing.control_failure(old))
    new = _plan(context, task, grant, state, applied, build=candidate, other=control)
    own = beyond(impact_of(new), [impact_of(old)])
    own, _ = not_ignored(Filters(task.options), applied.subject, own)
    if not own.kind:
        return not_covered
    finding = describing.finding_of(
        new, own, current_version=control.version, refreshes=task.options.refresh
    )
    return replace(not_covered, outcome="mismatched", findings=(finding,), reason="", detail="")


def _plan(
    context: PreviewContext,
    task: StackTask,
    grant: Grant,
    state: InstanceState,
    applied: Applied,
    *,
    build: Build,
    other: Build,
) -> InstancePlan:
    assert applied.config and state.current
    records, overrides = context.records, context.overrides
    recorded, schemas = records.schema(applied.schema), context.pool.schemas(build, grant)
    job = DiffJob(
        subject=replace(applied.subject, version=build.version, build=build.digest),
        stored=replace(state.current, build=""),
        lifecycle=applied.lifecycle,
        refresh=task.options.refresh,
    )
    schema = schema_in(schemas, "managed", applied.subject.type)
    plan = InstancePlan(job, schema or recorded, applied, recorded)
    if schema is None:
        plan.answer = failure(f"{build} has no type {applied.subject.type}")
        return plan
    setup = records.provider_setup(applied.provider_setup)
    block = records.schema(setup.schema).block
    alias = state.provider.alias if state.provider else ""
    entries = overrides.matching(short_source(build.source), task.stack, alias)
    settings = overrides.shadowed(block.codec.decode(setup.config), block, setup.redacted, entries)
    try:
        other_block = context.pool.schemas(other, grant).provider.block
        encoded = settings.encoded_for(schemas.provider.block, other_version=other_block)
        config = recode(
            recorded.codec.decode(applied.config.value), old=recorded.block, new=schema.block
        )
    except TypeMismatch as error:
        plan.answer = failure(f"The config does not fit {build}", error.reason, error.path)
        return plan
    marked = Marked(value=schema.codec.encode(config), sensitive=applied.config.sensitive)
    plan.job, plan.withheld = replace(job, config=marked), settings.withheld
    plan.answer = context.providers.plan(
        PlanRequest(ConfiguredBuild(build, encoded, grant), plan.job, schema)
    )
    return plan
