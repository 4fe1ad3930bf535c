"""The steps that follow a phase: saving a plan, beginning its apply, and ending a run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.apply_graph import apply_phase
from shadowplan.fleet.drift import tracking
from shadowplan.fleet.drift.store import forget_drift
from shadowplan.fleet.queue.claims import Claim, Ending
from shadowplan.fleet.queue.model import JobId, JobReport, Planned, SavedPlan, Status
from shadowplan.fleet.queue.store import progress_write
from shadowplan.fleet.scope import Scope, View
from shadowplan.fleet.steps.edits import moves, record_write, refreshed
from shadowplan.fleet.steps.partial_files import applied_only_to, check_asked_for
from shadowplan.fleet.steps.saved_plans import outputs_view, plan_id, planned_output
from shadowplan.formats.state_file import output_from_state, output_to_state
from shadowplan.journal.keys import partition_of
from shadowplan.journal.stacks import StackRecord, open_stack_record
from shadowplan.journal.store import Append
from shadowplan.lifecycle.extensions.policies import check_delete_cap
from shadowplan.stack.model import Output, Stack
from shadowplan.values import exact_json
from shadowplan.values.value import is_known

_DELETING = ("delete", "delete-create", "create-delete")


def save_plan(claim: Claim, scope: Scope) -> Ending:
    """As in Terraform, a plan with an error is no plan. A held instance only leaves a gap in it."""
    runs, run, request = scope.runs, scope.run, scope.request
    errors, record = _found(claim, scope)
    if any(report.status != "held" for report in errors):
        return Ending(close="failed")
    planned = dict(runs.planned(run))
    held = {JobId.parse(report.job).address: report.message for report in errors}
    withheld = _withheld(scope, planned) if held else frozenset()
    _check_plan(scope, [one for job, one in planned.items() if job not in withheld], bool(held))
    before = (record or StackRecord()).output_values
    outputs = {name: output_from_state(before[name]) for name in _lasting(scope, before, planned)}
    if not request.destroy:
        outputs |= _evaluate(scope, "planned", _resources(held))
    plan = SavedPlan(
        outputs_before=(record or StackRecord()).outputs,
        outputs_after={name: planned_output(output) for name, output in outputs.items()},
        withheld=withheld,
        held=held,
    )
    changed = [
        name for name, action, *_ in outputs_view(plan).output_changes() if action != "no-op"
    ]
    plan = replace(
        plan,
        not_found=tracking.not_found(scope, planned.values()),
        relevant=tracking.relevant_drift(scope, planned.values(), changed),
    )
    plan = replace(plan, id=plan_id(scope.journal.keyring, scope.context, plan, planned))
    writes = (
        runs.secret_write(run, "plan", plan),
        (f"{partition_of(scope.name).runs}plans", plan.id, run.encode()),
        progress_write(run, "plan_id", plan.id),
        progress_write(run, "plan_run", run),
    )
    if request.kind == "plan":
        if record and record.sources == request.sources:  # Other files may point elsewhere.
            tracking.after_plan(scope, planned.values())
        return Ending(writes=writes, close="failed" if held else "succeeded")
    ending = begin_apply(scope, plan, planned, record)
    return replace(ending, writes=(*writes, *ending.writes))


def begin_apply(
    scope: Scope, plan: SavedPlan, planned: Mapping[str, Planned], record: StackRecord | None
) -> Ending:
    run, plan_run, journal = scope.run, scope.context.plan_run, scope.journal
    changes = [one for job, one in sorted(planned.items()) if job not in plan.withheld]
    check_asked_for(scope.context, changes)
    tracking.after_plan(scope, changes)
    moved_from = {one.address: one.moved_from for one in changes if one.moved_from}
    renamed = {
        str(parse_address(old).config): str(parse_address(new).config)
        for new, old in moved_from.items()
    }
    writes = (
        progress_write(run, "plan_id", plan.id),
        progress_write(run, "plan_run", plan_run),
        progress_write(plan_run, "applied_by", run),
        # Before any job, so that `resolve` and `destroy` know the providers whatever happens next.
        record_write(journal, scope.name, _with_files(scope, record)),
    )
    return Ending(
        phase=apply_phase(run, scope.stack or Stack(), scope.ancestry, changes, renamed),
        appends=tuple(moves(journal, run, scope.name, moved_from)) if moved_from else (),
        guarded=True,
        writes=writes,
    )


def finish(claim: Claim, scope: Scope) -> Ending:
    request, report = scope.request, None
    errors, stored = _found(claim, scope)
    appends: tuple[Append, ...] = ()
    record = updated = stored or StackRecord()
    if request.kind == "import" and not errors:
        updated = _with_files(scope, record)
        forget_drift(scope.journal.redis, scope.name, request.targets)
    elif request.kind == "refresh":
        tracking.after_refresh(scope)
        if not request.background:
            updated = _with_outputs(record, _refreshed_outputs(scope, record, errors))
    elif request.kind not in ("import", "resolve"):
        plan: SavedPlan = scope.journal.keyring.open(claim.given, scope.context.plan_run, SavedPlan)
        if plan.held and not any(one.status == "held" for one in errors):
            report = _held_report(plan)
        unfinished = _resources([*plan.held, *(JobId.parse(one.job).address for one in errors)])
        tracking.after_apply(scope, failed=bool(unfinished))
        kept = {n: one for n, one in record.output_values.items() if n in plan.outputs_after}
        known = {} if request.destroy else _known(_evaluate(scope, "applied", unfinished))
        updated = _with_outputs(record, kept | known)
        appends = tuple(_held_back(scope, errors)) if errors else ()
    writes = (record_write(scope.journal, scope.name, updated),) if updated != record else ()
    close: Status = "failed" if errors or report else "succeeded"
    return Ending(writes=writes, appends=appends, guarded=True, report=report, close=close)


def _found(claim: Claim, scope: Scope) -> tuple[list[JobReport], StackRecord | None]:
    errors = scope.runs.errors(scope.run) if claim.errors else []
    return errors, open_stack_record(scope.journal, scope.name, claim.stack_record)


def _held_back(scope: Scope, errors: list[JobReport]) -> Iterator[Append]:
    """What the plan found is saved by each object's job, so here for the jobs that never ran."""
    ended = [(JobId.parse(report.job), report.status) for report in errors]
    # A create that plainly failed may have returned nothing, and so left the old object unsaved.
    failed = {job[1:] for job, status in ended if (job.operation, status) != ("create", "failed")}
    plans: dict[str, list[Planned]] = defaultdict(list)
    for _, one in scope.runs.planned(scope.context.plan_run):
        if not one.settled and (one.slot, one.address) not in failed:
            plans[one.address].append(one)
    return refreshed(scope.journal, scope.run, scope.name, plans)


