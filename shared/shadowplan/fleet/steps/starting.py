"""A run's first step: it settles the files, provider builds and moves, and lays out the jobs."""

import os
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from shadowplan.config.checks import check
from shadowplan.config.ephemeral_variables import (
    ephemeral_names,
    ephemeral_values,
    without_ephemeral,
)
from shadowplan.config.inputs import Given, Sources, unpack_sources
from shadowplan.config.safeguards import GivenFiles, SafeguardError, refuse_emptied, refuse_foreign
from shadowplan.config.variables import warning_lines
from shadowplan.errors import InputError, StalePlanError
from shadowplan.fleet.driving.grants import RunGrants
from shadowplan.fleet.driving.open_run import OpenRun, OpenRuns
from shadowplan.fleet.jobs.max_age import without_trusted
from shadowplan.fleet.jobs.running import Postponed
from shadowplan.fleet.queue.claims import Claim, Ending
from shadowplan.fleet.queue.model import Context, JobReport, Request, RolloutStep, failure_report
from shadowplan.fleet.queue.snapshot import Snapshot
from shadowplan.fleet.queue.store import Write, progress_write
from shadowplan.fleet.rollouts.holds import require_previewed_files, rolled_out_sources
from shadowplan.fleet.steps import links
from shadowplan.fleet.steps.approvals import approvals_needed, approvers, refusal
from shadowplan.fleet.steps.builds import choose_builds
from shadowplan.fleet.steps.closing import begin_apply
from shadowplan.fleet.steps.confining import check_keeps_credentials
from shadowplan.fleet.steps.edits import edit
from shadowplan.fleet.steps.inputs import requested_sources, variables_of_run
from shadowplan.fleet.steps.partial_files import has_inputs
from shadowplan.fleet.steps.refresh_plans import apply_refresh_plan
from shadowplan.fleet.steps.saved_edits import save_edit
from shadowplan.fleet.steps.saved_plans import applying_writes
from shadowplan.fleet.steps.staleness import require_fresh, stale
from shadowplan.fleet.steps.taking_over import as_if_managed
from shadowplan.fleet.steps.vetoes import first_veto
from shadowplan.journal.bundles import touch_bundle
from shadowplan.journal.links import Graph
from shadowplan.journal.stack_secrets import secrets_in
from shadowplan.journal.stacks import StackRecord, open_stack_record, stored_version
from shadowplan.lifecycle.validation import validate
from shadowplan.planning.model import JobId, SavedPlan
from shadowplan.planning.moves import after_moves, find_moves
from shadowplan.planning.opening import check_goal
from shadowplan.planning.order.plan import first_phase
from shadowplan.planning.tasks.reads import check_importable
from shadowplan.providers.pool import Unconfigured
from shadowplan.records.events import InstanceState

_TURN_PAUSE_SECONDS = 0.1


def start(claim: Claim, shared: OpenRuns) -> Ending:
    """Take a run's first step, or put it off until an apply in a linked stack has ended."""
    try:
        return _start(claim, shared)
    except links.MustWait as wait:
        return Ending(status="postponed", awaits=wait.run_id)


def _start(claim: Claim, shared: OpenRuns) -> Ending:
    run_id, journal = claim.lease.run, shared.runs.journal
    request: Request = journal.keyring.open(claim.given, run_id, Request)
    record = open_stack_record(journal, request.stack, claim.stack_record)
    if request.rollout:
        rolled_out = _rolled_out(run_id, request, request.rollout, record, shared)
        if rolled_out is None:
            return Ending(close="succeeded")
        request = rolled_out
    if request.plan_id:
        try:
            return _start_saved_plan(claim, request, record, shared)
        except StalePlanError as error:
            # The stack has not failed, and must not be listed again if it was deleted.
            refused = progress_write(run_id, "refused", "1")
            report = failure_report(claim.lease.job, error)
            return Ending(status="failed", report=report, writes=(refused,), close="failed")
    _refuse_recorded(request, record)
    if request.by_token:
        check_keeps_credentials(shared.plugins.credentials, journal, request.stack, record)
    needed = approvals_needed(shared.plugins.approvals, request.stack)
    if needed and request.bypasses_plan:
        return save_edit(shared.runs, run_id, _as_stored(request, record, shared), record, needed)
    return _start_unplanned(claim, request, record, shared)


