"""A saved plan: its id, and how it is shown."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping

import msgspec

from shadowplan.addresses import parse_address
from shadowplan.config.inputs import unpack_sources
from shadowplan.config.load import load_config
from shadowplan.config.variables import root_values
from shadowplan.fleet.queue.model import Context, Progress, make_id, partition_in
from shadowplan.fleet.queue.store import Runs, Write, progress_write
from shadowplan.formats.plan_view import PlannedChange, PlanOrigin, PlanView
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.bundles import bundle_of
from shadowplan.journal.stack_secrets import present_secrets
from shadowplan.language.problems import Problems
from shadowplan.lifecycle.jobs import Change
from shadowplan.planning.model import Planned, SavedPlan
from shadowplan.planning.planned_outputs import output_of
from shadowplan.records.keyring import Keyring
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.stored import change_secrets, object_secrets
from shadowplan.values import exact_json


def plan_id(
    keyring: Keyring, context: Context, plan: SavedPlan, planned: Mapping[str, Planned]
) -> str:
    """Return an id that is bound to the plan's inputs, the state that it read and each change."""
    request = context.request
    content = hashlib.sha256()
    parts = [request.stack, request.sources, request.destroy, request.targets, context.builds, plan]
    parts += [] if context.applied_only_to is None else [context.applied_only_to]
    parts.append(context.stored_version)
    if request.exclude or request.refresh_only:
        parts += [request.exclude, request.refresh_only]
    if plan.approvals_needed:  # An approval is of one run's plan, and that run has one author.
        parts.append(context.plan_run)
    for part in (*parts, *(planned[job] for job in sorted(planned))):
        content.update(msgspec.msgpack.encode(part, order="deterministic"))
    return make_id("plan", request.stack, keyring.digest(content.digest()))


def plan_writes(runs: Runs, run_id: str, plan: SavedPlan) -> tuple[Write, ...]:
    """Return the writes that save a run's plan, so that it can be found by its id."""
    return (
        runs.secret_write(run_id, "plan", plan),
        (f"{partition_in(run_id).runs}plans", plan.id, run_id.encode()),
        progress_write(run_id, "plan_id", plan.id),
        progress_write(run_id, "plan_run", run_id),
    )


def applying_writes(run_id: str, plan_run: str, plan: SavedPlan) -> tuple[Write, ...]:
    """Return the writes that say which plan a run applies, and make that plan stale."""
    return (
        progress_write(run_id, "plan_id", plan.id),
        progress_write(run_id, "plan_run", plan_run),
        progress_write(plan_run, "applied_by", run_id),
    )


def plan_view(runs: Runs, progress: Progress) -> PlanView | None:
    """Return the run's plan, or the drift that its refresh found, if there is either."""
    if progress.dropped:
        return None
    if progress.plan_id:
        plan, run = runs.saved_plan(progress.plan_run), progress.plan_run
    elif progress.phase == "refresh":
        plan, run = SavedPlan(), progress.id
    else:
        return None
    changes, drift, context, planned = [], [], runs.context(run), dict(runs.planned(run))
    hidden = plan_secrets(runs, context, plan, planned.values()).hidden
    for job, found in planned.items():
        if found.result.drift:
            drift.append(shown_change(runs, found, found.result.drift, hidden))
        if found.result.change and progress.plan_id and job not in plan.withheld:
            changes.append(shown_change(runs, found, found.result.change, hidden))
    refreshed = None
    if not progress.plan_id:
        refreshed = progress.done, progress.total
    elif context.request.refresh_only:
        refreshed = len(planned), len(planned)
    return dataclasses.replace(
        outputs_view(plan),
        changes=_in_order(changes),
        drift=_in_order(drift),
        hidden=hidden,
        trusted=[found.trusted_age for found in planned.values() if found.trusted_age is not None],
        origin=None if plan.edit else _origin(runs, context),
        relevant=plan.relevant,
        checks=plan.checks,
        not_found=plan.not_found,
        refreshed=refreshed,
        edit=plan.edit,
        is_of_new_stack=context.is_of_new_stack,
    )


def plan_secrets(
    runs: Runs, context: Context, plan: SavedPlan, planned: Iterable[Planned]
) -> Secrets:
    """Return the stack's secrets, with those that the plan was made with or would bring."""
    secrets = present_secrets(runs.journal, context.request.stack)
    secrets.add((*context.secrets, *plan.secrets))
    for job in planned:
        result, schema = job.result, runs.journal.schema(job.schema)
        if result.object:
            secrets.add(object_secrets(result.object, schema))
        if result.drift:
            secrets.add(change_secrets(result.drift, schema))
        if result.change and job.action != "no-op":
            secrets.add(change_secrets(result.change, schema))
    return secrets


def _origin(runs: Runs, context: Context) -> Callable[[], PlanOrigin]:
    """Read a plan's files now, since a plan may outlive its client, and parse them when asked."""
    sources = unpack_sources(context.request.sources)
    bundle = bundle_of(runs.journal, sources)

    def parse() -> PlanOrigin:
        config = load_config(bundle, sources.folder)
        variables = root_values(config.root.variables, sources.variables, Problems())
        return PlanOrigin(config, variables, context.planned_at)

    return parse


def changing_outputs(plan: SavedPlan) -> tuple[str, ...]:
    changes = outputs_view(plan).output_changes()
    return tuple(name for name, action, *_ in changes if action != "no-op")


def outputs_view(plan: SavedPlan) -> PlanView:
    before = exact_json.loads(plan.outputs_before)
    return PlanView(
        changes=[],
        outputs_before={name: output_from_state(output) for name, output in before.items()},
        outputs_after={name: output_of(output) for name, output in plan.outputs_after.items()},
    )


def shown_change(
    runs: Runs, planned: Planned, change: Change, hidden: Callable[[str], str] = str
) -> PlannedChange:
    return PlannedChange(
        address=parse_address(planned.address),
        provider=planned.provider,
        schema=runs.journal.schema(planned.schema),
        change=change,
        deposed=planned.slot,
        previous_address=planned.moved_from,
        prior=planned.result.object,
        hidden=hidden,
    )


def _in_order(changes: list[PlannedChange]) -> list[PlannedChange]:
    return sorted(changes, key=lambda change: (change.address.order, change.deposed))