def _held_report(plan: SavedPlan) -> JobReport:
    job = str(JobId("diff", "", min(plan.held)))
    message = "\n".join(plan.held.values())
    return JobReport(job=job, status="held", error="OutcomeUnknownError", message=message)


def _check_plan(scope: Scope, planned: list[Planned], partial: bool) -> None:
    deleted = [parse_address(one.address) for one in planned if one.action in _DELETING]
    types = [address.type for address in deleted if address.mode == "managed"]
    check_delete_cap(scope.plugins.policies, scope.name, types)
    addresses = {one.address for one in planned}
    for address in () if partial else sorted(set(scope.request.replace) - addresses):
        near = suggestion(address, addresses) or " Name one instance, with its key."
        raise InputError(f"There is no instance {address} to replace.{near}")


def _withheld(scope: Scope, planned: Mapping[str, Planned]) -> frozenset[str]:
    """Nothing is deleted from under an instance that the plan had to leave out."""
    covered = {one.address for one in planned.values()}
    needed = {
        dependency
        for states in scope.states.values()
        for address, state in states.items()
        if str(address) not in covered
        for holder in (*state.objects.values(), *state.intents.values())
        for dependency in holder.dependencies  # type: ignore[attr-defined]
    }
    return frozenset(
        job
        for job, one in planned.items()
        if one.action == "delete" and str(parse_address(one.address).config) in needed
    )


def _lasting(scope: Scope, before: Mapping[str, Any], planned: Mapping[str, Planned]) -> list[str]:
    """The stored outputs that outlive this plan, if it gives them no new value."""
    needs = scope.stack.output_dependencies if scope.stack else {}
    if not scope.request.destroy:
        return [name for name in before if name in needs or scope.targets]
    doomed = _resources(one.address for one in planned.values())
    return [name for name in before if scope.targets and doomed.isdisjoint(needs.get(name, ()))]


def _refreshed_outputs(
    scope: Scope, record: StackRecord, errors: list[JobReport]
) -> dict[str, Any]:
    stored = record.output_values
    if not stored or not scope.stack:
        return stored
    after = Scope(scope.run, scope.context, scope.runs, scope.plugins)  # Reads state afresh.
    unfinished = _resources(JobId.parse(one.job).address for one in errors)
    for name in stored.keys() & scope.stack.output_dependencies.keys():
        try:
            stored |= _known(_evaluate(after, "stored", unfinished, only=name))
        except InputError:
            continue  # What it refers to has vanished. The next apply mends both.
    return stored


def _evaluate(scope: Scope, view: View, unfinished: set[str], only: str = "") -> dict[str, Output]:
    """The outputs whose resources this run has been through in full."""
    if scope.stack is None:
        return {}

    def is_covered(resource: str) -> bool:
        block, targets = scope.resources[resource].address, scope.targets
        return targets.covers_whole(resource) or (
            targets.touches(resource)
            and all(targets.covers(block.with_key(key)) for key in scope.keys(resource))
        )

    def is_ready(resource: str) -> bool:
        return is_covered(resource) and not (
            unfinished and not unfinished.isdisjoint((resource, *scope.ancestry.of(resource)))
        )

    needs = scope.stack.output_dependencies
    names = [name for name in ([only] if only else needs) if all(map(is_ready, needs[name]))]
    if scope.targets:  # As in Terraform, one that refers to no resource is not among the targets.
        names = [name for name in names if needs[name]]
    return scope.evaluator(view).outputs(names) if names else {}


def _known(outputs: Mapping[str, Output]) -> dict[str, Any]:
    return {
        name: output_to_state(one) for name, one in outputs.items() if is_known(one.value.value)
    }


def _resources(addresses: Iterable[str]) -> set[str]:
    return {str(parse_address(address).config) for address in addresses if address}


def _with_files(scope: Scope, record: StackRecord | None) -> StackRecord:
    versions = {source: version for source, (version, _) in scope.context.builds.items()}
    record = record or StackRecord()
    only = applied_only_to(scope.context, record)
    return replace(record, sources=scope.request.sources, versions=versions, applied_only_to=only)


def _with_outputs(record: StackRecord, outputs: dict[str, Any]) -> StackRecord:
    # As in Terraform, a null output is not stored.
    kept = {name: one for name, one in sorted(outputs.items()) if one["value"] is not None}
    if kept == record.output_values:
        return record
    return replace(record, outputs=exact_json.dumps(kept), serial_offset=record.serial_offset + 1)
