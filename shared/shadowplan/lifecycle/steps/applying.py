"""Carrying out one step of a saved change.

A create or update is planned again first, and must agree with the saved plan. The apply is always
a job's last call, and whatever it returns is saved before it is judged.
"""

from functools import partial

from msgspec.structs import replace

from shadowplan.lifecycle.checks.compatibility import compatibility_problems
from shadowplan.lifecycle.exchange import Exchange
from shadowplan.lifecycle.jobs import ApplyJob, Diagnostic, Marked
from shadowplan.lifecycle.objects import Live
from shadowplan.lifecycle.provider import APPLY
from shadowplan.lifecycle.steps.data_sources import read_data
from shadowplan.lifecycle.steps.guards import check_denied
from shadowplan.lifecycle.steps.outcome import take_outcome
from shadowplan.lifecycle.steps.planning import PlannedValue, plan, plan_destroy
from shadowplan.lifecycle.steps.provisioning import provision
from shadowplan.lifecycle.steps.reading import load, load_current
from shadowplan.values.codec import NULL
from shadowplan.values.wire_value import is_known

_CHANGED = "The plan made at apply differs from the saved plan"
_CHANGED_ADVICE = (
    "This step was not applied. Plan again; if it happens again, the provider or a customizer "
    "does not answer the same way twice."
)


def run_apply(exchange: Exchange, job: ApplyJob) -> None:
    if job.step == "keep":
        _adopt(exchange, job)
    elif job.step == "forget" or (job.step == "delete" and job.subject.mode == "data"):
        exchange.object = None
    elif job.step == "delete":
        _delete(exchange, job)
    elif job.config is None:
        exchange.fail(f"There is no config to {job.step} from", "Plan again.", "input")
    elif job.step == "read":
        read_data(exchange, job.config, validate=not job.validated)
        _adopt(exchange, job)
    elif job.step == "create":
        _create(exchange, job, job.config)
    else:
        _update(exchange, job, job.config)


def _create(exchange: Exchange, job: ApplyJob, config: Marked) -> None:
    exchange.object = None
    # A replacement is checked at its first step only: refusing the second would leave it half done.
    if job.change.action == "create-delete":
        check_denied(exchange, job.change.action)
    prior = exchange.absent()
    planned = _plan_again(exchange, job, prior, config)
    _require_agreement(exchange, job, planned)
    failed = _apply(exchange, prior, planned, config)
    _adopt(exchange, job)
    if exchange.object is not None and (failed or job.unprovisioned):
        exchange.object = replace(exchange.object, tainted=True)


def _update(exchange: Exchange, job: ApplyJob, config: Marked) -> None:
    if job.stored is None:
        exchange.fail("There is no object to update", "Plan again.", "input")
    prior = load_current(exchange, refresh=True) if job.recovering else load(exchange)
    if prior.value is None:
        summary = "The object vanished during an interrupted update; the next plan creates it"
        exchange.diagnostics.append(Diagnostic(severity="warning", summary=summary))
        return
    planned = _plan_again(exchange, job, prior, config)
    unchanged = planned.after.value == prior.value and not planned.change.replace_paths
    if not (unchanged and job.recovering):
        _require_agreement(exchange, job, planned)
    if unchanged:
        exchange.save(Live(planned.after, prior.private, prior.identity))
    elif _apply(exchange, prior, planned, config):
        # After a failure the object may still use what it did, or already what it was to.
        job = replace(
            job, dependencies=tuple(sorted({*job.stored.dependencies, *job.dependencies}))
        )
    _adopt(exchange, job)


def _delete(exchange: Exchange, job: ApplyJob) -> None:
    if job.stored is None:
        return
    if not job.deposed:
        check_denied(exchange, job.change.action)
    prior = load_current(exchange, refresh=True) if job.recovering else load(exchange)
    if prior.value is None:
        return
    if job.config is not None:
        _rehearse(exchange, job, prior, job.config)
    afresh = job.deposed or job.recovering
    private = (plan_destroy(exchange, prior) if afresh else job.change).private
    if not job.stored.tainted and not job.deposed:
        provision(exchange, job.provisioners, prior.value)
    request = {
        "type_name": job.subject.type,
        "prior_state": exchange.block.codec.encode(prior.value),
        "planned_state": NULL,
        "config": NULL,
        "planned_private": private,
        "planned_identity": exchange.encode_identity(prior.identity),
    }
    response = exchange.send(APPLY, request)
    take_outcome(exchange, response, prior=prior, planned=exchange.absent().typed)


def _rehearse(exchange: Exchange, job: ApplyJob, prior: Live, config: Marked) -> None:
    """Plan a replacement's create before its delete, so that a refusal loses no object."""
    again = partial(plan, exchange, job.lifecycle, config=config, validate=False, hooks=job.hooks)
    if job.replan:
        tainted = bool(job.stored and job.stored.tainted)
        again(prior=prior, tainted=tainted, replace_reason="replace_by_request")
    planned = again(prior=exchange.absent())
    _require_agreement(exchange, replace(job, step="create"), planned)


def _plan_again(exchange: Exchange, job: ApplyJob, prior: Live, config: Marked) -> PlannedValue:
    if not is_known(exchange.unpack(config).value):
        exchange.fail("The config still holds unknown values", "Plan again.", "input")
    return plan(
        exchange,
        job.lifecycle,
        prior=prior,
        config=config,
        validate=not job.validated,
        hooks=job.hooks,
    )


def _require_agreement(exchange: Exchange, job: ApplyJob, planned: PlannedValue) -> None:
    """End the job unless the new plan keeps the promises of the saved one."""
    action = planned.change.action
    if action != job.step and (job.step, action) != ("update", "no-op"):
        exchange.fail(_CHANGED, f"The {job.step} became a replacement. {_CHANGED_ADVICE}")
    if planned.change.after.value != job.change.after.value:
        saved = exchange.unpack(job.change.after, "saved plan").value
        problems = compatibility_problems(exchange.block, planned=saved, actual=planned.after.value)
        exchange.require(problems, _CHANGED, _CHANGED_ADVICE)


def _apply(exchange: Exchange, prior: Live, planned: PlannedValue, config: Marked) -> bool:
    """Make the call that changes the object, save its answer, and return whether it failed."""
    change = planned.change
    request = {
        "type_name": exchange.subject.type,
        "prior_state": change.before.value,
        "planned_state": change.after.value,
        "config": config.value,
        "planned_private": change.private,
        "planned_identity": change.identity,
    }
    response = exchange.send(APPLY, request)
    return take_outcome(exchange, response, prior=prior, planned=planned.after)


def _adopt(exchange: Exchange, job: ApplyJob) -> None:
    """Store the object's dependencies and lifecycle, which its delete will need one day."""
    if exchange.object is None or job.subject.mode == "data":
        return
    adopted = replace(
        exchange.object,
        dependencies=job.dependencies,
        create_before_destroy=job.lifecycle.create_before_destroy,
    )
    if adopted != exchange.object:
        exchange.object = replace(adopted, build=job.subject.build)
