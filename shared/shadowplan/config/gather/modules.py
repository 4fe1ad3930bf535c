"""Following module calls from folder to folder. Remote ones are where `init` has put them."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from shadowplan.config.blocks.declared import Declarations, read_folder
from shadowplan.config.bundle import Placed, is_under
from shadowplan.config.early import EarlyScope
from shadowplan.config.gather.disk import listed, read_bytes
from shadowplan.config.gather.packer import Packer
from shadowplan.config.model import ModuleCall
from shadowplan.config.module_choice import is_computed, text_of, variables_of
from shadowplan.config.module_sources import ModuleSource, parse_source
from shadowplan.config.reach import Reach
from shadowplan.errors import InputError, ShadowplanError
from shadowplan.language.functions.host import FileReader
from shadowplan.language.problems import ProblemCode, Problems
from shadowplan.providers.versions import check_constraint, is_version, satisfies
from shadowplan.values.language_value import Val

_TOOLS_ENDINGS = (".tf", ".tofu", ".tf.json", ".tofu.json")
ENDINGS = (*_TOOLS_ENDINGS, ".tf.yaml", ".tf.yml")
_MOST_DEPTH = 32
_MOST_CALLS = 10_000


class _NotInstalledError(InputError):
    """Nothing is wrong with the files, but `init` has not fetched a module for them."""


class ManifestEntry(msgspec.Struct, frozen=True, rename="pascal", omit_defaults=True, kw_only=True):
    """An entry of `.terraform/modules/modules.json`."""

    key: str
    source: str
    version: str = ""
    dir: str


class Manifest(msgspec.Struct, rename="pascal"):
    modules: list[ManifestEntry] = []


class Wanted(NamedTuple):
    key: str
    source: ModuleSource
    constraint: str


# Installs a module. It is also given the entry that is there already, if that fits.
Install = Callable[[Wanted, ManifestEntry | None], ManifestEntry | None]


@dataclass(slots=True, eq=False)
class Found:
    """A module that has been read. `package` is the folder of the download that it is part of."""

    placed: Placed
    declared: Declarations
    package: str = ""
    children: dict[str, "Found"] = field(default_factory=dict)

    def all(self, key: str = "") -> Iterator[tuple[str, "Found"]]:
        yield key, self
        for name, child in self.children.items():
            yield from child.all(f"{key}.{name}".lstrip("."))


def module_files(folder: Path, *, tofu: bool = True, recorded: bool = False) -> list[str]:
    """Return the names of a folder's files of blocks.

    A `.tofu` file takes the place of the `.tf` file of its name. Terraform ignores it. Neither
    tool reads YAML, or an ending in capitals, so a `recorded` stack has no such files.
    """
    endings = tuple(ending for ending in ENDINGS if tofu or "tofu" not in ending)
    names = [name for name in listed(folder) if name.lower().endswith(endings)]
    if recorded:
        names = [name for name in names if name.endswith(_TOOLS_ENDINGS)]
    tofu_names = [name for name in names if name.endswith((".tofu", ".tofu.json"))]
    hidden = {"tf".join(name.rsplit("tofu", 1)) for name in tofu_names}
    return [name for name in names if name not in hidden]


def read_manifest(folder: Path) -> dict[str, ManifestEntry]:
    with suppress(OSError, msgspec.MsgspecError):
        found = msgspec.json.decode((folder / "modules.json").read_bytes(), type=Manifest)
        return {entry.key: entry for entry in found.modules}
    return {}


class ModuleFinder:
    def __init__(
        self,
        packer: Packer,
        root: Path,
        shown: str,
        problems: Problems,
        environ: Mapping[str, str],
        install: Install | None,
        reach: Reach,
        files: FileReader,
    ) -> None:
        """Prepare to find a root's modules. A module's `source` may read from `files`."""
        self.awaits_variables = False  # Some are missing, and will come from each stack.
        self._files = files
        self._likely_modules = reach.likely_modules
        self._trusting = reach.named_by_root  # The files are the user's own.
        self._tofu_files = reach.tofu_files
        self._recorded = reach.recorded
        self._packer = packer
        self._root = root  # As the user wrote it.
        self._shown = shown
        self._problems = problems
        self._install = install
        self._modules = posixpath.join(environ.get("TF_DATA_DIR") or ".terraform", "modules")
        self._manifest = read_manifest(packer.root / self._modules)
        self._calls = 0
        # A link in a stranger's `.terraform` must not open the folder that it leads to.
        downloads = posixpath.normpath(posixpath.join(packer.real("."), self._modules))
        self._downloads = packer.real(self._modules) if environ.get("TF_DATA_DIR") else downloads

    def read(self, placed: Placed, package: str = "") -> Found:
        packer = self._packer
        for path in placed.files:
            if path in packer.files:
                continue
            real = Path(os.path.realpath(packer.root / path))
            # A link may lead to a shared file of blocks, but not to any file of the machine.
            if not (packer.may_read(path) or real.name.lower().endswith(ENDINGS)):
                self._problems.add(None, "This is a link to outside the stack. Remove it.", path)
                packer.add(path, b"")
            else:
                packer.add(path, read_bytes(self._root / path, self._problems) or b"")
        return Found(placed, read_folder(packer.files, placed.files, self._shown), package)

    def follow(self, parent: Found, variable: Callable[[str], Val], key: str = "") -> None:
        """Read the modules that `parent` calls, and theirs. `variable` gives its variables."""
        locals_ = {name: local.expr for name, local in parent.declared.locals.items()}
        scope = EarlyScope(parent.placed.folder, variable, locals_, Problems(), self._files)
        for name, call in parent.declared.calls.items():
            child_key = f"{key}.{name}".lstrip(".")
            self._calls += 1
            if call.written_source is None:
                continue
            if self._calls > _MOST_CALLS or child_key.count(".") >= _MOST_DEPTH:
                raise InputError(
                    f"{call.span}: Modules are nested more than {_MOST_DEPTH} deep, or called more "
                    f"than {_MOST_CALLS:,} times. Check whether one calls itself."
                )
            try:
                source, version = self._chosen_for(child_key, call, scope)
                wanted = Wanted(child_key, parse_source(source), version)
                folder, package = self._locate(parent, wanted)
                names = module_files(
                    self._root / folder, tofu=self._tofu_files, recorded=self._recorded
                )
            except ShadowplanError as error:
                code: ProblemCode = "not-installed" if isinstance(error, _NotInstalledError) else ""
                span = call.written_source.span
                self._problems.add(span, str(error), f"module.{name}", code=code)
                continue
            self._open(folder, package, is_module=bool(names))
            files = tuple(posixpath.normpath(f"{folder}/{file}") for file in names)
            child = self.read(Placed(folder, files, source, version), package)
            parent.children[name] = child
            self.follow(child, variables_of(child.declared.variables, call, scope), child_key)

    def _chosen_for(self, key: str, call: ModuleCall, scope: EarlyScope) -> tuple[str, str]:
        """Return a call's source and version."""
        if key in self._likely_modules and is_computed(call):
            return self._likely_modules[key]
        source, version = text_of(call.written_source, scope), text_of(call.written_version, scope)
        if source is None or version is None:
            error = _NotInstalledError if self.awaits_variables else InputError
            raise error(
                "A module's source and version are text, known from variables, locals and files "
                "alone, and not sensitive. Give each variable that they use."
            )
        return source, version

    def _open(self, folder: str, package: str, *, is_module: bool) -> None:
        """Let the stack read a module's folder.

        A stranger's files get no folder that holds the root module, which could be the whole disk.
        """
        packer = self._packer
        is_downloaded = is_under(packer.real(package), [self._downloads])
        if package and (self._trusting or is_downloaded):
            packer.add_module(package, installed=True)
        elif self._trusting or (is_module and not packer.holds_root(folder)):
            packer.add_module(folder, installed=bool(package))

    def _locate(self, parent: Found, wanted: Wanted) -> tuple[str, str]:
        key, source, constraint = wanted
        check_constraint(constraint)
        if constraint and source.kind != "registry":
            raise InputError("Only a registry's module has a version. Remove it.")
        if source.kind == "local":
            folder = posixpath.normpath(posixpath.join(parent.placed.folder, source.package))
            if parent.package and not is_under(folder, [parent.package]):
                raise InputError("This path leads out of the package that its caller came in.")
            if not parent.package:  # As in OpenTofu, `path.module` has its links resolved.
                folder = posixpath.relpath(self._packer.real(folder), self._packer.real("."))
            return folder, parent.package
        found = self._manifest.get(key)
        if found and not (_fits(found, wanted) and (self._packer.root / found.dir).is_dir()):
            found = None
        if self._install:
            found = self._install(wanted, found)
        if found is None:
            raise _NotInstalledError(
                "This module is not installed, or has changed. Run `shadowplan init`."
            )
        folder, package = (
            posixpath.normpath(found.dir),
            posixpath.normpath(f"{self._modules}/{key}"),
        )
        return folder, package if is_under(folder, [package]) else folder


def _fits(found: ManifestEntry, wanted: Wanted) -> bool:
    with suppress(InputError):
        if parse_source(found.source).identity == wanted.source.identity:
            return not wanted.constraint or (
                is_version(found.version) and satisfies(found.version, wanted.constraint)
            )
    return False
