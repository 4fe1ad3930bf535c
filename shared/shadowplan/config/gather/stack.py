"""From a folder, a file or a dict to all that a run is given."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from shadowplan.config.backend_files import read_backend_files
from shadowplan.config.bundle import LIMIT_BYTES, LOCK_FILE, Bundle, Placed
from shadowplan.config.ephemeral_variables import ephemeral_names, ephemeral_values
from shadowplan.config.gather.disk import read_bytes
from shadowplan.config.gather.given import as_json, found_beside
from shadowplan.config.gather.modules import Found, Install, ModuleFinder, module_files
from shadowplan.config.gather.packer import Packer
from shadowplan.config.gather.reads import DiskFiles, Reads
from shadowplan.config.inputs import Given, OtherState, Sources
from shadowplan.config.load import load_config, sensitive_defaults
from shadowplan.config.model import Config
from shadowplan.config.other_files import other_files_digest
from shadowplan.config.reach import Reach
from shadowplan.config.remote_outputs import is_remote_state
from shadowplan.config.repository import find_repository
from shadowplan.config.variables import root_values, warning_lines
from shadowplan.errors import InputError
from shadowplan.language.problems import ConfigError, Problems, printable
from shadowplan.recent import Recent
from shadowplan.values.language_value import DYNAMIC_VAL, Val, secrets

Source = str | os.PathLike[str] | Mapping[str, Any]


class Gathered(NamedTuple):
    """All that a run is given, read from the disk and checked. Nothing has been stored yet."""

    sources: Sources
    bundle: Bundle
    config: Config
    warnings: list[str]


class _StateSummary(msgspec.Struct):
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
    """Read a stack's modules, variables and files, and raise if they have mistakes.

    Unless the variables are to be `complete`, those that are missing will come from each stack.
    """
    return _Gathering(source, reach, Problems()).run(given, environ, None, complete)


def read_config(
    source: Source, given: Sequence[Given], environ: Mapping[str, str], install: Install
) -> Config:
    """Read a stack's modules for `init`, and hand each remote one to `install`, parents first."""
    gathering = _Gathering(source, Reach(named_by_root=True), Problems())
    return gathering.run(given, environ, install, complete=False).config


def read_modules(
    source: Source, given: Sequence[Given], environ: Mapping[str, str], reach: Reach
) -> Gathered:
    """Read a stack's installed modules and any variables, but not the files that those read."""
    gathering = _Gathering(source, reach, Problems())
    return gathering.run(given, environ, lambda _, present: present, complete=False)


