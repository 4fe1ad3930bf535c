"""`plan`, `apply`, `refresh` and `destroy`."""

import shlex
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.plans import ShownPlan
from shadowplan.service.starting import RunKind, StartRun
from shadowplan_workers.cli import options, running
from shadowplan_workers.cli.following import exit_code
from shadowplan_workers.cli.running import RunOptions
from shadowplan_workers.terminal import confirm, say

_stack_options = options.together(
    options.path_argument,
    options.stack_option,
    options.template_option,
    options.variable_options,
    click.option(
        "--target",
        "targets",
        metavar="ADDRESS",
        multiple=True,
        help="Only this, and what it needs.",
    ),
    click.option(
        "--exclude", metavar="ADDRESS", multiple=True, help="All but this, and what needs it."
    ),
    click.option(
        "--parallelism",
        type=click.IntRange(1, 1_000_000),
        metavar="N",
        help="At most N jobs at once.  [default: as many as the workers can]",
    ),
)
_planning_options = options.together(
    click.option("--no-refresh", is_flag=True, help="Trust state instead of reading objects."),
    click.option("--upgrade", is_flag=True, help="Move on to the newest providers allowed."),
)
_changing_options = options.together(
    click.option(
        "--from-run", metavar="RUN", help="Use the stack, files and variables of this run."
    ),
    click.option("--destroy", is_flag=True, help="Plan to destroy everything."),
    click.option("--refresh-only", is_flag=True, help="Plan only to store what the objects are."),
    click.option("--replace", metavar="ADDRESS", multiple=True, help="Replace this instance."),
    click.option(
        "--max-age", metavar="15m", help="Trust what was found unchanged within this time."
    ),
)
_auto_approve_option = click.option("--auto-approve", is_flag=True, help="Do not ask first.")
_WITH_A_SAVED_PLAN = ("force", "path", "stack", "var", "var_file", "parallelism")
_force_option = click.option(
    "--force", is_flag=True, help="Destroy the stack even if other stacks read its outputs."
)


@click.command("plan")
@options.together(_stack_options, _changing_options, _planning_options, options.markdown_option)
@click.option("--detailed-exitcode", is_flag=True, help="Exit 2 if there are changes.")
@running.run_options
def plan(run_options: RunOptions, as_markdown: bool, detailed_exitcode: bool, **given: Any) -> int:
    """Show what an apply of the stack at PATH would change, and save that plan."""
    form = running.form_of(run_options.as_json, as_markdown)
    if run_options.detach and (as_markdown or detailed_exitcode):
        option = "--markdown" if as_markdown else "--detailed-exitcode"
        raise InputError(
            f"--detach does not go with {option}, which needs the plan. Leave one out."
        )
    with running.open_session(run_options) as session:
        started = running.start(session, _request(session, "plan", **given), run_options)
        if run_options.detach:
            return 0
        run, shown = running.follow_plan(session, started.id, form)
    if shown and shown.has_changes and form == "text":
        running.tell_how_to_apply(shown)
    if run.status == "succeeded" and detailed_exitcode and shown and shown.has_changes:
        return 2
    return exit_code(run)


@click.command("apply")
@options.together(
    _stack_options, _changing_options, _planning_options, _auto_approve_option, _force_option
)
@click.option("--plan", "plan_id", metavar="ID", help="Apply this saved plan, without asking.")
@running.run_options
def apply(run_options: RunOptions, plan_id: str | None, auto_approve: bool, **given: Any) -> int:
    """Plan the stack at PATH, ask, and apply; or apply a saved plan."""
    path = given["path"]
    if path and path.name.startswith("plan-") and not (plan_id or path.suffix or path.exists()):
        raise InputError(f"There is nothing at {path}. For a saved plan, write --plan {path}.")
    with running.open_session(run_options) as session:
        if plan_id is None:
            return _apply(session, _request(session, "apply", **given), run_options, auto_approve)
        if any(value for name, value in given.items() if name not in _WITH_A_SAVED_PLAN):
            raise InputError("A saved plan is applied as it is. Give those options to `plan`.")
        request = _saved_plan_request(session, plan_id, **given)
        return _apply(session, request, run_options, is_agreed=True)


@click.command("destroy")
@options.together(_stack_options, _planning_options, _auto_approve_option, _force_option)
@running.run_options
def destroy(run_options: RunOptions, auto_approve: bool, **given: Any) -> int:
    """Destroy everything in the stack at PATH, in reverse order."""
    with running.open_session(run_options) as session:
        return _apply(session, _request(session, "destroy", **given), run_options, auto_approve)


@click.command("refresh")
@_stack_options
@running.run_options
def refresh(run_options: RunOptions, **given: Any) -> int:
    """Read the real objects of the stack at PATH into state, and show what drifted."""
    with running.open_session(run_options) as session:
        started = running.start(session, _request(session, "refresh", **given), run_options)
        if run_options.detach:
            return 0
        run, _ = running.follow_plan(session, started.id, running.form_of(run_options.as_json))
    return exit_code(run)