def _refuse_recorded(request: Request, record: StackRecord | None) -> None:
    if record and record.recorded and request.kind not in ("refresh", "take-over"):
        raise SafeguardError(
            f"The stack {request.stack} was recorded from terraform or tofu, and belongs to that "
            "tool. Change it there, or run `shadowplan state take-over` to manage it here."
        )


def _as_stored(request: Request, record: StackRecord | None, shared: OpenRuns) -> Request:
    """Return an edit's or an import's request with its inputs settled, less ephemeral values."""
    if not (request.sources or request.variables):
        return request
    is_recorded = record is not None and record.recorded
    sources = requested_sources(
        shared.runs.journal, request, None if request.sources and is_recorded else record
    )
    return replace(request, sources=_storable(sources, shared), variables=())


def _start_unplanned(
    claim: Claim,
    request: Request,
    record: StackRecord | None,
    shared: OpenRuns,
    given_at_apply: Sequence[Given] = (),
) -> Ending:
    """Carry out an edit, or lay out the first phase of any other run that has no plan yet."""
    run_id = claim.lease.run
    if request.kind == "take-over":
        run = _settle(claim, *as_if_managed(request, record), shared, given_at_apply)
        _wait_for_turn(run)
        return _opened(claim, run, _first_phase(run, None, shared), shared)
    if request.is_edit:
        journal = shared.runs.journal
        ending = edit(journal, run_id, _as_stored(request, record, shared), record)
        linking = links.links_after_edit(journal, request, ending.appends, record)
        return replace(ending, writes=(*ending.writes, *linking))
    if request.kind != "plan" and not request.force:
        links.refuse_destroy_with_readers(shared.runs, run_id, request.stack, request)
    run = _settle(claim, request, record, shared, given_at_apply)
    links.wait_for_sources(run)
    _wait_for_turn(run)  # Only now, or its source could be waiting for the turn.
    return _opened(claim, run, _first_phase(run, record, shared), shared)


def _start_saved_plan(
    claim: Claim, request: Request, record: StackRecord | None, shared: OpenRuns
) -> Ending:
    """Begin to apply a saved plan, if it is fresh and has the approvals that its stack needs."""
    runs, run_id, stack = shared.runs, claim.lease.run, request.stack
    plan_run = runs.run_of_plan(request.plan_id)
    context, plan = runs.context(plan_run), runs.saved_plan(plan_run)
    if context.request.stack != stack:
        raise InputError(f"The plan {plan.id} is for {context.request.stack}, not {stack}.")
    _refuse_recorded(context.request, record)
    links.wait_for_planned_sources(runs, run_id, context, plan)
    if not request.force:
        links.refuse_destroy_with_readers(runs, run_id, stack, context.request)
        links.refuse_losing_used_outputs(runs.journal, context.request, plan)
    planned, states = dict(runs.planned(plan_run)), dict(runs.journal.states(stack))
    require_fresh(runs, context, plan, planned.values(), states, record)
    needed = approvals_needed(shared.plugins.approvals, stack)
    if needed and (given := len(approvers(runs, plan_run))) < needed:
        return refusal(run_id, stack, plan.id, needed, given)
    if context.request.by_token or request.by_token:
        check_keeps_credentials(shared.plugins.credentials, runs.journal, stack, record)
    if request.by_token or (record and record.confined):
        context = replace(context, confined=True)
    if plan.edit:
        saved = replace(context.request, by_token=context.request.by_token or request.by_token)
        ending = _start_unplanned(claim, saved, record, shared, request.variables)
    elif context.request.refresh_only:
        stored = record or StackRecord()
        ending = apply_refresh_plan(runs.journal, run_id, stack, plan, planned.values(), stored)
    else:
        run = _reopened(run_id, request, context, plan, states, shared)
        changes = [change for job, change in planned.items() if job not in plan.withheld]
        if veto := first_veto(run, changes):
            return _opened(claim, run, Ending(report=veto, close="failed"), shared)
        return _opened(claim, run, begin_apply(run, plan, planned, record), shared)
    # It changes no object, so it neither mends a failed apply nor counts as one.
    aside = progress_write(run_id, "refused", "1")
    return replace(ending, writes=(*ending.writes, aside, *applying_writes(run_id, plan_run, plan)))


