"""`show`, `approve`, `wait` and `cancel`: the commands that take the id of a plan or a run."""

import click

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.approvals import ApprovePlan
from shadowplan.service.plans import GetPlan, GetRunOfPlan
from shadowplan.service.rollouts import GetRollout
from shadowplan.service.runs import CancelRun, GetCurrentRun, GetRun
from shadowplan.settings import load_settings
from shadowplan_workers.cli import options, running
from shadowplan_workers.cli.following import Follower, exit_code
from shadowplan_workers.cli.rollouts import cancel_rollout, wait_for_rollout
from shadowplan_workers.terminal import say


@click.command("show")
@click.argument("plan_id")
@options.together(options.json_option, options.markdown_option)
def show(plan_id: str, as_json: bool, as_markdown: bool) -> None:
    """Show a saved plan."""
    form = running.form_of(as_json, as_markdown)
    with Session(load_settings()) as session:
        shown = session.call(GetPlan(plan_id, "json" if as_json else "text"))
        applied_by = session.call(GetRunOfPlan(plan_id)).applied_by
    if form != "text":
        running.print_plan(shown, form)
        return
    say(f"{shown.id}, of the stack {shown.stack}\n", "heading")
    running.print_plan(shown, form)
    if applied_by:
        say(f"\n{applied_by} has applied it.")
    else:
        running.tell_how_to_apply(shown)


@click.command("approve")
@click.argument("plan_ids", metavar="PLAN_ID...", nargs=-1, required=True)
def approve(plan_ids: tuple[str, ...]) -> None:
    """Approve plans that others have saved. Look at each with `show` first."""
    with Session(load_settings()) as session:
        for plan_id in plan_ids:
            say(f"Approved {plan_id}. {session.call(ApprovePlan(plan_id))}")


@click.command("wait")
@click.argument("run_id", metavar="RUN")
@options.json_option
def wait(run_id: str, as_json: bool) -> int:
    """Follow a run or a roll-out to its end, and exit as its own command would have.

    Ctrl-C only stops waiting.
    """
    with Session(load_settings()) as session:
        if run_id.startswith("rollout-"):
            if as_json:
                raise InputError("For a roll-out, use `shadowplan rollouts --json`.")
            return wait_for_rollout(session, session.call(GetRollout(run_id)), cancels=False)
        if as_json:
            return running.follow_as_json(session, run_id, cancels=False)
        kind = session.call(GetRun(run_id)).kind
        if kind in ("apply", "destroy"):
            verb = kind.capitalize()
            return running.follow_apply(session, run_id, verb, shows_plan=True, cancels=False)
        if kind in ("plan", "refresh"):
            run, shown = running.follow_plan(session, run_id, "text", cancels=False)
            if shown and shown.has_changes and shown.id:
                running.tell_how_to_apply(shown)
            return exit_code(run)
        run = Follower(session, run_id, cancels=False).until_end()
    say(f"{run_id} has ended: {run.status}.")
    return exit_code(run)


@click.command("cancel")
@click.argument("run_id", metavar="[RUN]", required=False)
@options.stack_option
def cancel(run_id: str | None, stack: str | None) -> None:
    """Cancel a run or a roll-out, or the stack's current run.

    Calls in flight are awaited and saved.
    """
    with Session(load_settings()) as session:
        if run_id is None:
            run_id = session.call(GetCurrentRun(session.stack_name(stack))).id
        elif run_id.startswith("rollout-"):
            if stack is not None:
                raise InputError("A roll-out is cancelled as a whole. Leave out --stack.")
            cancel_rollout(session, run_id)
            return
        elif stack is not None:
            owner = session.call(GetRun(run_id)).stack
            if owner != session.stack_name(stack):
                raise InputError(f"{run_id} is a run of {owner}, not of {stack}.")
        run = session.call(CancelRun(run_id))
    if run.is_open:
        say(f"{run_id} starts nothing new, and ends once its calls in flight have answered.")
    else:
        say(f"{run_id} has ended: {run.status}.")
