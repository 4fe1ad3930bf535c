"""The engine's entry points. The same job and the same answers always give the same result."""

from contextlib import suppress

from msgspec.structs import replace

from shadowplan.lifecycle.exchange import Dialogue, Exchange, Halt
from shadowplan.lifecycle.extensions.rules import NO_RULES, Rules
from shadowplan.lifecycle.jobs import (
    AnyJob,
    ApplyJob,
    Diagnostic,
    DiffJob,
    ImportJob,
    Marked,
    ProvisionJob,
    RefreshJob,
    Result,
)
from shadowplan.lifecycle.objects import Live, read_object
from shadowplan.lifecycle.provider import (
    CONFIGURE,
    TERRAFORM_VERSION,
    VALIDATE_PROVIDER,
    CallFailed,
    ProviderProtocol,
)
from shadowplan.lifecycle.steps.applying import run_apply
from shadowplan.lifecycle.steps.data_sources import diff_data, refresh_data
from shadowplan.lifecycle.steps.guards import check_denied, check_prevent_destroy
from shadowplan.lifecycle.steps.planning import plan, plan_destroy, plan_forget
from shadowplan.lifecycle.steps.provisioning import provision, validate_provisioners
from shadowplan.lifecycle.steps.reading import import_object, load_current, run_import
from shadowplan.values.schema import Schema


def run_job(
    job: AnyJob, schema: Schema, provider: ProviderProtocol, rules: Rules = NO_RULES
) -> Result:
    """Carry out one job.

    Every failure comes back as a diagnostic in the result, except `CallFailed`, which is raised.
    """
    exchange = Exchange(job, schema, provider, rules)
    with suppress(Halt):
        match job:
            case DiffJob() if job.subject.mode == "data":
                diff_data(exchange, job)
            case DiffJob():
                _diff(exchange, job)
            case ApplyJob():
                run_apply(exchange, job)
            case RefreshJob():
                _refresh(exchange, job)
            case ImportJob():
                run_import(exchange, job)
            case ProvisionJob():
                _provision(exchange, job)
    return exchange.result()


def configure(schema: Schema, config: bytes, provider: ProviderProtocol) -> tuple[Diagnostic, ...]:
    """Validate and configure a provider. `schema` describes its own configuration."""
    dialogue = Dialogue(schema, provider)
    with suppress(Halt):
        dialogue.unpack(Marked(value=config))
        dialogue.call(VALIDATE_PROVIDER, {"config": config})
        dialogue.call(CONFIGURE, {"terraform_version": TERRAFORM_VERSION, "config": config})
    return tuple(dialogue.diagnostics)


def _diff(exchange: Exchange, job: DiffJob) -> None:
    importing = job.import_id if job.stored is None else ""
    if importing:
        prior = import_object(exchange, importing, job.config, by_identity=job.import_by_identity)
    else:
        prior = load_current(exchange, refresh=job.refresh, stored_as=job.stored_as)
    if job.config is not None:
        change = plan(
            exchange,
            job.lifecycle,
            prior=prior,
            config=job.config,
            tainted=bool(job.stored and job.stored.tainted),
            replace_reason=job.replace_reason,
            validate=not job.validated,
            hooks=job.hooks,
        ).change
    elif prior.value is None:
        return
    else:
        plan_removal = plan_forget if job.forget else plan_destroy
        change = plan_removal(exchange, prior, reason=job.delete_reason, hooks=job.hooks)
    validate_provisioners(exchange, job, change.action)
    # A deposed object is the remains of a replacement that was already allowed.
    if not job.deposed:
        check_prevent_destroy(exchange, job.lifecycle, change.action)
        check_denied(exchange, change.action)
    if importing:
        change = replace(change, importing=importing, importing_by_identity=job.import_by_identity)
    exchange.change = change


def _refresh(exchange: Exchange, job: RefreshJob) -> None:
    if job.subject.mode == "data":
        if job.config is not None:
            refresh_data(exchange, job.config)
        return
    prior = load_current(exchange, refresh=True)
    if job.replan and job.config is not None and not job.deposed:
        _replan(exchange, job, prior, job.config)


def _replan(exchange: Exchange, job: RefreshJob, prior: Live, config: Marked) -> None:
    """Plan a refreshed object. A failure is only a warning, since the refresh still stands."""
    tainted = bool(job.stored and job.stored.tainted)
    try:
        planned = plan(exchange, job.lifecycle, prior=prior, config=config, tainted=tainted)
        exchange.change = planned.change
    except Halt:
        exchange.diagnostics = [
            replace(diagnostic, severity="warning") for diagnostic in exchange.diagnostics
        ]
    except CallFailed:
        summary = "The provider did not answer the plan that follows a refresh"
        exchange.diagnostics.append(Diagnostic(severity="warning", summary=summary))


def _provision(exchange: Exchange, job: ProvisionJob) -> None:
    if job.stored is None:
        exchange.fail("There is no object to provision", "Plan again.", "input")
    state = read_object(job.stored, exchange.schema)
    exchange.seen.append(state)
    provision(exchange, job.provisioners, state.value)
    exchange.object = replace(job.stored, tainted=False)
