"""Accepting options as `tofu` spells them: with one dash, and with `=true` or `=false`.

The words of a command are rewritten before click reads them.
"""

from collections import deque
from typing import NamedTuple

import click

from shadowplan_workers.terminal import MAY_NOT_ASK, say

# In the context's `meta`: each `--var` and `--var-file` in the order given, if one had one dash.
VARIABLES_IN_ORDER = "shadowplan.variables_in_order"

_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_NO_COUNTERPART = {
    "out": "Every plan is saved. Apply it with `shadowplan apply --plan ID`.",
    "chdir": "Give the folder as the command's PATH.",
    "state": "State is in the journal. Name it with --stack, or see `shadowplan state push`.",
    "backend-config": "State is in the journal, so no backend is configured.",
}
_NO_EFFECT = {
    "lock-timeout": "A run waits for its stack's lock for as long as it takes.",
    "compact-warnings": "Each warning takes one line anyway.",
    "concise": "Objects that are only read are not listed anyway.",
}


class _Option(NamedTuple):
    name: str
    value: str | None  # What follows an equals sign.
    has_one_dash: bool


def respelled(command: click.Command, words: list[str], context: click.Context) -> list[str]:
    """Return a command's words with its options spelled as click knows them."""
    rest, result = deque(words), list[str]()
    variables: list[tuple[str, str]] = []
    while rest:
        word = rest.popleft()
        option = _parse(word)
        if option is None:
            result.append(word)
            inner = command.get_command(context, word) if isinstance(command, click.Group) else None
            if inner:
                return result + respelled(inner, list(rest), context)
            if word == "--" or command.context_settings.get("allow_interspersed_args") is False:
                return [*result, *rest]  # The rest are arguments, or another program's options.
            continue
        own = _options_of(command).get(f"--{option.name}")
        if own is None:
            result += _in_place_of(option, command, rest, context) if word != "-h" else [word]
        elif own.is_flag:
            result += [f"--{option.name}"] if _is_on(option) else []
        elif option.value is None and not rest:
            result.append(f"--{option.name}")  # Click says that its value is missing.
        else:
            value = rest.popleft() if option.value is None else option.value
            result += [f"--{option.name}", value]
            if option.name in ("var", "var-file"):
                variables.append((option.name, value))
                if option.has_one_dash:
                    context.meta[VARIABLES_IN_ORDER] = variables
    return result


def _parse(word: str) -> _Option | None:
    name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
    if not word.startswith("-") or not name[:1].isalpha():
        return None
    return _Option(name, value if equals else None, has_one_dash=not word.startswith("--"))


def _options_of(command: click.Command) -> dict[str, click.Option]:
    options = [param for param in command.params if isinstance(param, click.Option)]
    return {name: option for option in options for name in (*option.opts, *option.secondary_opts)}


def _is_on(option: _Option) -> bool:
    if option.value is None:
        return True
    if option.value.lower() not in _TRUTHS:
        raise click.UsageError(f"--{option.name} takes no value, other than true or false.")
    return _TRUTHS[option.value.lower()]


def _in_place_of(
    option: _Option, command: click.Command, rest: deque[str], context: click.Context
) -> list[str]:
    """Return the words for an option that the command does not have under that name."""
    name = option.name
    if name == "refresh" and "--no-refresh" in _options_of(command):
        return [] if _is_on(option) else ["--no-refresh"]
    if name == "no-color":
        context.color = False if _is_on(option) else None
    elif name == "input":
        context.meta[MAY_NOT_ASK] = not _is_on(option)
    elif name == "lock":
        if not _is_on(option):
            say("Note: -lock=false has no effect. Every run takes its stack's lock.", err=True)
    elif name in _NO_EFFECT:
        if name == "lock-timeout" and option.value is None and rest:
            rest.popleft()
        say(f"Note: -{name} has no effect. {_NO_EFFECT[name]}", err=True)
    elif name in _NO_COUNTERPART:
        raise click.UsageError(f"There is no option -{name} here. {_NO_COUNTERPART[name]}")
    else:
        return [f"--{name}"]  # Click shows the help, or names the options that are near.
    return []
