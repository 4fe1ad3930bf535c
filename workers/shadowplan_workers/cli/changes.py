"""`plan`, `apply`, `refresh`, `destroy` and `cancel`."""

import os
import shlex
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from shadowplan.client.session import Session
from shadowplan.config.gather import has_stack_files, read_given
from shadowplan.config.gather.given import automatic_files
from shadowplan.errors import InputError
from shadowplan.service.plans import GetRunPlan, PlanForm, ShownPlan
from shadowplan.service.runs import CancelRun, GetCurrentRun, Progress
from shadowplan.service.starting import RunKind, StartRun
from shadowplan.settings import load_settings, settings_file
from shadowplan_workers.cli import options
from shadowplan_workers.cli.following import Follower, exit_code
from shadowplan_workers.cli.rollouts import cancel_rollout
from shadowplan_workers.cli.state import output_lines, read_outputs
from shadowplan_workers.cli.terminal import confirm, print_json, say, say_lines
from shadowplan_workers.local import folder

_stack_options = options.together(
    options.path_argument, options.stack_option, options.variable_options, options.target_option
)
_planning_options = options.together(
    click.option("--no-refresh", is_flag=True, help="Trust state instead of reading objects."),
    click.option("--upgrade", is_flag=True, help="Move on to the newest providers allowed."),
)
_changing_options = options.together(
    click.option("--destroy", is_flag=True, help="Plan to destroy everything."),
    click.option("--replace", metavar="ADDRESS", multiple=True, help="Replace this instance."),
    click.option(
        "--max-age", metavar="15m", help="Trust what was found unchanged within this time."
    ),
)
_applying_options = options.together(
    click.option("--auto-approve", is_flag=True, help="Do not ask first."),
    click.option("--detach", is_flag=True, help="Print the run's id, and do not wait for it."),
    click.option(
        "--parallelism",
        type=click.IntRange(min=1),
        metavar="N",
        help="At most N jobs at once.  [default: as many as the workers can]",
    ),
)
_WITH_A_SAVED_PLAN = ("path", "stack", "var", "var_file")


@click.command("plan")
@options.together(_stack_options, _changing_options, _planning_options, options.json_option)
@click.option("--detailed-exitcode", is_flag=True, help="Exit 2 if there are changes.")
def plan(as_json: bool, detailed_exitcode: bool, **given: Any) -> int:
    """Show what an apply of the stack at PATH would change, and save that plan."""
    with _session() as session:
        request = _request(session, "plan", **given)
        progress, shown = _run_and_show_plan(session, request, as_json=as_json)
    if shown is None:
        return exit_code(progress)
    if shown.has_changes and not as_json:
        say(f"\nTo carry it out: shadowplan apply --plan {shown.id}")
    return exit_code(progress) or (2 if detailed_exitcode and shown.has_changes else 0)


@click.command("apply")
@options.together(_stack_options, _changing_options, _planning_options, _applying_options)
@click.option("--plan", "plan_id", metavar="ID", help="Apply this saved plan, without asking.")
def apply(
    plan_id: str | None, auto_approve: bool, detach: bool, parallelism: int | None, **given: Any
) -> int:
    """Plan the stack at PATH, ask, and apply; or apply a saved plan."""
    with _session() as session:
        if plan_id is None:
            request = _request(session, "apply", **given)
        elif any(value for name, value in given.items() if name not in _WITH_A_SAVED_PLAN):
            raise InputError("A saved plan is applied as it is. Give those options to `plan`.")
        else:
            request, auto_approve = _saved_plan_request(session, plan_id, **given), True
        return _apply(session, request, auto_approve, detach, parallelism)


@click.command("destroy")
@options.together(_stack_options, _planning_options, _applying_options)
def destroy(auto_approve: bool, detach: bool, parallelism: int | None, **given: Any) -> int:
    """Destroy everything in the stack at PATH, in reverse order."""
    with _session() as session:
        request = _request(session, "destroy", **given)
        return _apply(session, request, auto_approve, detach, parallelism)


@click.command("refresh")
@options.together(_stack_options, options.json_option)
def refresh(as_json: bool, **given: Any) -> int:
    """Read the real objects of the stack at PATH into state, and show what drifted."""
    with _session() as session:
        request = _request(session, "refresh", **given)
        progress, _ = _run_and_show_plan(session, request, as_json=as_json)
    return exit_code(progress)


@click.command("cancel")
@click.argument("run", required=False)
@options.stack_option
def cancel(run: str | None, stack: str | None) -> None:
    """Cancel a run or a roll-out, or the stack's current run.

    Calls in flight are awaited and saved."""
    with Session(load_settings()) as session:
        if run and run.startswith("rollout-"):
            cancel_rollout(session, run)
            return
        run = run or session.call(GetCurrentRun(session.stack_name(stack))).id
        progress = session.call(CancelRun(run))
    if progress.is_open:
        say(f"{run} starts nothing new, and ends once its calls in flight have answered.")
    else:
        say(f"{run} has ended: {progress.status}.")


