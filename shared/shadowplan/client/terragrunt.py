"""Having the caller's own Terragrunt render a unit of a pull request.

Terragrunt runs `plan` with a script in the tool's place. The script plans nothing. It notes the
folder, the arguments and the variables that it was given, which is all that the recorder sees of a
unit too. It answers for a dependency's outputs from the journal, so no backend is needed.

This runs the pull request's code: its hooks and its `run_cmd`. That code gets none of our
variables, and no secret output.
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.config.backend_files import place_among
from shadowplan.config.gather import Gathered, gather, read_given
from shadowplan.config.inputs import Given
from shadowplan.config.reach import Reach
from shadowplan.config.unit_inputs import as_unit_inputs, secret_placeholder
from shadowplan.errors import InputError, NotFoundError
from shadowplan.language.problems import printable
from shadowplan.providers.environment import child_environment
from shadowplan.service.operation import Service
from shadowplan.service.state import GetOutputs
from shadowplan.values import exact_json

_SECONDS = 600
_TOOL_VARIABLES = ("TG_TF_PATH", "TERRAGRUNT_TFPATH")
# These would send Terragrunt to another folder, or have it change a backend.
_NOT_PASSED_ON = (
    *("TF_VAR_", "TF_CLI_ARGS", "TF_DATA_DIR", "TG_BACKEND_BOOTSTRAP"),
    *("TG_WORKING_DIR", "TG_DOWNLOAD_DIR", "TERRAGRUNT_WORKING_DIR", "TERRAGRUNT_DOWNLOAD"),
)
_SCRIPT = """#!/bin/sh
case $1 in
  -version | --version | version) echo "OpenTofu v1.11.5" ;;
  init)
    printf '%s\\0' "$(pwd -P)" "$@" >{notes}/init
    {fetch_modules} ;;
  output)
    case $(pwd -P)/ in
{outputs}
      *) echo "{{}}" ;;
    esac ;;
  plan)
    pwd -P >{notes}/folder
    printf '%s\\0' "$@" >{notes}/arguments
    env -0 >{notes}/environment ;;