def _opened(claim: Claim, run: OpenRun, ending: Ending, shared: OpenRuns) -> Ending:
    """Add to the step's ending what other workers need to open the run."""
    run_id = run.id
    # Any earlier attempt at this step may have settled otherwise, so runs are kept by attempt.
    shared.keep(run, claim.lease.token)
    writes = [
        *ending.writes,
        progress_write(run_id, "epoch", claim.lease.token),
        shared.runs.secret_write(run_id, "context", run.context),
    ]
    if run.sources.commit:  # Only now is it known which files a run that brought none has.
        writes.append(progress_write(run_id, "commit", run.sources.commit))
        writes.append(progress_write(run_id, "clean", str(int(run.sources.clean))))
    if run.request.is_partial:
        part = repr((sorted(run.request.targets), sorted(run.request.exclude)))
        writes.append(progress_write(run_id, "part", part))
    if run.variables is not None:
        writes.append(shared.runs.secret_write(run_id, "variables", run.variables))
    return replace(ending, writes=tuple(writes), pin=run.needs_one_worker)


def _rolled_out(
    run_id: str, request: Request, step: RolloutStep, record: StackRecord | None, shared: OpenRuns
) -> Request | None:
    """Return the request with the roll-out's inputs for this stack, or None if it is up to date.

    Raises `HeldError`.
    """
    journal = shared.runs.journal
    addresses = (address for address, _ in journal.sealed_states(request.stack))
    sources = rolled_out_sources(record, addresses, step.proposal, shared.configs.of)
    require_previewed_files(record, step.expected_bundles)
    if record and record.is_applied_whole and has_inputs(record, _storable(sources, shared)):
        graph = Graph(journal)
        links.wait_for_applies(shared.runs, run_id, graph.sources_of(request.stack))
        if not graph.behind(request.stack):
            return None
    return replace(request, sources=sources.pack(), rollout=RolloutStep(id=step.id))


def _storable(sources: Sources, shared: OpenRuns) -> bytes:
    return without_ephemeral(sources, shared.configs.of(sources).root.variables).pack()


def _settle(
    claim: Claim,
    request: Request,
    record: StackRecord | None,
    shared: OpenRuns,
    given_at_apply: Sequence[Given],
) -> OpenRun:
    """Decide the run's files, variables, provider builds and moves.

    `given_at_apply` came with the apply of a saved import or edit. Nobody has approved those
    values, so only the ephemeral ones count.
    """
    run_id, journal = claim.lease.run, shared.runs.journal
    sources = requested_sources(journal, request, record)
    packed = b"" if record and record.recorded else _storable(sources, shared)
    config = shared.configs.of(sources)
    states = Snapshot(shared.runs, request.stack, run_id, run_id, claim.read_ahead).states
    if sources.bundle and not request.sources:
        touch_bundle(journal, sources.bundle)
    has_other_inputs = bool(packed) and not (record and has_inputs(record, packed))
    ephemeral = ephemeral_names(config.root.variables)
    # An ephemeral value can point a provider elsewhere too, and then all its objects seem gone.
    may_mislead = has_other_inputs or bool(ephemeral_values(sources.variables, ephemeral))
    if request.kind == "refresh" and may_mislead and not request.background:
        is_guarded = approvals_needed(shared.plugins.approvals, request.stack) > 0
        request = replace(request, refresh_only=is_guarded)
    plans = request.mode in ("build", "destroy")
    if plans and not request.destroy and record and record.sources and request.sources:
        before = unpack_sources(record.sources)
        refuse_emptied(
            before, lambda: shared.configs.bundle(before), GivenFiles(sources, config.bundle)
        )
    if request.kind == "apply" and not request.destroy and not states:
        refuse_foreign(config, sources, request.stack)
    catalog = shared.plugins.catalog
    builds = choose_builds(config, states, record, journal, catalog, upgrade=request.upgrade)
    context = Context(
        request=replace(request, sources=packed, variables=()),
        builds={source: (build.version, build.digest) for source, build in builds.items()},
        moved_from=find_moves(config, states) if plans else {},
        plan_run=run_id,
        applied_only_to=record.applied_only_to if record and not request.sources else None,
        planned_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        written=record.written if record else "",
        writing_run=record.writing_run if record else "",
        lineage=record.lineage if record else run_id,
        confined=request.by_token or bool(record and record.confined),
        stored_version=stored_version(record),
        has_reads=links.has_reads(config, states),
        is_of_new_stack=request.mode == "build" and record is None and not states,
        brings_other_inputs=request.refresh_only and has_other_inputs,
    )
    environment = _environment(context, shared, applying=False)
    values = (*sources.variables, *ephemeral_values(given_at_apply, ephemeral))
    variables = variables_of_run(request, values, config, environment)
    secrets = secrets_in(journal, states.values(), record.every_secret if record else ())
    run = OpenRun(run_id, context, shared, variables, secrets)
    run.world.use_builds(builds)
    lasting = {name: value for name, value in run.basis.variables.items() if name not in ephemeral}
    run.context = replace(context, secrets=tuple(sorted(config.secrets_with(lasting))))
    run.planner.states = after_moves(states, context.moved_from)
    return run


