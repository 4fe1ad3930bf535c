"""The variables that a run is given, in the order in which later ones win."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from shadowplan.config.gather.disk import listed, read_bytes
from shadowplan.config.inputs import Given
from shadowplan.config.variables import written_in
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
    problems = Problems()
    given = [one for path in var_files for one in _var_file(Path(path), problems)]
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
) -> list[Given]:
    """The environment gives only declared variables: the others may be another stack's secrets."""
    keys = [key for name in declared if (key := f"TF_VAR_{name}") in environ]
    given = [Given(key, environ[key], key.removeprefix("TF_VAR_")) for key in keys]
    for one in given:
        if SURROGATE.search(one.text):
            problems.add(None, "The value is not UTF-8 text.", one.origin)
    names = listed(folder) if folder and declared else []
    first = [name for end in _ENDINGS if (name := f"terraform.tfvars{end}") in names]
    automatic = [
        name for name in names if name.endswith(tuple(f".auto.tfvars{e}" for e in _ENDINGS))
    ]
    for name in first + automatic:
        assert folder
        if may_read(name):
            given += _var_file(folder / name, problems, automatic=True)
        else:
            problems.add(
                None, "This is a link to outside the stack. Add that to allow_paths.", name
            )
    return given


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
        return [_plain(one) for one in node.items]
    assert isinstance(node, Text | Literal)
    return node.text if isinstance(node, Text) else to_wire(node.value, node.value.type)


def _var_file(path: Path, problems: Problems, automatic: bool = False) -> list[Given]:
    name = printable(str(path))
    data = read_bytes(path, problems)
    try:
        text = "" if data is None else decode_text(data, name)
    except ConfigError as error:
        problems.extend(error.problems)
        return []
    if SURROGATE.search(text):  # Which only a comment may hold.
        written_in(Given(name, text), problems)
    return [] if data is None else [Given(name, SURROGATE.sub("\ufffd", text), automatic=automatic)]
