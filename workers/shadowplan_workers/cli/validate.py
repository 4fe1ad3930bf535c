"""`validate`."""

import os
from pathlib import Path
from typing import Any

import click

from shadowplan.config.gather import gather
from shadowplan.config.validating import validate_config
from shadowplan.errors import InputError
from shadowplan.language.problems import ConfigError, Problem, render, shown_path
from shadowplan.providers.catalog import Catalog
from shadowplan.settings import load_settings
from shadowplan_workers.cli import options
from shadowplan_workers.terminal import print_json, say


@click.command("validate")
@options.together(options.path_argument, options.variable_options, options.json_option)
def validate(
    path: Path | None, var: tuple[str, ...], var_file: tuple[str, ...], as_json: bool
) -> int:
    """Check the files at PATH against the installed providers. It needs no journal or cloud."""
    settings = load_settings()
    problems: list[Problem] = []
    try:
        given = options.given_variables(var, var_file)
        reach = settings.reach(named_by_root=True)
        config = gather(path or ".", given, environ=os.environ, reach=reach, complete=False).config
        found = validate_config(config, Catalog(settings.provider_dirs, settings.python_providers))
        problems += [*config.warnings, *found.warnings]
        found.raise_any(config.secrets)
    except InputError as error:
        if not as_json:
            _warn(problems)
            raise
        problems += _problems_of(error)
    if as_json:
        print_json(_document(problems))
    else:
        _warn(problems)
        say("The configuration is valid.", "good")
    return int(not all(problem.warning for problem in problems))


def _problems_of(error: InputError) -> list[Problem]:
    """Return an error's problems with the words of its text, in which secrets are hidden."""
    if not isinstance(error, ConfigError):
        return [Problem(str(error))]
    # The text has a line for each problem, and may quote its source on an indented line.
    lines = [line for line in str(error).splitlines() if not line.startswith(" ")]
    return [
        Problem(line.removeprefix(f"{problem.span}: "), problem.span)
        for problem, line in zip(error.problems, lines, strict=False)
    ]


def _warn(warnings: list[Problem]) -> None:
    for warning in warnings:
        say(f"Warning: {render([warning], quote=False)}", "warning", err=True)


def _document(problems: list[Problem]) -> dict[str, Any]:
    """Return what `tofu validate -json` prints."""
    warning_count = sum(problem.warning for problem in problems)
    return {
        "format_version": "1.0",
        "valid": warning_count == len(problems),
        "error_count": len(problems) - warning_count,
        "warning_count": warning_count,
        "diagnostics": [_diagnostic(problem) for problem in problems],
    }


def _diagnostic(problem: Problem) -> dict[str, Any]:
    diagnostic: dict[str, Any] = {
        "severity": "warning" if problem.warning else "error",
        "summary": ": ".join(filter(None, (problem.subject, problem.message))),
        "detail": "",
    }
    if problem.file:
        span = problem.span
        diagnostic["range"] = {"filename": shown_path(span.source.folder, span.file)}
        for name, offset in (("start", span.start), ("end", span.end)):
            line, column = span.source.locate(offset)
            diagnostic["range"][name] = {"line": line, "column": column}
    return diagnostic