def _environment(context: Context, shared: OpenRuns, *, applying: bool) -> Mapping[str, str]:
    """Return the variables that the stack is granted, or raise if this worker cannot grant them."""
    grants = RunGrants(shared.plugins, context)
    grants.check()
    grant = grants.current(applying=applying)
    return os.environ if grant.variables is None else grant.environment


def _wait_for_turn(run: OpenRun) -> None:
    """Put this step off while another stack's run writes where this one would."""
    if not run.folder.take_turn():
        time.sleep(_TURN_PAUSE_SECONDS)
        raise Postponed


def _first_phase(run: OpenRun, record: StackRecord | None, shared: OpenRuns) -> Ending:
    request, warnings = run.request, tuple[str, ...]()
    if request.kind != "refresh":
        granted = run.grant().variable_names  # A provider's schema can depend on these.
        key = run.config.bundle.digest, run.sources.folder, granted, *run.context.builds.items()
        warnings = shared.checked.find(key) or _checked(run)
        shared.checked.keep(key, warnings or ("",))
    warnings = (*filter(None, warnings), *check_goal(run.planner), *_moved_on(run.sources, record))
    if request.kind == "import":
        check_importable(run.planner, request.targets[0])
    report = JobReport(job=str(JobId("start")), status="done", warnings=warnings)
    phase, writes = first_phase(run.planner), list[Write]()
    if run.unchanged and run.basis.goal.mode == "build" and not run.context.moved_from:
        states: dict[str, InstanceState] = {}
        for instances in run.planner.states.values():
            states |= {str(address): state for address, state in instances.items()}
        phase, writes = without_trusted(run, phase, states)
    return Ending(phase=phase, writes=tuple(writes), report=report if warnings else None)


def _checked(run: OpenRun) -> tuple[str, ...]:
    pool, world = run.plugins.pool, run.world
    problems = check(
        run.config,
        world.schemas,
        lambda source, kind, type_, schema, config: validate(
            schema, Unconfigured(pool, world.build(source), run.grant()), kind, type_, config
        ),
    )
    problems.raise_any(run.basis.secrets())
    return tuple(warning_lines(problems.warnings))


def _moved_on(sources: Sources, record: StackRecord | None) -> list[str]:
    return [
        f"{other.path} has changed since it was pushed, so another tool still manages these "
        "objects. Stop it, and push that state again with --force; or delete the file."
        for other in sources.other_states
        if record and record.pushed_serial is not None and other.lineage == record.lineage
        if other.serial > record.pushed_serial
    ]


def _reopened(
    run_id: str,
    request: Request,
    context: Context,
    plan: SavedPlan,
    states: dict[str, InstanceState],
    shared: OpenRuns,
) -> OpenRun:
    """Open the run of an apply with the files, variables and builds of its saved plan."""
    sources = unpack_sources(context.request.sources)
    environment = _environment(context, shared, applying=True)
    variables = variables_of_run(
        request, sources.variables, shared.configs.of(sources), environment
    )
    if variables is not None:  # A plan from before format 3 has its ephemeral values in it.
        context = replace(
            context, request=replace(context.request, sources=_storable(sources, shared))
        )
    run = OpenRun(run_id, context, shared, variables)
    _wait_for_turn(run)
    if not states and not context.request.destroy:
        refuse_foreign(run.config, run.sources, request.stack)
    for source, (version, _) in context.builds.items():
        try:
            run.world.build(source)
        except InputError as error:
            raise stale(plan, f"the provider {source} {version} changed ({error})") from error
    run.planner.states = after_moves(states, context.moved_from)
    return run
