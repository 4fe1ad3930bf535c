"""What every command that starts a run shares: its options, and how the run is reported."""

import functools
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import click
from msgspec.structs import asdict, replace

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.formats.plan_markdown import plan_markdown
from shadowplan.service.plans import GetRunPlan, ShownPlan
from shadowplan.service.runs import Progress, RunStatus, all_errors
from shadowplan.service.starting import StartRun
from shadowplan.settings import load_settings, settings_file
from shadowplan_workers.cli import options
from shadowplan_workers.cli.following import Follower, exit_code
from shadowplan_workers.cli.outputs import output_lines, read_outputs
from shadowplan_workers.local import folder
from shadowplan_workers.terminal import print_json, say, say_lines

Form = Literal["text", "json", "markdown"]


class RunOptions(NamedTuple):
    as_json: bool
    detach: bool
    idempotency_key: str | None
    message: str


def run_options(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the options of every run. It gets them as one argument, `run_options`."""

    @options.json_option
    @click.option("--detach", is_flag=True, help="Print the run's id, and do not wait for it.")
    @click.option(
        "--idempotency-key", metavar="KEY", help="If a run was started with this key, follow that."
    )
    @click.option("--message", metavar="TEXT", default="", help="Say why, in the run's record.")
    @functools.wraps(command)
    def with_options(**given: Any) -> int:
        chosen = RunOptions(*(given.pop(name) for name in RunOptions._fields))
        if chosen.idempotency_key == "":
            raise InputError("--idempotency-key is empty. Give a key, or leave the option out.")
        return command(run_options=chosen, **given)

    return with_options


def open_session(run_options: RunOptions) -> Session:
    """Return a session in which a run with these options can be started."""
    settings, path = load_settings(), settings_file(os.environ)
    if settings.embedded and folder.changed_since_up(path):
        advice = "Run `shadowplan down` and `shadowplan up` to load it."
        say(f"Warning: {path} has changed since the worker started. {advice}", "warning", err=True)
    session = Session(settings, worker=True)
    if run_options.detach and not session.service.runs_outlive_caller():
        session.close()
        raise InputError(
            "--detach needs a fleet that stays, with this command's environment. Run "
            "`shadowplan up` first, after `shadowplan down` if one is running."
        )
    return session


def start(session: Session, request: StartRun, run_options: RunOptions) -> RunStatus:
    """Start the run. With --detach, print its id or its JSON, which is all that is left to do."""
    run = session.call(
        replace(request, idempotency_key=run_options.idempotency_key, message=run_options.message)
    )
    if run_options.detach and run_options.as_json:
        print_json(run)
    elif run_options.detach:
        say(run.id)
    return run


def form_of(as_json: bool, as_markdown: bool = False) -> Form:
    if as_json and as_markdown:
        raise InputError("--json does not go with --markdown. Leave one out.")
    if as_markdown:
        return "markdown"
    return "json" if as_json else "text"


def print_plan(shown: ShownPlan, form: Form) -> None:
    if form == "json":
        print_json(shown.document)
    elif form == "markdown":
        click.echo(plan_markdown(shown.stack, shown.id, shown.lines), nl=False)
    else:
        say_lines(shown.lines)


def follow_plan(
    session: Session, run_id: str, form: Form, *, cancels: bool = True
) -> tuple[Progress, ShownPlan | None]:
    """Follow a plan or a refresh to its end, and print what it found."""
    run = Follower(session, run_id, quiet=form != "text", cancels=cancels).until_end()
    shown = session.call(GetRunPlan(run_id, "json" if form == "json" else "text"))
    if shown:
        print_plan(shown, form)
    return run, shown


def tell_how_to_apply(shown: ShownPlan) -> None:
    if shown.approvals:
        say(f"\n{shown.approvals}")
    if shown.approvals and shown.approvals.is_short:
        say(f"To approve it: shadowplan approve {shown.id}")
        say(f"Then, to carry it out: shadowplan apply --plan {shown.id}")
    else:
        say(f"\nTo carry it out: shadowplan apply --plan {shown.id}")


def follow_apply(
    session: Session, run_id: str, verb: str, *, shows_plan: bool, cancels: bool = True
) -> int:
    """Follow an apply to its end, sum it up after the `verb`, and return the exit code."""

    def show_plan(_: Progress) -> None:
        if shown := session.call(GetRunPlan(run_id, "text")):
            say_lines([*shown.lines, ("plain", "")])

    follower = Follower(session, run_id, on_plan=show_plan if shows_plan else None, cancels=cancels)
    run = follower.until_end()
    done = follower.done
    counts = f"{done['create']:,} added, {done['update']:,} changed, {done['delete']:,} destroyed"
    if run.dropped == "expired":
        counts = "retention has dropped its log"
    if run.status != "succeeded":
        if run.phase == "apply":
            say(f"\n{verb} incomplete: {counts}.", "error")
    elif run.phase != "apply":
        say("The state is updated.", "good")
    else:
        say(f"\n{verb} complete: {counts}.", "good")
        if outputs := read_outputs(session, run.stack, masked=True):
            say_lines([("heading", "\nOutputs:"), *output_lines(outputs)])
    return exit_code(run)


def follow_as_json(session: Session, run_id: str, *, cancels: bool = True) -> int:
    """Follow a run to its end, print it as one document, and return the exit code."""
    follower = Follower(session, run_id, quiet=True, cancels=cancels)
    run = follower.until_end()
    document: dict[str, Any] = asdict(run) | {
        "changes": {
            "add": follower.done["create"],
            "change": follower.done["update"],
            "destroy": follower.done["delete"],
        },
        "errors": all_errors(session.service, run_id),
    }
    if run.status == "succeeded" and run.phase == "apply":
        document["outputs"] = read_outputs(session, run.stack)
        for output in document["outputs"].values():
            if output["sensitive"]:  # This document is likely to end up in a log.
                del output["value"], output["type"]
    print_json(document)
    return exit_code(run)


def run_edit(
    build: Callable[[Session], StartRun],
    run_options: RunOptions,
    done: str | Callable[[Session, str], str],
) -> int:
    """Carry out an import or an edit of state.

    If it succeeds, say `done`, or what that returns for the session and the stack's name.
    """
    with open_session(run_options) as session:
        run = start(session, build(session), run_options)
        if run_options.detach:
            return 0
        if run_options.as_json:
            return follow_as_json(session, run.id)
        code = exit_code(Follower(session, run.id).until_end())
        if code == 0:
            say(done if isinstance(done, str) else done(session, run.stack))
    return code
