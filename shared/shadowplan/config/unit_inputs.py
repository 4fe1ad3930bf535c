"""The variables that a Terragrunt unit's `inputs` give, and the dependencies behind each.

Terragrunt hands its inputs to the tool as `TF_VAR_` variables, and says nothing of where they came
from. So the unit's own file is read for its references to `dependency.NAME.outputs`. An output that
is also used outside `inputs` is attributed to no variable, and a preview then cannot follow it.
"""

import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec.structs import replace

from shadowplan.config.inputs import Given
from shadowplan.config.repository import find_repository
from shadowplan.language.forms import as_map, as_string, as_traversal
from shadowplan.language.problems import Problems
from shadowplan.language.references import references
from shadowplan.language.syntax import AttributeNode, BlockNode, Body, Expr, parse_file

UNIT_FILES = ("terragrunt.hcl", "terragrunt.hcl.json")

_Output = tuple[str, str]  # A unit's folder from the top of its repository, and an output's name.


def as_unit_inputs(
    values: Iterable[Given], unit: Path, outer_names: Collection[str] = ()
) -> tuple[Given, ...]:
    """Mark the values that came from the unit's inputs as the code's.

    `outer_names` are the variables that Terragrunt itself was given. Those outrank the inputs, and
    are the stack's own.
    """
    reads, copies = _attributed(unit)
    marked = []
    for value in values:
        if value.is_from_environment and value.name in outer_names:
            value = replace(value, owner="stack")
        elif value.is_from_environment:
            own_reads = tuple(sorted(reads.get(value.name, ())))
            value = replace(value, owner="code", reads=own_reads, is_copy=value.name in copies)
        marked.append(value)
    return tuple(marked)


def secret_placeholder(unit: str, output: str) -> str:
    """Return what a pull request's Terragrunt gets in place of a dependency's secret output."""
    return "secret-output-" + hashlib.sha256(f"{unit} {output}".encode()).hexdigest()[:16]


def _attributed(unit: Path) -> tuple[dict[str, set[_Output]], set[str]]:
    """Return the outputs behind each input, and the inputs that are just one output."""
    try:
        text = (unit / UNIT_FILES[0]).read_text(errors="replace")
    except OSError:
        return {}, set()
    body = parse_file(UNIT_FILES[0], text, Problems())
    units = _dependencies(unit, body)
    inputs: dict[str, Expr] = {}
    elsewhere: list[Expr | Body] = []
    for entry in body.entries():
        if isinstance(entry, BlockNode):
            elsewhere.append(entry.body)
        elif entry.name == "inputs" and (pairs := as_map(entry.expr)) is not None:
            inputs |= {as_string(key) or "": value for key, value in pairs}
        else:
            elsewhere.append(entry.expr)
    not_followed = {output for tree in elsewhere for output in _outputs_in(tree, units)}
    reads, copies = {}, set()
    for name, expression in inputs.items():
        reads[name] = _outputs_in(expression, units) - not_followed
        reference = as_traversal(expression)
        if reads[name] and reference and len(reference.steps) == 3:
            copies.add(name)
    return reads, copies


def _dependencies(unit: Path, body: Body) -> dict[str, str]:
    """Return the folder of each dependency block whose path is written out, by its label."""
    repository, found = find_repository(unit), {}
    for block in body.entries():
        if not (isinstance(block, BlockNode) and block.type == "dependency" and block.labels):
            continue
        for entry in block.body.entries():
            is_path = isinstance(entry, AttributeNode) and entry.name == "config_path"
            if is_path and isinstance(entry, AttributeNode) and (path := as_string(entry.expr)):
                folder = (unit / path).resolve()
                found[block.labels[0]] = (repository and repository.path_of(folder)) or str(folder)
    return found


def _outputs_in(tree: Expr | Body, units: dict[str, str]) -> set[_Output]:
    """Return the outputs that are named. One whose name is empty stands for all of a unit's."""
    found = set()
    for reference in references(tree):
        path = reference.path
        if reference.root == "dependency" and path and path[0] in units:
            found.add((units[str(path[0])], str(path[2]) if len(path) > 2 else ""))
    return found