class _Gathering:
    def __init__(self, source: Source, reach: Reach, problems: Problems) -> None:
        if not isinstance(source, str | os.PathLike | Mapping):
            raise InputError(f"A stack is a path or a dict, not a {type(source).__name__}.")
        self._source = source
        self._reach = reach
        self._problems = problems
        self._folder: Path | None = None
        if not isinstance(source, Mapping):
            self._folder = Path(source) if os.path.isdir(source) else Path(source).parent
        self._shown = printable(str(self._folder)) if self._folder not in (None, Path()) else ""
        root = Path(os.path.abspath(self._folder or "."))
        self._repository = find_repository(root) if self._folder else None
        self._packer = Packer(root, reach, self._repository)
        if self._folder:
            self._packer.add_module(".")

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
            self._reach,
            DiskFiles(packer, self._reach),
        )
        root = finder.read(Placed(".", self._root_files()))
        problems.raise_any()
        declared, unset = root.declared.variables, Problems()
        may_read = (lambda _: True) if self._reach.named_by_root else packer.may_read
        beside = found_beside(
            self._folder, declared, environ, may_read, problems, yaml=not self._reach.recorded
        )
        given = (*beside, *given)
        if sum(len(value.text) for value in given) > LIMIT_BYTES:
            raise InputError(f"The variables are larger than {LIMIT_BYTES >> 20} MiB, the limit.")
        values = root_values(declared, given, unset) if root.declared.readable else {}
        for value in given:
            if value.is_file and ephemeral_values([value], ephemeral_names(declared)):
                packer.note_variable_file(value.origin)
        hidden = {text for value in values.values() for text in secrets(value.deep_marks())}
        is_missing = any(found.code == "no-value" for found in unset.errors)
        finder.awaits_variables = is_missing and not complete
        finder.follow(root, lambda name: values.get(name, DYNAMIC_VAL))
        bundle, states = self._pack(root, values, reading=install is None, complete=complete)
        try:
            config = _configs.get(
                (bundle.digest, self._shown), lambda: load_config(bundle, self._shown)
            )
        except ConfigError as error:
            # The finder has said why a module is missing, and better.
            repeated = "not-installed" if problems else None
            problems.extend(found for found in error.problems if found.code != repeated)
        problems.extend(found for found in unset.errors if complete or found.code != "no-value")
        problems.raise_any(hidden | _defaults(root))
        sources = Sources(
            variables=tuple(given),
            bundle=bundle.digest,
            folder=self._shown,
            cwd=printable(str(packer.root)),
            home=printable(os.path.expanduser("~")),
            other_states=self._other_states(),
            states=states,
            tofu_files=self._reach.tofu_files,
        )
        if repository := self._repository:
            sources = msgspec.structs.replace(
                sources,
                repository=repository.identity,
                root=printable(repository.path_of(packer.real(".")) or "."),
                commit=repository.commit,
                clean=repository.is_clean,
                other_files=other_files_digest(repository) if _has_data_sources(config) else "",
                backend_files=read_backend_files(
                    repository, config.backend, self._reach.backend_files
                ),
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
        reach = self._reach
        names = module_files(Path(source), tofu=reach.tofu_files, recorded=reach.recorded)
        if not names:
            raise InputError(
                printable(
                    f"{self._packer.root}: No stack files here. Name one root module's folder, or "
                    "add a *.tf, *.tf.yaml or *.tf.json file."
                )
            )
        return tuple(names)

    def _pack(
        self, root: Found, values: Mapping[str, Val], *, reading: bool, complete: bool
    ) -> tuple[Bundle, dict[str, bytes]]:
        """Return the bundle, and the outputs of the local state files that the stack reads."""
        packer, modules = self._packer, dict(root.all())
        is_hcl = any(name.endswith((".tf", ".tofu")) for name in root.placed.files)
        in_folder = is_hcl or len(modules) > 1 or self._reach.shared_workers
        lock = packer.root / LOCK_FILE
        if self._folder and lock.is_file() and packer.may_read(LOCK_FILE):
            packer.add(LOCK_FILE, read_bytes(lock, self._problems) or b"")
        reads = Reads(packer, self._reach, root, in_folder=in_folder)
        if reading and all(module.declared.readable for module in modules.values()):
            reads.pack(values, complete=complete)
        placed = {key: module.placed for key, module in modules.items()}
        return packer.bundle(placed, in_folder, reads.absolute_outputs), reads.states

    def _other_states(self) -> tuple[OtherState, ...]:
        if self._folder is None:
            return ()
        found = []
        for pattern in ("terraform.tfstate", "terraform.tfstate.d/*/terraform.tfstate"):
            for path in sorted(self._folder.glob(pattern)):
                with suppress(OSError, msgspec.MsgspecError):
                    state = msgspec.json.decode(path.read_bytes(), type=_StateSummary)
                    if state.resources or state.encrypted_data:
                        found.append(OtherState(printable(str(path)), state.lineage, state.serial))
        return tuple(found)


# A service submits one template again and again.
_configs: Recent[Config] = Recent(64 << 20, lambda config: config.bundle.size + (8 << 20))


def _has_data_sources(config: Config) -> bool:
    return any(block.mode == "data" and not is_remote_state(block) for block in config.resources)


def _defaults(root: Found) -> set[str]:
    return {text for _, module in root.all() for text in sensitive_defaults(module.declared)}
