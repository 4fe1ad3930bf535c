"""A run's first step: it settles the files, provider builds and moves, and lays out the jobs."""

from datetime import UTC, datetime

from msgspec.structs import replace

from shadowplan.config.checks import check
from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.config.safeguards import StackVersion, refuse_emptied, refuse_foreign
from shadowplan.config.variables import warning_lines
from shadowplan.errors import InputError
from shadowplan.fleet.driving.open_run import OpenRun, OpenRuns
from shadowplan.fleet.queue.claims import Claim, Ending
from shadowplan.fleet.queue.model import Context, JobReport, Request
from shadowplan.fleet.queue.store import Write, progress_write
from shadowplan.fleet.steps.builds import choose_builds
from shadowplan.fleet.steps.closing import begin_apply
from shadowplan.fleet.steps.edits import edit
from shadowplan.fleet.steps.saved_plans import check_fresh, stale
from shadowplan.fleet.steps.vetoes import first_veto
from shadowplan.fleet.trust import without_trusted
from shadowplan.journal.bundles import touch_bundle
from shadowplan.journal.stacks import StackRecord, open_stack_record
from shadowplan.lifecycle.validation import validate
from shadowplan.planning.model import JobId
from shadowplan.planning.moves import after_moves, find_moves
from shadowplan.planning.opening import check_goal
from shadowplan.planning.order.plan import first_phase
from shadowplan.planning.tasks.reads import check_importable
from shadowplan.providers.pool import Unconfigured


def start(claim: Claim, shared: OpenRuns) -> Ending:
    run_id, journal = claim.lease.run, shared.runs.journal
    request: Request = journal.keyring.open(claim.given, run_id, Request)
    record = open_stack_record(journal, request.stack, claim.stack_record)
    if record and record.recorded and request.kind not in ("refresh", "take-over"):
        raise InputError(
            f"The stack {request.stack} was recorded from terraform or tofu, and belongs to that "
            "tool. Change it there, or run `shadowplan state take-over` to manage it here."
        )
    if request.is_edit:
        return edit(journal, run_id, request, record)
    if request.plan_id:
        run, ending = _from_saved_plan(run_id, request, record, shared)
    else:
        run = _settle(run_id, request, record, shared)
        ending = _first_phase(run, record, shared)
    # Any earlier attempt at this step may have settled otherwise, so runs are kept by attempt.
    shared.recent.keep((run_id, claim.lease.token), run)
    epoch = progress_write(run_id, "epoch", claim.lease.token)
    context = shared.runs.secret_write(run_id, "context", run.context)
    return replace(ending, writes=(*ending.writes, epoch, context), pin=run.needs_one_worker)


def _settle(run_id: str, request: Request, record: StackRecord | None, shared: OpenRuns) -> OpenRun:
    journal, packed = shared.runs.journal, _sources(request, record)
    sources = unpack_sources(packed)
    config, states = shared.configs.of(sources), dict(journal.states(request.stack))
    if sources.bundle and not request.sources:
        touch_bundle(journal, sources.bundle)
    plans = request.kind in ("plan", "apply", "destroy")
    if plans and not request.destroy and record and record.sources and request.sources:
        before = unpack_sources(record.sources)
        refuse_emptied(
            before, lambda: shared.configs.bundle(before), StackVersion(sources, config.bundle)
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
    )
    run = OpenRun(run_id, context, shared)
    run.context = replace(context, secrets=tuple(sorted(run.basis.secrets())))
    run.planner.states = after_moves(states, context.moved_from)
    return run


def _sources(request: Request, record: StackRecord | None) -> bytes:
    if record and record.recorded:
        return b""
    if request.sources:
        return request.sources
    if record is None or not record.sources:
        raise InputError(
            f"Nothing has been applied to the stack {request.stack}, so its files are not known. "
            "Check its name, or give the path of its files."
        )
    if record.destroyed and request.kind in ("plan", "apply") and not request.destroy:
        raise InputError(
            f"The stack {request.stack} was destroyed. To create it again, give its files."
        )
    if not request.variables:
        return record.sources
    return unpack_sources(record.sources).with_variables(request.variables).pack()


def _first_phase(run: OpenRun, record: StackRecord | None, shared: OpenRuns) -> Ending:
    request, warnings = run.request, tuple[str, ...]()
    if request.kind != "refresh":
        key = run.config.bundle.digest, run.sources.folder, *run.context.builds.items()
        warnings = shared.checked.find(key) or _checked(run)
        shared.checked.keep(key, warnings or ("",))
    warnings = (*filter(None, warnings), *check_goal(run.planner), *_moved_on(run.sources, record))
    if request.kind == "import":
        check_importable(run.planner, request.targets[0])
    report = JobReport(job=str(JobId("start")), status="done", warnings=warnings)
    phase, writes = first_phase(run.planner), list[Write]()
    if run.unchanged and run.basis.goal.mode == "build" and not run.context.moved_from:
        states = {str(a): one for each in run.planner.states.values() for a, one in each.items()}
        phase, writes = without_trusted(run, phase, states)
    return Ending(phase=phase, writes=tuple(writes), report=report if warnings else None)


def _checked(run: OpenRun) -> tuple[str, ...]:
    pool, world = run.plugins.pool, run.world
    problems = check(
        run.config,
        world.schemas,
        lambda source, kind, type_, schema, config: validate(
            schema, Unconfigured(pool, world.build(source)), kind, type_, config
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


def _from_saved_plan(
    run_id: str, request: Request, record: StackRecord | None, shared: OpenRuns
) -> tuple[OpenRun, Ending]:
    runs = shared.runs
    plan_run = runs.run_of_plan(request.plan_id)
    context, plan = runs.context(plan_run), runs.saved_plan(plan_run)
    if context.request.stack != request.stack:
        raise InputError(f"The plan {plan.id} is for {context.request.stack}, not {request.stack}.")
    run, planned = OpenRun(run_id, context, shared), dict(runs.planned(plan_run))
    states = dict(runs.journal.states(request.stack))
    check_fresh(plan, planned.values(), states, whole_stack=not run.planner.targets)
    if earlier := runs.progress(plan_run).applied_by:
        raise stale(plan, f"{earlier} applied it")
    if (record or StackRecord()).outputs != plan.outputs_before:
        raise stale(plan, "the stack's outputs changed")
    if not states and not context.request.destroy:
        refuse_foreign(run.config, run.sources, request.stack)
    for source, (version, _) in context.builds.items():
        try:
            run.world.build(source)
        except InputError as error:
            raise stale(plan, f"the provider {source} {version} changed ({error})") from error
    run.planner.states = after_moves(states, context.moved_from)
    changes = [one for job, one in planned.items() if job not in plan.withheld]
    if veto := first_veto(run, changes):
        return run, Ending(report=veto, close="failed")
    return run, begin_apply(run, plan, planned, record)
