"""Writing to the terminal. Whatever a user or a provider wrote stays text."""

import re
import sys
from collections.abc import Iterable
from typing import Any

import click

from shadowplan.values import exact_json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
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
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return click.style(text, **_STYLES[style]) if style in _STYLES else text


def say(text: str = "", style: str = "plain", *, err: bool = False) -> None:
    click.echo(styled(text, style), err=err)


def say_lines(lines: Iterable[tuple[str, str]], *, err: bool = False) -> None:
    if (sys.stderr if err else sys.stdout).isatty():
        click.echo("\n".join(styled(text, style) for style, text in lines), err=err)
    else:
        say("\n".join(text for _, text in lines), err=err)


def print_json(document: Any) -> None:
    click.echo(exact_json.dumps(document, indent=2))


def show_error(error: Exception) -> None:
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}. Check the path and its permissions."
    say(f"Error: {message}", "error", err=True)
