"""`plan`, `apply`, `refresh`, `destroy` and `cancel`."""

import os
import shlex
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from shadowplan.client.handles import Plan
from shadowplan.client.requests import addresses, saved_plan_request, seconds
from shadowplan.client.requests import targets as checked_targets
from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Progress, Request, RunKind
from shadowplan.fleet.steps.saved_plans import plan_view
from shadowplan.formats.plan_text import plan_lines
from shadowplan.formats.plan_view import PlanView
from shadowplan.settings import load_settings, settings_file
from shadowplan_workers.cli import options
from shadowplan_workers.cli.following import Follower, exit_code
from shadowplan_workers.cli.state import output_lines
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


@click.command("plan")
@options.together(_stack_options, _changing_options, _planning_options, options.json_option)
@click.option("--detailed-exitcode", is_flag=True, help="Exit 2 if there are changes.")
def plan(as_json: bool, detailed_exitcode: bool, **given: Any) -> int:
    """Show what an apply of the stack at PATH would change, and save that plan."""
    with _session() as session:
        progress, view = _make_plan(session, _request(session, "plan", **given), quiet=as_json)
    if view is None:
        return exit_code(progress)
    saved = Plan(progress.plan_id, view)
    if as_json:
        print_json(saved.json())
    elif saved.has_changes:
        say(f"\nTo carry it out: shadowplan apply --plan {saved.id}")
    return exit_code(progress) or (2 if detailed_exitcode and saved.has_changes else 0)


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
        elif any(value for name, value in given.items() if name not in ("path", "stack")):
            raise InputError("A saved plan is applied as it is. Give those options to `plan`.")
        else:
            request, auto_approve = saved_plan_request(session, plan_id, given["stack"]), True
        return _apply(session, request, auto_approve, detach, parallelism)


@click.command("destroy")
@options.together(_stack_options, _planning_options, _applying_options)
def destroy(auto_approve: bool, detach: bool, parallelism: int | None, **given: Any) -> int:
    """Destroy everything in the stack at PATH, in reverse order."""
    with _session() as session:
        request = _request(session, "destroy", destroy=True, **given)
        return _apply(session, request, auto_approve, detach, parallelism)


@click.command("refresh")
@options.together(_stack_options, options.json_option)
def refresh(as_json: bool, **given: Any) -> int:
    """Read the real objects of the stack at PATH into state, and show what drifted."""
    with _session() as session:
        run = session.submit(_request(session, "refresh", **given))
        progress = Follower(session, run, quiet=as_json).until_end()
        view = _view(session, progress)
    if view and as_json:
        print_json(Plan("", view).json())
    elif view:
        say_lines(plan_lines(view))
    return exit_code(progress)


@click.command("cancel")
@click.argument("run", required=False)
@options.stack_option
def cancel(run: str | None, stack: str | None) -> None:
    """Cancel RUN, or the stack's current run. Calls in flight are awaited and saved."""
    with Session(load_settings()) as session, session.reading() as runs:
        run = run or runs.lock_holder(name := session.stack_name(stack))
        if not run:
            raise InputError(f"The stack {name} has no open run. `shadowplan status` lists them.")
        session.cancel(run)
        progress = runs.progress(run)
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
) -> Request:
    if destroy and replace:
        raise InputError("--replace does not go with --destroy. Leave one out.")
    return Request(
        kind=kind,
        targets=checked_targets(targets or None),
        replace=addresses(replace),
        **options.stack_inputs(
            session, path, var, var_file, stack=stack, optional=destroy or kind == "refresh"
        ),
        destroy=destroy,
        refresh=not no_refresh,
        upgrade=upgrade,
        max_age=seconds(max_age or 0),
    )


def _view(session: Session, progress: Progress) -> PlanView | None:
    with session.reading() as runs:
        return plan_view(runs, progress)


def _make_plan(
    session: Session, request: Request, *, quiet: bool
) -> tuple[Progress, PlanView | None]:
    progress = Follower(session, session.submit(request), quiet=quiet).until_end()
    view = _view(session, progress)
    if view and not quiet:
        say_lines(plan_lines(view))
    return progress, view


def _apply(
    session: Session, request: Request, approved: bool, detach: bool, parallelism: int | None
) -> int:
    if detach and session.fleet():
        raise InputError(
            "--detach needs a fleet that stays, with this command's environment. Run "
            "`shadowplan up` first, after `shadowplan down` if one is running."
        )
    destroying = request.destroy
    if not approved:
        progress, view = _make_plan(session, replace(request, kind="plan"), quiet=False)
        if view is None:
            return exit_code(progress)
        if Plan(progress.plan_id, view).has_changes and not _confirm(request, progress.plan_id):
            return 1
        request = Request(kind=request.kind, stack=request.stack, plan_id=progress.plan_id)
    run = session.submit(request, parallelism=parallelism or 0)
    if detach:
        say(run)
        return 0

    def show_plan(progress: Progress) -> None:
        if view := _view(session, progress):
            say_lines([*plan_lines(view), ("plain", "")])

    follower = Follower(session, run, on_plan=None if request.plan_id else show_plan)
    progress = follower.until_end()
    if progress.phase == "apply":
        _summarize(session, progress, follower, "Destroy" if destroying else "Apply")
    return exit_code(progress)


def _confirm(request: Request, plan_id: str) -> bool:
    what = f"Destroy all this in {request.stack}" if request.destroy else "Apply this plan"
    later = shlex.join(["shadowplan", "apply", "--plan", plan_id])
    return confirm(f"\n{what}?", f"To apply it later: {later}")


def _summarize(session: Session, progress: Progress, follower: Follower, what: str) -> None:
    done, whole = follower.done, progress.status == "succeeded"
    counts = f"{done['create']:,} added, {done['update']:,} changed, {done['delete']:,} destroyed"
    say(
        f"\n{what} {'complete' if whole else 'incomplete'}: {counts}.", "good" if whole else "error"
    )
    record = session.record(progress.stack)
    if whole and record and record.output_values:
        say_lines([("heading", "\nOutputs:"), *output_lines(record.output_values)])
