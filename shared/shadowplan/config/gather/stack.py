"""From a folder, a file or a dict to all that a run is given."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from shadowplan.config.bundle import LIMIT_BYTES, LOCK_FILE, Bundle, Placed
from shadowplan.config.gather.disk import Packer, read_bytes
from shadowplan.config.gather.given import as_json, found_beside
from shadowplan.config.gather.modules import Found, Install, ModuleFinder, module_files
from shadowplan.config.gather.reads import Reads
from shadowplan.config.inputs import Given, OtherState, Sources
from shadowplan.config.load import NOT_INSTALLED, load_config, sensitive_defaults
from shadowplan.config.model import Config
from shadowplan.config.reach import Reach
from shadowplan.config.variables import NOT_GIVEN, root_values, warning_lines
from shadowplan.errors import InputError
from shadowplan.language.problems import ConfigError, Problems, printable
from shadowplan.recent import Recent
from shadowplan.values.language_value import DYNAMIC_VAL, Val, secrets

Source = str | os.PathLike[str] | Mapping[str, Any]


class Gathered(NamedTuple):
    sources: Sources
    bundle: Bundle
    config: Config
    warnings: list[str]


class _Counted(msgspec.Struct):
    lineage: str = ""
    serial: int = 0
    resources: list[msgspec.Raw] = []
    encrypted_data: msgspec.Raw = msgspec.Raw()


def has_stack_files(path: str | os.PathLike[str]) -> bool:
    return bool(module_files(Path(path))) if os.path.isdir(path) else os.path.exists(path)


def gather(
    source: Source,
    given: Sequence[Given] = (),
    *,
    environ: Mapping[str, str] = {},
    reach: Reach = Reach(),  # noqa: B008
    complete: bool = True,
) -> Gathered:
    """Unless the variables are to be `complete`, those that are missing come from elsewhere."""
    return _Gathering(source, reach, Problems()).run(given, environ, None, complete)


def read_config(
    source: Source, given: Sequence[Given], environ: Mapping[str, str], install: Install
) -> Config:
    """For `init`. Each remote module is handed to `install`, parents first."""
    gathering = _Gathering(source, Reach(named_by_root=True), Problems())
    return gathering.run(given, environ, install, complete=False).config


class _Gathering:
    def __init__(self, source: Source, reach: Reach, problems: Problems) -> None:
        if not isinstance(source, str | os.PathLike | Mapping):
            raise InputError(f"A stack is a path or a dict, not a {type(source).__name__}.")
        self._source = source
        self._reach = reach
        self._states: dict[str, bytes] = {}
        self._problems = problems
        self._folder: Path | None = None
        if not isinstance(source, Mapping):
            self._folder = Path(source) if os.path.isdir(source) else Path(source).parent
        self._shown = printable(str(self._folder)) if self._folder not in (None, Path()) else ""
        root = Path(os.path.abspath(self._folder or "."))
        own = [root] if self._folder else []
        self._packer = Packer(root, [*own, *reach.allowed], reach.private)

    def run(
        self,
        given: Sequence[Given],
        environ: Mapping[str, str],
        install: Install | None,
        complete: bool,
    ) -> Gathered:
        problems, packer = self._problems, self._packer
        finder = ModuleFinder(
            packer,
            self._folder or Path(),
            self._shown,
            problems,
            environ,
            install,
            self._reach.named_by_root,
        )
        root = finder.read(Placed(".", self._root_files()))
        problems.raise_any()
        declared, unset = root.declared.variables, Problems()
        may_read = (lambda _: True) if self._reach.named_by_root else packer.may_read
        given = (*found_beside(self._folder, declared, environ, may_read, problems), *given)
        if sum(len(one.text) for one in given) > LIMIT_BYTES:
            raise InputError(f"The variables are larger than {LIMIT_BYTES >> 20} MiB, the limit.")
        values = root_values(declared, given, unset) if root.declared.readable else {}
        hidden = {text for one in values.values() for text in secrets(one.deep_marks())}
        finder.follow(root, root.scope(lambda name: values.get(name, DYNAMIC_VAL)))
        bundle = self._pack(root, values, reading=install is None)
        try:
            config = _configs.get(
                (bundle.digest, self._shown), lambda: load_config(bundle, self._shown)
            )
        except ConfigError as error:
            problems.extend(
                one for one in error.problems if not (problems and one.message == NOT_INSTALLED)
            )
        problems.extend(
            one for one in unset.errors if complete or not one.message.startswith(NOT_GIVEN)
        )
        problems.raise_any(hidden | _defaults(root))
        sources = Sources(
            variables=tuple(given),
            bundle=bundle.digest,
            folder=self._shown,
            cwd=printable(str(packer.root)),
            home=printable(os.path.expanduser("~")),
            other_states=self._other_states(),
            states=self._states,
        )
        return Gathered(sources, bundle, config, warning_lines([*config.warnings, *unset.warnings]))

    def _root_files(self) -> tuple[str, ...]:
        source = self._source
        if isinstance(source, Mapping):
            self._packer.add("", as_json(source, "", self._problems).encode())
            return ("",)
        if not os.path.isdir(source):
            self._packer.add(Path(source).name, read_bytes(Path(source), self._problems) or b"")
            return (Path(source).name,)
        if not (names := module_files(Path(source))):
            raise InputError(
                printable(
                    f"{self._packer.root}: No stack files here. Add a *.tf, *.tf.yaml or *.tf.json "
                    "file, or name a file."
                )
            )
        return tuple(names)

    def _pack(self, root: Found, values: Mapping[str, Val], *, reading: bool) -> Bundle:
        packer, modules = self._packer, dict(root.all())
        native = any(name.endswith((".tf", ".tofu")) for name in root.placed.files)
        in_folder = native or len(modules) > 1
        lock = packer.root / LOCK_FILE
        if self._folder and lock.is_file() and packer.may_read(LOCK_FILE):
            packer.add(LOCK_FILE, read_bytes(lock, self._problems) or b"")
        if reading and all(one.declared.readable for one in modules.values()):
            names, own = self._reach.named_by_root, self._folder is not None
            reads = Reads(packer, root, own_folder=own, in_folder=in_folder, names=names)
            reads.pack(values)
            self._states = reads.states
        return Bundle(
            dict(sorted(packer.files.items())),
            {key: one.placed for key, one in modules.items()},
            tuple(sorted(packer.executables)),
            tuple(sorted(packer.whole)),
            tuple(sorted(packer.left_out)),
            in_folder,
            tuple(sorted(packer.left_out_folders)),
        )

    def _other_states(self) -> tuple[OtherState, ...]:
        found, folder = [], self._folder
        for pattern in ("terraform.tfstate", "terraform.tfstate.d/*/terraform.tfstate"):
            for path in sorted(folder.glob(pattern)) if folder else ():
                with suppress(OSError, msgspec.MsgspecError):
                    state = msgspec.json.decode(path.read_bytes(), type=_Counted)
                    if state.resources or state.encrypted_data:
                        found.append(OtherState(printable(str(path)), state.lineage, state.serial))
        return tuple(found)


# A service submits one template again and again.
_configs: Recent[Config] = Recent(4)


def _defaults(root: Found) -> set[str]:
    return {text for _, one in root.all() for text in sensitive_defaults(one.declared)}
