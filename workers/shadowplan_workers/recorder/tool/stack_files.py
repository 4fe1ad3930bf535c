"""The files and variables that the tool ran with."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from shadowplan.config.backend_files import find_backend_files, place_among
from shadowplan.config.gather import Gathered, gather, read_given, read_modules
from shadowplan.config.gather.given import suspected_files
from shadowplan.config.inputs import Given, Sources
from shadowplan.config.repository import find_repository
from shadowplan.config.unit_inputs import as_unit_inputs
from shadowplan.errors import InputError
from shadowplan.settings import Settings
from shadowplan_workers.recorder.tool.command import OUTER_VARIABLES, Command


class ToolsFiles(NamedTuple):
    """The files that the tool ran on.

    With a `problem`, they cannot be stored, and `gathered` has at most the modules.
    """

    gathered: Gathered | None
    problem: str = ""


def read_tools_files(
    command: Command,
    settings: Settings,
    planned: Mapping[str, object],
    backend: Mapping[str, Any],
    *,
    is_tofu: bool,
    unit: Path | None = None,
) -> ToolsFiles:
    """Read the stack as the tool did. `planned` are the variables of a saved plan.

    `backend` is as `init` left it. `unit` is the folder of the Terragrunt unit that the tool works
    for, if there is one.
    """
    reach = settings.reach(named_by_root=True, recorded=True)._replace(tofu_files=is_tofu)
    given: list[Given] = []
    try:
        given = _given(command, planned)
        found = gather(command.folder, given, environ=os.environ, reach=reach)
    except InputError as error:
        modules = None
        with suppress(InputError):
            modules = read_modules(command.folder, given, os.environ, reach)
        return ToolsFiles(modules, problem=str(error).partition("\n")[0])
    suspects = suspected_files(found.sources, found.config.root.variables, command.folder)
    variables = (*found.sources.variables, *suspects)
    if unit:
        variables = as_unit_inputs(variables, unit, os.environ.get(OUTER_VARIABLES, "").split())
    sources = replace(found.sources, folder="", variables=variables)
    sources = replace(sources, encryption_variable=is_tofu and bool(os.getenv("TF_ENCRYPTION")))
    backend_settings = backend.get("config") or {}
    if unit:
        sources = replace(sources, unit_backend=place_among(backend_settings, found.config.backend))
    elif backend_settings and (repository := find_repository(command.folder)):
        files = find_backend_files(repository, sources.root, found.config.backend, backend_settings)
        sources = replace(sources, backend_files=files)
    if unit and not command.folder.is_relative_to(unit):
        sources = _placed_at(unit, sources)
    return ToolsFiles(found._replace(sources=sources))


def _placed_at(unit: Path, sources: Sources) -> Sources:
    """Give a unit's repository to files that Terragrunt has copied to a folder elsewhere."""
    repository = find_repository(unit)
    if repository is None:
        return sources
    return replace(
        sources,
        repository=repository.identity,
        root=repository.path_of(unit) or ".",
        commit=repository.commit,
        clean=repository.is_clean,
    )


def _given(command: Command, planned: Mapping[str, object]) -> list[Given]:
    """List the variables. The tool takes -var and -var-file in the order given."""
    given: list[Given] = []
    for name, value in command.options:
        if name == "var":
            given += read_given(assignments=[value])
        elif name == "var-file":
            given += read_given(var_files=[command.folder / value])
    return given + [replace(value, kept=True) for value in read_given(planned)]
