"""Where the recorded state is kept, and which Terragrunt units it depends on."""

import json
import os
import re
import subprocess
from pathlib import Path

from shadowplan.config.inputs import Sources
from shadowplan.config.repository import Repository, find_repository
from shadowplan.language.problems import Problems
from shadowplan.language.references import references
from shadowplan.language.syntax import AttributeNode, BlockNode, Body, parse_file
from shadowplan.language.syntax.tree import Literal, TupleOf
from shadowplan.planning.links import target_of
from shadowplan.providers.backends.places import place_of
from shadowplan.providers.environment import child_environment
from shadowplan.service.recording.links import Dependency, RecordedLinks
from shadowplan_workers.recorder.destination import Destination
from shadowplan_workers.recorder.tool.queries import Tool
from shadowplan_workers.recorder.units import TERRAGRUNT_VARIABLE

_FIND_SECONDS = 30


def recorded_links(tool: Tool, sources: Sources | None, destination: Destination) -> RecordedLinks:
    backend, settings = str(tool.backend.get("type")), tool.backend.get("config") or {}
    if backend == "local":
        where = sources or Sources(cwd=str(tool.command.folder))
        _, place = target_of(backend, settings, tool.workspace, where)
    else:
        place = place_of(backend, settings, tool.workspace, os.environ)
    if destination.folder is None:
        return RecordedLinks(place, sources.repository if sources else None, ())
    repository = find_repository(destination.folder)
    identity = repository.identity if repository else None
    return RecordedLinks(place, identity, _dependencies(destination.folder, repository))


def _dependencies(unit: Path, repository: Repository | None) -> tuple[Dependency, ...] | None:
    """Terragrunt says which units these are, since their paths may come from included files."""
    paths = _ask_terragrunt(unit)
    if paths is None:
        return None
    written = _written_in(unit)
    found = []
    for folder in sorted({(unit / path).resolve() for path in paths}):
        place = (repository and repository.path_of(folder)) or str(folder)
        name, uses = written.get(folder, (place, None))
        found.append(Dependency(name, place, uses))
    return tuple(found)


def _ask_terragrunt(unit: Path) -> list[str] | None:
    program = os.environ.get(TERRAGRUNT_VARIABLE, "terragrunt")
    try:
        answer = subprocess.run(
            [program, "find", "--json", "--dependencies", "--working-dir", str(unit)],
            env=child_environment(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_FIND_SECONDS,
            check=True,
        )
        for found in json.loads(answer.stdout):
            if found["path"] == ".":
                return list(found.get("dependencies", ()))
    except (OSError, subprocess.SubprocessError, ValueError, KeyError):
        pass  # Terragrunt has had `find` only since version 0.76.
    return None


def _written_in(unit: Path) -> dict[Path, tuple[str, tuple[str, ...] | None]]:
    """Return the label and used outputs of each dependency that the unit's own file spells out."""
    try:
        text = (unit / "terragrunt.hcl").read_text(errors="replace")
    except OSError:
        return {}
    body = parse_file("terragrunt.hcl", text, Problems())
    # Under a deep merge, an included file can use the unit's dependencies too.
    is_shared = bool(re.search(r'merge_strategy\s*=\s*"deep"', text))
    ordering, reading = {}, {}
    for block in body.entries():
        if not isinstance(block, BlockNode):
            continue
        if block.type == "dependencies":
            for path in _literal_texts(block.body, "paths"):
                ordering[(unit / path).resolve()] = (path, None if "include" in text else ())
        elif block.type == "dependency" and block.labels:
            uses = None if is_shared else _outputs_used(body, block.labels[0])
            for path in _literal_texts(block.body, "config_path"):
                reading[(unit / path).resolve()] = (block.labels[0], uses)
    return {**ordering, **reading}


def _literal_texts(body: Body, name: str) -> list[str]:
    for entry in body.entries():
        if isinstance(entry, AttributeNode) and entry.name == name:
            items = entry.expr.items if isinstance(entry.expr, TupleOf) else (entry.expr,)
            return [str(item.value.raw) for item in items if isinstance(item, Literal)]
    return []


def _outputs_used(body: Body, label: str) -> tuple[str, ...] | None:
    used = set()
    for reference in references(body):
        path = reference.path
        if reference.root != "dependency" or path[:1] not in ((), (label,)):
            continue
        if len(path) < 3:
            return None
        used.add(str(path[2]))
    return tuple(sorted(used))