def _session() -> Session:
    settings, path = load_settings(), settings_file(os.environ)
    if settings.embedded and folder.changed_since_up(path):
        advice = "Run `shadowplan down` and `shadowplan up` to load it."
        say(f"Warning: {path} has changed since the worker started. {advice}", "warning", err=True)
    return Session(settings, worker=True)


def _request(
    session: Session,
    kind: RunKind,
    path: Path | None,
    stack: str | None,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
    targets: tuple[str, ...],
    replace: tuple[str, ...] = (),
    no_refresh: bool = False,
    upgrade: bool = False,
    destroy: bool = False,
    max_age: str | None = None,
) -> StartRun:
    files_are_optional = destroy or kind in ("destroy", "refresh")
    return StartRun(
        kind=kind,
        **options.stack_inputs(
            session, path, var, var_file, stack=stack, optional=files_are_optional
        ),
        targets=targets or None,
        replace=replace,
        destroy=destroy,
        refresh=not no_refresh,
        upgrade=upgrade,
        max_age=max_age or 0,
    )


def _saved_plan_request(
    session: Session,
    plan_id: str,
    path: Path | None,
    stack: str | None,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
    **_: object,
) -> StartRun:
    """Ask for a saved plan's apply. Its ephemeral variables are found as a plan would find them."""
    stack, root = session.stack_of_plan(plan_id, stack), path or Path()
    beside = automatic_files(root) if root.is_dir() and has_stack_files(root) else []
    given = read_given(assignments=var, var_files=var_file)
    ephemeral = session.ephemeral_again(stack, plan_id, beside)
    return StartRun(stack, "apply", plan_id=plan_id, given=(*ephemeral, *given))


def _run_and_show_plan(
    session: Session, request: StartRun, *, as_json: bool
) -> tuple[Progress, ShownPlan | None]:
    progress = Follower(session, session.call(request).id, quiet=as_json).until_end()
    form: PlanForm = "json" if as_json else "text"
    shown = session.call(GetRunPlan(progress.id, form))
    if shown and as_json:
        print_json(shown.document)
    elif shown:
        say_lines(shown.lines)
    return progress, shown


def _apply(
    session: Session, request: StartRun, approved: bool, detach: bool, parallelism: int | None
) -> int:
    if detach and not session.service.runs_outlive_caller():
        raise InputError(
            "--detach needs a fleet that stays, with this command's environment. Run "
            "`shadowplan up` first, after `shadowplan down` if one is running."
        )
    destroying = request.destroy or request.kind == "destroy"
    if not approved:
        planning = replace(request, kind="plan", destroy=destroying)
        progress, shown = _run_and_show_plan(session, planning, as_json=False)
        if shown is None:
            return exit_code(progress)
        if shown.has_changes and not _confirm(shown, destroying):
            return 1
        at_hand = [*(request.files.sources.variables if request.files else ()), *request.given]
        ephemeral = session.ephemeral_again(request.stack, shown.id, at_hand)
        request = StartRun(request.stack, request.kind, plan_id=shown.id, given=ephemeral)
    run = session.call(replace(request, parallelism=parallelism or 0))
    if detach:
        say(run.id)
        return 0

    def show_plan(progress: Progress) -> None:
        if shown := session.call(GetRunPlan(progress.id, "text")):
            say_lines([*shown.lines, ("plain", "")])

    follower = Follower(session, run.id, on_plan=None if request.plan_id else show_plan)
    progress = follower.until_end()
    if progress.phase == "apply":
        _summarize(session, progress, follower, "Destroy" if destroying else "Apply")
    return exit_code(progress)


def _confirm(shown: ShownPlan, destroying: bool) -> bool:
    what = f"Destroy all this in {shown.stack}" if destroying else "Apply this plan"
    later = shlex.join(["shadowplan", "apply", "--plan", shown.id])
    return confirm(f"\n{what}?", f"To apply it later: {later}")


def _summarize(session: Session, progress: Progress, follower: Follower, what: str) -> None:
    done = follower.done
    counts = f"{done['create']:,} added, {done['update']:,} changed, {done['delete']:,} destroyed"
    if progress.status != "succeeded":
        say(f"\n{what} incomplete: {counts}.", "error")
        return
    say(f"\n{what} complete: {counts}.", "good")
    if outputs := read_outputs(session, progress.stack):
        say_lines([("heading", "\nOutputs:"), *output_lines(outputs)])
