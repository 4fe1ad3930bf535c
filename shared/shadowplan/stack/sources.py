"""Gathering a stack's files and given variables. Nothing after this reads a disk."""

import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from shadowplan.errors import InputError
from shadowplan.stack import limits
from shadowplan.stack.documents import TOO_DEEP, decode_text, is_text, load_document
from shadowplan.stack.problems import Document, Fault, Problems, Where, printable, unsupported
from shadowplan.stack.sections import read_sections
from shadowplan.values import exact_json

_STACK_ENDINGS = (".tf.json", ".tf.yaml", ".tf.yml", ".tofu.json")
_HCL_ENDINGS = (".tf", ".tofu", ".tfvars", ".hcl")
_FORMATS = (".json", ".yaml", ".yml")
_HCL = unsupported("HCL files")


class Given(msgspec.Struct, frozen=True, omit_defaults=True):
    """A var file (no `name`), or one variable as typed by a person or, with `json`, by Python."""

    origin: str
    text: str
    name: str = ""
    json: bool = False


class Sources(msgspec.Struct, frozen=True, omit_defaults=True):
    """A dict is held as JSON under the empty name. Of `variables`, the last one given wins."""

    files: dict[str, str]
    variables: tuple[Given, ...] = ()

    def __repr__(self) -> str:
        return f"Sources({list(self.files)})"


def has_stack_files(path: str | os.PathLike[str]) -> bool:
    """HCL does not count: it is a recorded stack's, which is refreshed without its files."""
    path = Path(path)
    if not os.path.isdir(path):
        return os.path.exists(path)
    return any(one.name.lower().endswith(_STACK_ENDINGS) for one in _list(path))


def read_sources(
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    variables: Mapping[str, object] = {},
    assignments: Sequence[str] = (),
    var_files: Sequence[str | os.PathLike[str]] = (),
    environ: Mapping[str, str] = {},
) -> Sources:
    problems = Problems()
    files = read_files(source, problems)
    given = _from_environment(environ, files, problems)
    paths = [Path(one) for one in var_files]
    if not isinstance(source, Mapping):
        paths = _automatic_var_files(Path(source), files) + paths
    given += [Given(*one) for path in paths for one in _read_all([path], problems).items()]
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if name.strip() and equals and is_text(assignment):
            given.append(Given("--var", value, name.strip()))
        else:
            problems.add("--var", "Write it as NAME=VALUE, in UTF-8.")
    for name, python_value in variables.items():
        written = _as_json(python_value, f"var.{name}", problems)
        given.append(Given("variables", written, str(name) or '""', json=True))
    if sum(map(len, files.values())) + sum(len(one.text) for one in given) > limits.SOURCE_BYTES:
        problems.add("", _too_large("The stack with its variables"))
    problems.raise_any()
    return Sources(files, tuple(given))


def read_files(
    source: str | os.PathLike[str] | Mapping[str, Any], problems: Problems
) -> dict[str, str]:
    if isinstance(source, Mapping):
        return {"": _as_json(source, "", problems)}
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A stack is a path or a dict, not a {type(source).__name__}.")
    path = Path(source)
    return _read_all(_folder_files(path, problems) if os.path.isdir(path) else [path], problems)


