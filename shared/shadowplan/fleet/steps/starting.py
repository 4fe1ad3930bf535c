"""A run's first step: it settles the files, provider builds and moves, and lays out the jobs."""

from collections.abc import Mapping

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.plan_graph import import_phase, plan_phase, refresh_phase
from shadowplan.fleet.queue.claims import Claim, Ending
from shadowplan.fleet.queue.model import Context, JobId, JobReport, Request
from shadowplan.fleet.queue.store import Runs, progress_write
from shadowplan.fleet.scope import Scope, Scopes
from shadowplan.fleet.selection import after_moves, blocked_moves, find_moves
from shadowplan.fleet.steps.closing import begin_apply
from shadowplan.fleet.steps.edits import edit
from shadowplan.fleet.steps.saved_plans import check_fresh, stale
from shadowplan.fleet.steps.usual_versions import usual_build
from shadowplan.fleet.steps.vetoes import first_veto
from shadowplan.journal.events import InstanceState
from shadowplan.journal.stacks import StackRecord, open_stack_record
from shadowplan.providers.catalog import Build
from shadowplan.stack.check import check_stack
from shadowplan.values.sources import short_source


def start(claim: Claim, runs: Runs, scopes: Scopes) -> Ending:
    run, journal = claim.lease.run, runs.journal
    request: Request = journal.keyring.open(claim.given, run, Request)
    record = open_stack_record(journal, request.stack, claim.stack_record)
    if record and record.recorded and request.kind != "refresh":
        raise InputError(
            f"The stack {request.stack} was recorded from terraform or tofu, and belongs to that "
            "tool. Change it there; here it can be replayed and refreshed."
        )
    if request.kind in ("taint", "untaint", "remove", "push") or _is_absence(request):
        return edit(journal, run, request, record)
    if request.plan_id:
        scope, ending = _from_saved_plan(run, request, record, runs, scopes)
    else:
        scope = _settle(run, request, record, runs, scopes)
        ending = _first_phase(scope)
    # Any earlier attempt at this step may have settled otherwise, so scopes are kept by attempt.
    scopes.keep(scope, claim.lease.token)
    epoch = progress_write(run, "epoch", claim.lease.token)
    context = runs.secret_write(run, "context", scope.context)
    return replace(ending, writes=(*ending.writes, epoch, context))


def _is_absence(request: Request) -> bool:
    return request.kind == "resolve" and request.import_id is None


def _settle(
    run: str, request: Request, record: StackRecord | None, runs: Runs, scopes: Scopes
) -> Scope:
    recorded = bool(record and record.recorded)
    sources = b"" if recorded else request.sources or (record.sources if record else b"")
    if not sources and not recorded:
        raise InputError(
            f"Nothing has been applied to the stack {request.stack}, so its files are not known. "
            "Check its name, or give the path of its files."
        )
    context = Context(request=replace(request, sources=sources), plan_run=run)
    if record and not request.sources:
        context = replace(context, applied_only_to=record.applied_only_to)
    scope = scopes.new(run, context)
    states = dict(runs.journal.states(request.stack))
    plans = request.kind in ("plan", "apply", "destroy")
    moved_from = find_moves(scope.stack, states) if scope.stack and plans else {}
    builds = _choose_builds(scope, states, record)
    pinned = {source: (build.version, build.digest) for source, build in builds.items()}
    scope.adopt(replace(context, builds=pinned, moved_from=moved_from), builds)
    scope.states = after_moves(states, moved_from)
    left = [str(parse_address(old).config) for old in moved_from.values()]
    scope.targets.check([*scope.resources, *scope.states, *left])
    scope.targets.check_moves(moved_from)
    if scope.stack and request.kind != "refresh":
        check_stack(scope.stack, scope.schemas)
    return scope


def _choose_builds(
    scope: Scope, states: Mapping[str, InstanceState], record: StackRecord | None
) -> dict[str, Build]:
    constraints = scope.stack.requirements if scope.stack else {}
    used = {one.provider.source for one in scope.resources.values()}
    used |= {state.provider.source for state in states.values() if state.provider}
    last = {
        s.applied.subject.source: s.applied.subject.version for s in states.values() if s.applied
    }
    last = {} if scope.request.upgrade else last | (record.versions if record else {})

    def choose(source: str) -> Build:
        catalog, constraint = scope.plugins.catalog, constraints.get(source, "")
        if source in last or scope.request.upgrade:
            return catalog.find(source, constraint, last.get(source, ""))
        return usual_build(scope.journal, catalog, source, constraint)

    return {source: choose(source) for source in sorted(map(short_source, used))}


def _first_phase(scope: Scope) -> Ending:
    request = scope.request
    if request.kind == "refresh":
        return Ending(phase=refresh_phase(scope))
    if request.kind in ("import", "resolve"):
        if request.kind == "import":
            _check_importable(scope, request.targets[0])
        return Ending(phase=import_phase(scope, request.targets[0]))
    phase, writes = plan_phase(scope)
    warnings = blocked_moves(scope.stack, scope.states) if scope.stack else ()
    report = (
        JobReport(job=str(JobId("start")), status="done", warnings=warnings) if warnings else None
    )
    return Ending(phase=phase, writes=tuple(writes), report=report)


def _check_importable(scope: Scope, written: str) -> None:
    address = parse_address(written)
    resource = scope.resources.get(str(address.config))
    if resource is None or address.mode == "data":
        near = suggestion(str(address.config), scope.resources) or " Add its block first."
        raise InputError(f"The stack has no managed resource {address.config!s}.{near}")
    known = [str(address.with_key(key)) for key in scope.evaluator("stored").keys(resource)]
    if written not in known:
        near = suggestion(written, known) or " Check its count or for_each."
        raise InputError(f"The stack has no instance {written}.{near}")


def _from_saved_plan(
    run: str, request: Request, record: StackRecord | None, runs: Runs, scopes: Scopes
) -> tuple[Scope, Ending]:
    plan_run = runs.run_of_plan(request.plan_id)
    context, plan = runs.context(plan_run), runs.saved_plan(plan_run)
    if context.request.stack != request.stack:
        raise InputError(f"The plan {plan.id} is for {context.request.stack}, not {request.stack}.")
    scope, planned = scopes.new(run, context), dict(runs.planned(plan_run))
    states = dict(runs.journal.states(request.stack))
    check_fresh(plan, planned.values(), states, whole_stack=not scope.targets)
    if earlier := runs.progress(plan_run).applied_by:
        raise stale(plan, f"{earlier} applied it")
    if (record or StackRecord()).outputs != plan.outputs_before:
        raise stale(plan, "the stack's outputs changed")
    for source, (version, _) in context.builds.items():
        try:
            scope.build(source)
        except InputError as error:
            raise stale(plan, f"the provider {source} {version} changed ({error})") from error
    changes = [one for job, one in planned.items() if job not in plan.withheld]
    if veto := first_veto(context, changes, runs.journal, scope.plugins):
        return scope, Ending(report=veto, close="failed")
    return scope, begin_apply(scope, plan, planned, record)
