"""`rollout` and `rollouts`."""

from pathlib import Path

import click

from shadowplan.client.rollouts import RolloutReport, follow_rollout
from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.rollouts import (
    CancelRollout,
    GetRollout,
    ListRollouts,
    RolloutStatus,
    StartRollout,
)
from shadowplan.settings import load_settings
from shadowplan.wording import counted, some_of
from shadowplan_workers.cli import options
from shadowplan_workers.terminal import confirm, print_json, say, say_lines, say_table


@click.command("rollout")
@options.together(options.path_argument, options.template_option)
@click.option("--stack", "pattern", metavar="PATTERN", required=True, help="These stacks.")
@click.option(
    "--canary", type=click.IntRange(min=1), default=1, metavar="N", help="Stacks to go first."
)
@click.option(
    "--allow", metavar="replace,delete", multiple=True, help="Do not hold plans that do this."
)
@click.option("--auto-approve", is_flag=True, help="Do not ask after the preview.")
@click.option("--detach", is_flag=True, help="Print the roll-out's id, and do not wait for it.")
@click.option("--message", metavar="TEXT", default="", help="Say why, in each run's record.")
@options.variable_options
def rollout(
    path: Path | None,
    template: str | None,
    pattern: str,
    canary: int,
    allow: tuple[str, ...],
    auto_approve: bool,
    detach: bool,
    message: str,
    var: tuple[str, ...],
    var_file: tuple[str, ...],
) -> int:
    """Apply the files at PATH to every matching stack, each with its own variables.

    With no PATH, bring the stacks that are behind up to date, in the order of their reads.
    Run it again to go on. Exits with 1 if a stack failed, and with 2 if one was held.
    """
    allowed = [word.strip() for words in allow for word in words.split(",")]
    given = options.given_variables(var, var_file)
    with Session(load_settings(), worker=True) as session:
        if detach and not session.service.runs_outlive_caller():
            raise InputError("--detach needs a fleet that stays. Run `shadowplan up` first.")
        previewed = session.preview_rollout(
            path,
            pattern,
            given,
            template=template,
            canary=canary,
            allow=allowed,
            message=message,
            named_by_root=True,
        )
        status = previewed.rollout
        if previewed.preview and (status.waiting or status.failed):
            say_lines([*previewed.preview.lines, ("plain", "")], err=detach)
        elif status.waiting:
            say(
                f"These are behind, or may be once others are applied: {some_of(status.waiting)}.",
                err=detach,
            )
        if status.waiting and not (status.failed or auto_approve or _confirm(session, status)):
            return 1
        status = session.call(StartRollout(status.id))
        if detach and status.is_open:
            say(status.id)
            return 0
        if status.is_open:
            say(f"Started {status.id}.")
        return wait_for_rollout(session, status)


@click.command("rollouts")
@options.json_option
def rollouts(as_json: bool) -> None:
    """List recent roll-outs, with the stacks that they left behind and why."""
    with Session(load_settings()) as session:
        listed = session.call(ListRollouts())
    if as_json:
        print_json(listed)
        return
    if not listed.rollouts:
        say("There has been no roll-out in the last week.")
        return
    say_table([("Roll-out", "Stacks", "Status", "Done", "By"), *map(_row, listed.rollouts)])
    for status in listed.rollouts:
        report = RolloutReport.of(status)
        for stack in status.mended:
            report.held.pop(stack, None)
            report.failed.pop(stack, None)
        if report.held or report.failed:
            say_lines([("heading", f"\n{status.id}"), *list(report.lines())[:-1]])


def wait_for_rollout(session: Session, status: RolloutStatus, *, cancels: bool = True) -> int:
    """Follow a roll-out to its end, print its report, and return the exit code.

    If it `cancels`, the first Ctrl-C cancels the roll-out and the second only stops waiting.
    """
    told = len(status.applied)
    try:
        for latest in follow_rollout(session.service, status):
            status = latest
            if status.is_open and len(status.applied) > told:
                told = len(status.applied)
                say(f"{told:,} applied, {len(status.waiting):,} to go.")
    except KeyboardInterrupt:
        if cancels:
            say("Cancelling. Calls in flight are awaited; Ctrl-C again stops waiting.", err=True)
            session.call(CancelRollout(status.id))
            *_, status = follow_rollout(session.service, session.call(GetRollout(status.id)))
        raise
    finally:
        if not status.is_open:
            say_lines(RolloutReport.of(status).lines())
    if status.failed or status.waiting:
        return 1
    return 2 if status.held else 0


def cancel_rollout(session: Session, rollout_id: str) -> None:
    session.call(CancelRollout(rollout_id))
    say(f"{rollout_id} starts nothing new, and ends once its calls in flight have answered.")


def _confirm(session: Session, status: RolloutStatus) -> bool:
    """Ask whether to go on. A roll-out that is turned down is forgotten at once."""
    agreed = False
    try:
        agreed = confirm(f"Roll this out to {counted(len(status.waiting), 'stack')}?")
    finally:
        if not agreed:
            session.call(CancelRollout(status.id))
    return agreed


def _row(status: RolloutStatus) -> tuple[str, ...]:
    done = len(status.applied) + len(status.already)
    return status.id, status.pattern, status.status, f"{done:,} of {status.total:,}", status.by
