"""Writing to the terminal. Whatever a user or a provider wrote stays text."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

# In the context's `meta`: whether `-input=false` was given.
MAY_NOT_ASK = "shadowplan.may_not_ask"

_BETWEEN_BREAKS = re.compile(r"[^\n\t]+")
_STYLES: dict[str, dict[str, Any]] = {
    "create": {"fg": "green"},
    "update": {"fg": "yellow"},
    "delete": {"fg": "red"},
    "replace": {"fg": "magenta"},
    "read": {"fg": "cyan"},
    "heading": {"bold": True},
    "good": {"fg": "green", "bold": True},
    "warning": {"fg": "yellow"},
    "error": {"fg": "red"},
}


def styled(text: str, style: str = "plain") -> str:
    """Return the text in a style's colour, with its control characters escaped."""
    from shadowplan.language.problems import printable  # `--help` need not load the language.

    text = _BETWEEN_BREAKS.sub(lambda found: printable(found[0]), text)
    return click.style(text, **_STYLES[style]) if style in _STYLES else text


def say(text: str = "", style: str = "plain", *, err: bool = False) -> None:
    click.echo(styled(text, style), err=err)


def say_lines(lines: Iterable[tuple[str, str]], *, err: bool = False) -> None:
    if (sys.stderr if err else sys.stdout).isatty():
        click.echo("\n".join(styled(text, style) for style, text in lines), err=err)
    else:
        say("\n".join(text for _, text in lines), err=err)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows with their columns lined up."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say_lines(("plain", "  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows)


def confirm(question: str, otherwise: str = "") -> bool:
    """Ask the user, and return whether the answer is yes."""
    context = click.get_current_context(silent=True)
    if context and context.meta.get(MAY_NOT_ASK):
        advice = f"With -input=false, add -auto-approve. {otherwise}".rstrip()
        say(f"\nNothing was applied. {advice}", err=True)
        return False
    click.echo(f'{question} Only "yes" goes ahead: ', nl=False)
    if (answer := sys.stdin.readline()).strip().lower() == "yes":
        return True
    hint = "" if answer else " There was no answer; in a script, use --auto-approve."
    say(f"\nNothing was applied.{hint} {otherwise}".rstrip(), err=True)
    return False


def print_json(document: Any) -> None:
    from shadowplan.values import exact_json

    click.echo(exact_json.dumps(document, indent=2))


def show_error(error: Exception) -> None:
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}. Check the path and its permissions."
    elif isinstance(error, UnicodeEncodeError):
        message = "An argument, a setting or a file's name is not UTF-8 text. Type it again."
    say(f"Error: {message}", "error", err=True)