def _request(
    session: Session,
    kind: RunKind,
    path: Path | None,
    stack: str | None,
    template: str | None,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
    targets: tuple[str, ...],
    exclude: tuple[str, ...],
    parallelism: int | None,
    replace: tuple[str, ...] = (),
    no_refresh: bool = False,
    upgrade: bool = False,
    destroy: bool = False,
    refresh_only: bool = False,
    max_age: str | None = None,
    from_run: str | None = None,
    force: bool = False,
) -> StartRun:
    files_are_optional = destroy or kind in ("destroy", "refresh")
    inputs: dict[str, Any]
    if from_run is None:
        inputs = options.stack_inputs(
            session,
            path,
            var,
            var_file,
            stack=stack,
            template=template,
            optional=files_are_optional,
        )
    elif path is not None:
        raise InputError("--from-run does not go with a PATH. Leave one out.")
    else:
        name = session.stack_of_run(from_run, stack)
        ephemeral = session.ephemeral_again(name, from_run=from_run)
        given = (*ephemeral, *options.given_variables(var, var_file))
        inputs = {"stack": name, "from_run": from_run, "template": template, "given": given}
    return StartRun(
        kind=kind,
        **inputs,
        targets=targets or None,
        exclude=exclude,
        replace=replace,
        destroy=destroy,
        refresh=not no_refresh,
        refresh_only=refresh_only,
        upgrade=upgrade,
        force=force,
        max_age=0 if max_age is None else max_age,
        parallelism=parallelism or 0,
    )


def _saved_plan_request(
    session: Session,
    plan_id: str,
    path: Path | None,
    stack: str | None,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
    parallelism: int | None,
    force: bool,
    **_: object,
) -> StartRun:
    """Ask for a saved plan's apply. Its ephemeral variables are found as a plan would find them."""
    from shadowplan.config.gather import has_stack_files
    from shadowplan.config.gather.given import automatic_files

    stack = session.stack_of_plan(plan_id, stack)
    root = path or Path()
    if path and not has_stack_files(path):
        raise InputError(f"{path} has no stack files. A saved plan needs no PATH, so leave it out.")
    beside = automatic_files(root) if root.is_dir() and has_stack_files(root) else []
    ephemeral = session.ephemeral_again(stack, plan_id, beside)
    if path and not ephemeral:
        say("Note: a saved plan has its own files, so those at PATH are not used.", err=True)
    given = (*ephemeral, *options.given_variables(var, var_file))
    return StartRun(
        stack, "apply", plan_id=plan_id, given=given, force=force, parallelism=parallelism or 0
    )


def _apply(session: Session, request: StartRun, run_options: RunOptions, is_agreed: bool) -> int:
    """Apply at once if that `is_agreed`. Otherwise plan, ask, and apply the plan."""
    is_destroy = request.destroy or request.kind == "destroy"
    if not is_agreed:
        if run_options.as_json:
            raise InputError("With --json nobody can be asked. Add --auto-approve, or use --plan.")
        planning = replace(
            request, kind="plan", destroy=is_destroy, force=False, message=run_options.message
        )
        run, shown = running.follow_plan(session, session.call(planning).id, "text")
        if shown is None:
            return exit_code(run)
        # The worker will refuse a plan that lacks approvals, so there is nothing to ask.
        lacks_approvals = shown.approvals is not None and shown.approvals.is_short
        if shown.has_changes and not lacks_approvals and not _confirm(shown, is_destroy):
            return 1
        request = _applying(session, request, shown.id)
    started = running.start(session, request, run_options)
    if run_options.detach:
        return 0
    if run_options.as_json:
        return running.follow_as_json(session, started.id)
    if started.kind == "refresh":
        return exit_code(running.follow_plan(session, started.id, "text")[0])
    verb = "Destroy" if is_destroy else "Apply"
    return running.follow_apply(session, started.id, verb, shows_plan=request.plan_id is None)


def _applying(session: Session, planned: StartRun, plan_id: str) -> StartRun:
    """Return the request that applies a plan, with the ephemeral variables that it was given."""
    at_hand = [*(planned.files.sources.variables if planned.files else ()), *planned.given]
    ephemeral = session.ephemeral_again(planned.stack, plan_id, at_hand)
    return StartRun(
        planned.stack,
        planned.kind,
        plan_id=plan_id,
        given=ephemeral,
        force=planned.force,
        parallelism=planned.parallelism,
    )


def _confirm(shown: ShownPlan, is_destroy: bool) -> bool:
    what = f"Destroy all this in {shown.stack}" if is_destroy else "Apply this plan"
    later = shlex.join(["shadowplan", "apply", "--plan", shown.id])
    return confirm(f"\n{what}?", f"To apply it later: {later}")