def _list(folder: Path) -> list[Path]:
    """Hidden files and editors' copies are left out, as Terraform leaves them."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(printable(f"Cannot list {folder}: {error.strerror}.")) from None
    visible = (one for one in entries if not one.name.startswith((".", "#")))
    return [one for one in visible if not os.path.isdir(one)]


def _folder_files(folder: Path, problems: Problems) -> list[Path]:
    entries = _list(folder)
    names = {one.name for one in entries}
    found = []
    for path in entries:
        name = path.name.lower()
        if name.endswith((".tf", ".tofu")):
            problems.add(str(path), _HCL)
        elif not name.endswith(_STACK_ENDINGS):
            continue
        elif f"_{name.rsplit('.', 2)[0]}".endswith("_override"):
            problems.add(str(path), unsupported("Override files"))
        elif f"{path.name.removesuffix('.tf.json')}.tofu.json" not in names:
            found.append(path)
    if not found and not problems:
        problems.add(
            str(folder.absolute()),
            "No stack files here. Add a *.tf.yaml, *.tf.yml or *.tf.json file, or name a file.",
        )
    return found


def _automatic_var_files(source: Path, files: dict[str, str]) -> list[Path]:
    if not any("variable" in content for content in files.values()):
        return []
    folder = source if source.is_dir() else source.parent
    endings = ("", *_FORMATS)
    entries = _list(folder)
    first = [one for one in entries if one.name in [f"terraform.tfvars{end}" for end in endings]]
    automatic = tuple(f".auto.tfvars{end}" for end in endings)
    return first + [one for one in entries if one.name.endswith(automatic)]


def _read_all(paths: list[Path], problems: Problems) -> dict[str, str]:
    files = {}
    for path in paths:
        name = printable(str(path))
        if name.lower().endswith(_HCL_ENDINGS):
            problems.add(name, f"{_HCL} Or write this one as JSON or YAML.")
            continue
        try:
            with path.open("rb") as file:
                data = file.read(limits.SOURCE_BYTES + 1)
            if len(data) > limits.SOURCE_BYTES:
                problems.add(name, _too_large("The file"))
            else:
                files[name] = decode_text(data, name)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or "it is not a file's name"
            problems.add(name, f"Cannot read this file: {reason}. Check the path.")
        except InputError as error:
            problems.add("", str(error))
    return files


def _too_large(what: str) -> str:
    return f"{what} is larger than {limits.SOURCE_BYTES >> 20} MiB, the limit. Split the stack."


def _from_environment(
    environ: Mapping[str, str], files: dict[str, str], problems: Problems
) -> list[Given]:
    """Only for declared variables: the others may be secrets of some other stack."""
    if not any(key.startswith("TF_VAR_") for key in environ):
        return []
    unheard = Problems()  # Parsing the stack reports these.
    documents = [load_document(name, content, unheard) for name, content in files.items()]
    keys = [f"TF_VAR_{one.labels[0]}" for one in read_sections(documents, unheard)["variable"]]
    given = [
        Given(key, environ[key], key.removeprefix("TF_VAR_")) for key in keys if key in environ
    ]
    for one in given:
        if not is_text(one.text):
            problems.add(one.origin, "The value is not UTF-8 text.")
    return given


def _as_json(value: object, label: str, problems: Problems) -> str:
    try:
        return exact_json.dumps(python_tree(value)).decode()
    except Fault as fault:
        problems.fault(Where(Document(""), label=label), fault)
    except ValueError:
        problems.add(label, "Text must be valid Unicode, and numbers of ordinary size.")
    return "null"


def python_tree(value: object, depth: int = 0) -> Any:
    """Python data as a document's tree. Raises Fault."""
    if value is None or type(value) in (str, int, bool):
        return value
    if depth >= limits.NESTING:
        raise Fault(TOO_DEEP)
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) or type(key) is int for key in value):
            raise Fault("Keys must be strings.")
        members = {str(python_tree(key)): _child(key, one, depth) for key, one in value.items()}
        if len(members) != len(value):
            raise Fault("Two keys have the same text.")
        return members
    if isinstance(value, list | tuple | set | frozenset):
        items = [_child(index, one, depth) for index, one in enumerate(value)]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    return _python_scalar(value)


def _python_scalar(value: object) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | Decimal):
        exact = Decimal(float.__repr__(value)) if isinstance(value, float) else value
        if not exact.is_finite():
            raise Fault("A number must be finite.")
        return exact
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise Fault(
        f"A {type(value).__name__} cannot be a value. Use a str, number, bool, None, list or dict."
    )


def _child(step: str | int, value: object, depth: int) -> Any:
    try:
        return python_tree(value, depth + 1)
    except Fault as fault:
        raise fault.under(step) from None
