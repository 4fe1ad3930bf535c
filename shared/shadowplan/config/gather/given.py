"""The variables that a run is given, in the order in which later ones win."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from shadowplan.config.ephemeral_variables import from_environment
from shadowplan.config.gather.disk import listed, read_bytes
from shadowplan.config.inputs import Given, Sources
from shadowplan.config.merging import ProposedInputs, text_digest, without_restated_values
from shadowplan.config.model import VariableBlock
from shadowplan.config.repository import Repository, find_repository
from shadowplan.config.variables import root_values, written_in
from shadowplan.encoding import as_text, is_read_by_tools
from shadowplan.language.problems import ConfigError, Problems, printable
from shadowplan.language.syntax import Expr, decode_text, expression_of
from shadowplan.language.syntax.documents import SURROGATE
from shadowplan.language.syntax.tree import Literal, Members, Text, TupleOf
from shadowplan.values import exact_json
from shadowplan.values.bridge import to_wire

_ENDINGS = ("", ".json", ".yaml", ".yml")


def read_given(
    variables: Mapping[str, object] = {},
    assignments: Sequence[str] = (),
    var_files: Iterable[str | os.PathLike[str]] = (),
) -> list[Given]:
    """Read the values of `--var-file`, `--var` and Python's `variables`."""
    problems = Problems()
    given = []
    for path in map(Path, var_files):
        given += _var_file(path, find_repository(path.parent), problems)
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if name.strip() and equals and not SURROGATE.search(assignment):
            given.append(Given("--var", value, name.strip()))
        else:
            problems.add(None, "Write it as NAME=VALUE, in UTF-8.", "--var")
    for name, python_value in variables.items():
        written = as_json(python_value, f"var.{name}", problems)
        given.append(Given("variables", written, str(name) or '""', json=True))
    problems.raise_any()
    return given


def found_beside(
    folder: Path | None,
    declared: Collection[str],
    environ: Mapping[str, str],
    may_read: Callable[[str], bool],
    problems: Problems,
    *,
    yaml: bool = True,
) -> list[Given]:
    """Read the values that need no option: `TF_VAR_` variables, and the automatic files.

    The environment gives only declared variables, since the others may be another stack's secrets.
    """
    given = list(from_environment(declared, environ))
    for value in given:
        if SURROGATE.search(value.text):
            problems.add(None, "The value is not UTF-8 text.", value.origin)
    names = _automatic_names(folder) if folder and declared else []
    if not yaml:
        names = [name for name in names if name.endswith((".tfvars", ".json"))]
    if not (folder and names):
        return given
    repository = find_repository(folder)
    for name in names:
        if may_read(name):
            given += _var_file(folder / name, repository, problems, automatic=True)
        else:
            problems.add(
                None, "This is a link to outside the stack. Add that to allow_paths.", name
            )
    return given


def automatic_files(folder: Path) -> list[Given]:
    """Read `terraform.tfvars` and the `*.auto.tfvars` of a folder. A later one wins."""
    problems, files = Problems(), []
    for name in _automatic_names(folder):
        files += _var_file(folder / name, None, problems, automatic=True)
    problems.raise_any()
    return files


def propose(
    sources: Sources, folder: Path | None, keys: Iterable[str], *, for_one_stack: bool
) -> ProposedInputs:
    """Make a proposal of gathered files, whose root module is in `folder`.

    `keys` has the `checkout_key` of each variable file of the stacks that it is for. Those are read
    from the proposal's checkout, so that an edit to one is seen without naming it again.
    """
    repository = find_repository(folder) if folder else None
    if folder is None or repository is None:
        return ProposedInputs(sources, for_one_stack=for_one_stack)
    var_files: dict[str, Given | None] = {}
    for key in sorted(set(keys) - {""}):
        file = folder / key if key.startswith("./") else repository.top / key
        path = repository.path_of(file)
        if path is None or not repository.is_tracked(path) or not os.path.lexists(file):
            var_files[key] = None
            continue
        # The checkout may be a stranger's, so a link is followed only to a tracked file.
        target = repository.path_of(os.path.realpath(file))
        if target and repository.is_tracked(target):
            for found in _var_file(file, repository, Problems()):
                var_files[key] = replace(found, origin=printable(path))
    return ProposedInputs(
        sources, repository.identity, var_files, has_checkout=True, for_one_stack=for_one_stack
    )


def _automatic_names(folder: Path) -> list[str]:
    names = listed(folder)
    first = [f"terraform.tfvars{ending}" for ending in _ENDINGS]
    endings = tuple(f".auto.tfvars{ending}" for ending in _ENDINGS)
    automatic = [name for name in names if name.endswith(endings)]
    return [name for name in first if name in names] + automatic


def as_json(value: object, subject: str, problems: Problems) -> str:
    try:
        return exact_json.dumps(_plain(expression_of(value))).decode()
    except ConfigError as error:
        problems.add(None, error.problems[0].message, subject)
    except ValueError:
        problems.add(None, "A number of ordinary size is required.", subject)
    return "{}"


def _plain(node: Expr) -> object:
    if isinstance(node, Members):
        return {key.text: _plain(value) for key, value in node.items}
    if isinstance(node, TupleOf):
        return [_plain(item) for item in node.items]
    assert isinstance(node, Text | Literal)
    return node.text if isinstance(node, Text) else to_wire(node.value, node.value.type)


def _var_file(
    path: Path, repository: Repository | None, problems: Problems, automatic: bool = False
) -> list[Given]:
    """Read a variable file and note whose it is. Return nothing if it cannot be read."""
    name = printable(str(path))
    data = read_bytes(path, problems)
    if data is None:
        return []
    try:
        text = decode_text(data, name)
    except ConfigError as error:
        problems.extend(error.problems)
        return []
    if SURROGATE.search(text):  # Only a comment may hold such bytes, which the parser checks.
        written_in(Given(name, text), problems)
    file = Given(name, SURROGATE.sub("\ufffd", text), automatic=automatic, owner="stack")
    file = replace(file, tool_refuses=not is_read_by_tools(name, data))
    place = repository.path_of(path) if repository else None
    if repository is None or place is None:
        return [file]
    file = replace(file, repository=repository.identity, path=printable(place))
    if repository.matches_commit(place):
        return [replace(file, owner="code")]
    committed = repository.content_at(repository.commit, place)
    if committed is None:
        return [file]
    return [replace(file, committed=text_digest(as_text(committed, "replace")))]


def suspected_files(
    gathered: Sources, declared: Mapping[str, VariableBlock], folder: Path
) -> list[Given]:
    """Return the tracked variable files that a tool's saved plan may have been given by option.

    Such a file sets a variable whose value nothing else explains, and sets it to that value.
    """
    needed = without_restated_values(gathered, declared).variables
    unexplained = {value.name for value in needed if value.is_from_saved_plan}
    repository = find_repository(folder) if unexplained else None
    if repository is None:
        return []
    planned = root_values(declared, gathered.variables, Problems())
    suspects = []
    for path in sorted(repository.tracked):
        if not path.endswith((".tfvars", ".tfvars.json")):
            continue
        # Reading it as outside git spares asking git about each of what may be thousands.
        for file in _var_file(repository.top / path, None, Problems()):
            names = unexplained & written_in(file, Problems()).keys()
            values = root_values(declared, [file], Problems()) if names else {}
            if any(values[name] == planned[name] for name in names):
                suspect = Given(printable(path), "", owner="suspected", path=printable(path))
                digest = text_digest(file.text)
                suspects.append(replace(suspect, repository=repository.identity, committed=digest))
    return suspects