esac
"""


class Unit(NamedTuple):
    """A Terragrunt unit of the checkout, and its stack."""

    folder: Path
    place: str  # Its folder from the top of the repository.
    stack: str


class UnitRenderer:
    """Renders the units of one checkout. `units` are those that others may depend on."""

    def __init__(self, service: Service, units: Sequence[Unit], reach: Reach) -> None:
        program = shutil.which("terragrunt")
        if program is None:
            raise InputError("--terragrunt needs `terragrunt` on PATH. Install it.")
        self._program = program
        self._reach = reach
        self._outputs = {unit: exact_json.dumps(_outputs_of(unit, service)) for unit in units}

    def render(self, folder: Path, given: Sequence[Given], *, tofu_files: bool = True) -> Gathered:
        """Return the files and variables that Terragrunt would give the tool for a unit."""
        with tempfile.TemporaryDirectory(prefix="shadowplan-") as scratch:
            notes = Path(scratch)
            _run(self._program, folder, _write_script(notes, self._outputs))
            if not (notes / "environment").exists():
                raise InputError(printable(f"{folder}: Terragrunt did not plan this unit."))
            root = Path(os.fsdecode((notes / "folder").read_bytes()).removesuffix("\n"))
            arguments = _split((notes / "arguments").read_bytes())
            entries = _split((notes / "environment").read_bytes())
            backend_settings = _backend_options(notes / "init", root)
        inputs = dict(entry.split("=", 1) for entry in entries if entry.startswith("TF_VAR_"))
        options = [*_options(arguments, root), *given]
        reach = self._reach._replace(tofu_files=tofu_files)
        gathered = gather(root, options, environ=inputs, reach=reach, complete=False)
        variables = as_unit_inputs(gathered.sources.variables, folder)
        place = place_among(backend_settings, gathered.config.backend)
        sources = replace(gathered.sources, variables=variables, folder="", unit_backend=place)
        return gathered._replace(sources=sources)


def relocated(gathered: Gathered, checkout: str, production: str) -> Gathered:
    """Put production's folder wherever a function such as `get_repo_root` wrote the checkout's."""
    if not production or checkout == production:
        return gathered
    sources, bundle = gathered.sources, gathered.bundle
    variables = tuple(
        replace(value, text=value.text.replace(checkout, production)) for value in sources.variables
    )
    blocks = {name for placed in bundle.modules.values() for name in placed.files}
    old, new = os.fsencode(checkout), os.fsencode(production)
    files = bundle.files | {name: bundle.files[name].replace(old, new) for name in blocks}
    backend = {
        name: text.replace(checkout, production) for name, text in sources.unit_backend.items()
    }
    sources = replace(sources, variables=variables, unit_backend=backend)
    return gathered._replace(sources=sources, bundle=replace(bundle, files=files))


def _write_script(notes: Path, outputs: Mapping[Unit, bytes]) -> Path:
    branches = []
    # A unit may lie inside another, so the deepest is tried first.
    for number, unit in enumerate(sorted(outputs, key=lambda unit: -len(unit.place))):
        answer = notes / f"outputs-{number}"
        answer.write_bytes(outputs[unit])
        pattern = shlex.quote(f"{os.path.realpath(unit.folder)}/")
        branches.append(f"      {pattern}*) cat {shlex.quote(str(answer))} ;;")
    named = [os.environ.get(variable, "") for variable in _TOOL_VARIABLES]
    tool = next(filter(None, map(shutil.which, [*named, "tofu", "terraform"])), None)
    script = notes / "tofu"
    script.write_text(
        _SCRIPT.format(
            fetch_modules=f"exec {shlex.quote(tool)} get >&2" if tool else ":",
            outputs="\n".join(branches),
            notes=shlex.quote(str(notes)),
        )
    )
    script.chmod(0o700)
    return script


def _outputs_of(unit: Unit, service: Service) -> dict[str, object]:
    outputs = {}
    with suppress(NotFoundError):
        outputs = exact_json.loads(bytes(service.call(GetOutputs(unit.stack))))
    for name, output in outputs.items():
        if output.pop("masked", False) or output["sensitive"]:
            output.update(value=secret_placeholder(unit.place, name), type="string")
    return outputs


def _run(program: str, folder: Path, script: Path) -> None:
    inherited: Mapping[str, str] = child_environment(os.environ)
    environment = {
        name: value for name, value in inherited.items() if not name.startswith(_NOT_PASSED_ON)
    }
    environment |= dict.fromkeys(_TOOL_VARIABLES, str(script))
    environment |= {"TG_NON_INTERACTIVE": "true", "TG_NO_COLOR": "true", "TG_LOG_LEVEL": "error"}
    environment["PWD"] = os.path.realpath(folder)
    try:
        done = subprocess.run(
            [program, "plan"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{folder}: Terragrunt took more than {_SECONDS} s.") from None
    if done.returncode:
        # What it printed may hold anything that the unit's code could read, so it is not passed on.
        raise InputError(
            printable(f"{folder}: Terragrunt fails here. Run `terragrunt render` there to see why.")
        )


def _options(arguments: list[str], root: Path) -> list[Given]:
    """Read the -var and -var-file that the unit's `extra_arguments` add."""
    given, words = [], iter(arguments)
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        if name in ("var", "var-file") and not equals:
            value = next(words, "")
        if name == "var":
            given += read_given(assignments=[value])
        elif name == "var-file":
            given += read_given(var_files=[root / value])
    return given


def _backend_options(note: Path, root: Path) -> dict[str, str]:
    """Read the -backend-config settings that `init` got from a `remote_state` block."""
    if not note.exists():
        return {}
    folder, *arguments = _split(note.read_bytes())
    if Path(folder) != root:  # It was the `init` of a dependency.
        return {}
    settings = {}
    for argument in arguments:
        option, _, setting = argument.partition("=")
        name, equals, value = setting.partition("=")
        if option == "-backend-config" and equals:
            settings[name] = printable(value)
    return settings


def _split(data: bytes) -> list[str]:
    return os.fsdecode(data).split("\0")[:-1]
