"""The `shadowplan` command. A subcommand's module is imported only when it runs."""

import gc
import io
import os
import sys
from importlib import import_module
from types import ModuleType

import click

from shadowplan.errors import ShadowplanError
from shadowplan.providers.environment import hide_private_variables
from shadowplan_workers.cli.repeats import refuse_repeats
from shadowplan_workers.cli.spellings import respelled
from shadowplan_workers.terminal import show_error

# Section -> name -> (module, summary). The module holds a click command of that name.
COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "Start": {
        "demo": ("demo", "Show the whole story, in a temporary folder."),
        "init": ("init", "Install the stack's modules and providers."),
        "validate": ("validate", "Check the stack's files against its providers."),
    },
    "Change a stack": {
        "plan": ("changes", "Show and save what an apply would change."),
        "apply": ("changes", "Apply a saved plan, or plan, ask and apply."),
        "refresh": ("changes", "Read the real objects into state, and show drift."),
        "destroy": ("changes", "Destroy everything in a stack."),
        "rollout": ("rollouts", "Apply one set of files to many stacks, in waves."),
        "rollouts": ("rollouts", "List recent roll-outs, and the stacks that they left behind."),
        "show": ("saved", "Show a saved plan."),
        "approve": ("saved", "Approve plans that others have saved."),
        "wait": ("saved", "Follow a run to its end."),
        "cancel": ("saved", "Stop a run, saving what is in flight."),
    },
    "State": {
        "stacks": ("stacks", "List stacks, show one, or delete an empty one."),
        "output": ("outputs", "Show a stack's outputs."),
        "state": ("state", "Pull, push, list, show, move or remove state."),
        "import": ("edits", "Adopt an existing object."),
        "taint": ("edits", "Have the next plan replace an instance."),
        "untaint": ("edits", "Undo a taint."),
        "resolve": ("edits", "Settle a create whose outcome is unknown."),
    },
    "History": {
        "runs": ("history", "List runs, with who asked for each and why."),
        "history": ("history", "Show how an instance has changed."),
        "query": ("query", "Find instances across stacks."),
    },
    "Shadow": {
        "replay": ("replay", "Replay what is recorded, or try a candidate provider."),
        "preview": ("preview", "Try other files on every matching stack."),
        "shadow": ("shadow", "Replay jobs as they end."),
        "groups": ("shadow", "List, create and delete shadow groups."),
        "export": ("replay", "Write journals to a file that replays with no Redis."),
        "record": ("record", "Run terraform or tofu, journalling its provider calls."),
    },
    "Operate": {
        "status": ("status", "Show workers, runs and unknown outcomes."),
        "worker": ("fleet", "Run jobs."),
        "scheduler": ("fleet", "Refresh stacks at their set interval."),
        "web": ("web", "Serve the API, the read-only console and metrics."),
        "tokens": ("tokens", "List, create and revoke the API's tokens."),
        "publish": ("tokens", "Store files as a template, which tokens can run."),
        "up": ("fleet", "Keep the embedded Redis and a worker running."),
        "down": ("fleet", "Stop what `up` started."),
        "keygen": ("fleet", "Print a new key."),
        "doctor": ("doctor", "Check a set-up, and say how to mend it."),
        "compact": ("upkeep", "Apply retention now."),
        "backup": ("upkeep", "Write the journal to a file."),
        "restore": ("upkeep", "Read a backup into an empty journal."),
        "reindex": ("upkeep", "Rebuild state and indexes from the journals."),
        "journal": ("upkeep", "Accept a lost journal, or go on with no replica."),
        "rekey": ("upkeep", "Seal everything again with the first key."),
    },
}


def _import_quickly(name: str) -> ModuleType:
    """Import a module with the garbage collector paused, since an import makes no garbage."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for section in COMMANDS.values():
            if cmd_name in section:
                module = _import_quickly(f"{__package__}.{section[cmd_name][0]}")
                for member in vars(module).values():
                    if isinstance(member, click.Command) and member.name == cmd_name:
                        return member
        return None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(
            ctx, args if ctx.resilient_parsing else respelled(self, args, ctx)
        )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeats(command, words, ctx)
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                rows = [(f"{name:9}", summary) for name, (_, summary) in section.items()]
                formatter.write_dl(rows)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shadowplan")
def shadowplan() -> None:
    """Run Terraform providers as a service, and see what a change would do before it does."""


def main() -> None:
    # Parsing and evaluating make many objects and few cycles. At Python's default of 700, the
    # collector takes about a quarter of their time.
    gc.set_threshold(20_000)
    hide_private_variables()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a character.
    code = _run()
    gc.freeze()  # Walking every object on the way out would add a third to a small plan.
    sys.exit(code)


def _run() -> int:
    """Run the command, and return its exit code. That is 1 for any error, of usage too."""
    try:
        code: int | None = shadowplan.main(prog_name="shadowplan", standalone_mode=False)
        sys.stdout.flush()
        return code or 0
    except click.ClickException as error:
        error.show()
    except click.Abort:
        click.echo("Interrupted.", err=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ShadowplanError, OSError, UnicodeEncodeError) as error:
        show_error(error)
    return 1
