"""Recording under Terragrunt, which runs the tool once for each unit.

Programs named like the tools stand first on its PATH. Each records its unit as a stack.
"""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

from shadowplan.errors import InputError, ShadowplanError
from shadowplan.settings import load_settings, settings_file
from shadowplan_workers.recorder.tool.command import OUTER_VARIABLES, RECORDED
from shadowplan_workers.recorder.tool.running import SignalWitness, become, exit_code, run_tool

TERRAGRUNT_VARIABLE = "RECORDED_TERRAGRUNT"  # It tells each unit's recorder which program this is.
_WORKING_DIR_VARIABLES = ("TG_WORKING_DIR", "TERRAGRUNT_WORKING_DIR")
_NAMED_TOOL = ("TG_TF_PATH", "TERRAGRUNT_TFPATH")


def is_terragrunt(words: Sequence[str]) -> bool:
    return Path(words[0]).name.startswith("terragrunt")


def record_units(
    words: Sequence[str], prefix: str | None, warn: Callable[[str], None], message: str = ""
) -> int:
    with ExitStack() as cleanup:
        try:
            environment = _journal_variables(prefix, cleanup)
        except (ShadowplanError, OSError) as error:
            cleanup.close()
            warn(f"This run is not recorded. {error}")
            become(words)
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shadowplan-")))
        environment["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', '')}"
        environment[TERRAGRUNT_VARIABLE] = os.path.abspath(shutil.which(words[0]) or words[0])
        outer = [name.removeprefix("TF_VAR_") for name in os.environ if name.startswith("TF_VAR_")]
        environment[OUTER_VARIABLES] = " ".join(outer)
        options = [f"--unit-of={place}" for place in _starting_folders(words)]
        options += [f"--stack={prefix or ''}", f"--message={message}"]
        for name in ("tofu", "terraform"):
            if tool := shutil.which(name):
                _write_shim(tool, folder / name, options)
        for variable in _NAMED_TOOL:
            if tool := shutil.which(os.environ.get(variable, "")):
                shim = folder / variable / Path(tool).name
                environment[variable] = _write_shim(tool, shim, options)
        witness = cleanup.enter_context(closing(SignalWitness()))
        status = run_tool(
            words, os.environ | environment, started=lambda _: None, also_received=witness.saw
        )
        if not any(folder.rglob("*.used")) and not set(RECORDED).isdisjoint(words):
            warn("No unit was recorded. Name the tool in TG_TF_PATH, or let PATH find it.")
    return exit_code(status)


def _starting_folders(words: Sequence[str]) -> list[str]:
    """List this folder and Terragrunt's working folder, spelt as Terragrunt will spell them."""
    here = os.environ.get("PWD", "")
    if not (os.path.isdir(here) and os.path.samefile(here, ".")):
        here = os.getcwd()
    named = [os.environ.get(variable, "") for variable in _WORKING_DIR_VARIABLES]
    for word, following in pairwise([*words, ""]):
        option, _, value = word.partition("=")
        if option.startswith("-") and option.endswith("-working-dir"):
            named.append(value or following)
    return [here, *(os.path.normpath(os.path.join(here, path)) for path in named if path)]


def _journal_variables(prefix: str | None, cleanup: ExitStack) -> dict[str, str]:
    """Return the variables by which units, which run in other folders, find this journal."""
    from shadowplan.access import open_journal  # Any other recording starts its tool first.

    settings, found = load_settings(), {}
    if (file := settings_file(os.environ)).is_file():
        found["SHADOWPLAN_CONFIG"] = str(file.absolute())
    if not settings.embedded and prefix is None:
        raise InputError("On a shared journal the stacks need a prefix. Add --stack NAME.")
    if settings.embedded:
        opened = cleanup.enter_context(open_journal(settings, writing=True)).settings
        found |= {"SHADOWPLAN_JOURNAL_URL": opened.journal_url, "SHADOWPLAN_KEY": opened.key}
    return found


def _write_shim(tool: str, shim: Path, options: Sequence[str]) -> str:
    """Write a program that records the tool's runs, and return its path."""
    tool, used = shlex.quote(os.path.abspath(tool)), shlex.quote(f"{shim}.used")
    record = [sys.executable, "-P", "-m", "shadowplan_workers", "record", *options]
    shim.parent.mkdir(exist_ok=True)
    shim.write_text(
        f"#!/bin/sh\nPATH={shlex.quote(os.environ.get('PATH', ''))}\n"
        f"case $1 in {'|'.join(RECORDED)})\n"
        f'    : >{used}; exec {shlex.join(record)} -- {tool} "$@";;\nesac\n'
        f'exec {tool} "$@"\n'
    )
    shim.chmod(0o700)
    return str(shim)
