"""Following module calls from folder to folder. Remote ones are where `init` has put them."""

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from shadowplan.config.blocks.declared import Declared, read_folder
from shadowplan.config.bundle import Placed, is_under
from shadowplan.config.early import EarlyScope
from shadowplan.config.gather.disk import Packer, listed, read_bytes
from shadowplan.config.model import Call
from shadowplan.config.module_sources import ModuleSource, parse_source
from shadowplan.config.variables import fit
from shadowplan.errors import InputError, ShadowplanError
from shadowplan.language.functions.host import Files
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import Expr
from shadowplan.providers.versions import check_constraint, is_version, satisfies
from shadowplan.values.convert import convert
from shadowplan.values.types import STRING, TypeMismatch
from shadowplan.values.val import DYNAMIC_VAL, Val

ENDINGS = (".tf", ".tofu", ".tf.json", ".tofu.json", ".tf.yaml", ".tf.yml")
_DEPTH, _CALLS = 32, 10_000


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


# Given what is there already, if that fits.
Install = Callable[[Wanted, ManifestEntry | None], ManifestEntry]


@dataclass(slots=True, eq=False)
class Found:
    """`package` is the folder of the download that it is part of."""

    placed: Placed
    declared: Declared
    package: str = ""
    children: dict[str, "Found"] = field(default_factory=dict)

    def all(self, key: str = "") -> Iterator[tuple[str, "Found"]]:
        yield key, self
        for name, child in self.children.items():
            yield from child.all(f"{key}.{name}".lstrip("."))

    def scope(self, variable: Callable[[str], Val], files: Files | None = None) -> EarlyScope:
        locals_ = {name: one.expr for name, one in self.declared.locals.items()}
        return EarlyScope(self.placed.folder, variable, locals_, Problems(), files)

    def arguments(self, call: Call, caller: EarlyScope) -> Callable[[str], Val]:
        each = caller.each

        @cache
        def variable(name: str) -> Val:
            written = call.arguments.get(name)
            outer, caller.each = caller.each, each
            try:
                return fit(
                    self.declared.variables[name], caller.value(written) if written else None
                )
            except (KeyError, TypeMismatch):
                return DYNAMIC_VAL
            finally:
                caller.each = outer

        return variable


def module_files(folder: Path, *, tofu: bool = True) -> list[str]:
    """A `.tofu` file takes the place of the `.tf` file of its name. Terraform ignores it."""
    endings = tuple(one for one in ENDINGS if tofu or "tofu" not in one)
    names = [name for name in listed(folder) if name.lower().endswith(endings)]
    hidden = {"tf".join(name.rsplit("tofu", 1)) for name in names if name.endswith(ENDINGS[1:4:2])}
    return [name for name in names if name not in hidden]


def read_manifest(folder: Path) -> dict[str, ManifestEntry]:
    with suppress(OSError, msgspec.MsgspecError):
        found = msgspec.json.decode((folder / "modules.json").read_bytes(), type=Manifest)
        return {one.key: one for one in found.modules}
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
        trusting: bool,
    ) -> None:
        """A module's folder may be read. Unless `trusting`, not one that holds the root module:
        that could be the whole disk."""
        self._trusting = trusting
        self._packer = packer
        self._root = root  # As the user wrote it.
        self._shown = shown
        self._problems = problems
        self._install = install
        self._modules = posixpath.join(environ.get("TF_DATA_DIR") or ".terraform", "modules")
        self._manifest = read_manifest(packer.root / self._modules)
        self._calls = 0
        if environ.get("TF_DATA_DIR"):
            packer.allow(self._modules)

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

    def follow(self, parent: Found, scope: EarlyScope, key: str = "") -> None:
        for name, call in parent.declared.calls.items():
            own, self._calls = f"{key}.{name}".lstrip("."), self._calls + 1
            if call.written_source is None:
                continue
            if self._calls > _CALLS or own.count(".") >= _DEPTH:
                raise InputError(
                    f"{call.span}: Modules are nested more than {_DEPTH} deep, or called more than "
                    f"{_CALLS:,} times. Check whether one calls itself."
                )
            try:
                source = _text(call.written_source, scope)
                version = _text(call.written_version, scope) if call.written_version else ""
                folder, package = self._locate(parent, Wanted(own, parse_source(source), version))
                names = module_files(self._root / folder)
                if self._trusting:
                    self._packer.allow(package or folder)
                elif names and not self._packer.lies_within(folder):
                    self._packer.allow(folder)
                files = (posixpath.normpath(f"{folder}/{one}") for one in names)
                placed = Placed(folder, tuple(files), source, version)
            except ShadowplanError as error:
                self._problems.add(call.written_source.span, str(error), f"module.{name}")
                continue
            child = parent.children[name] = self.read(placed, package)
            self.follow(child, child.scope(child.arguments(call, scope)), own)

    def _locate(self, parent: Found, wanted: Wanted) -> tuple[str, str]:
        key, source, constraint = wanted
        check_constraint(constraint)
        if constraint and source.kind != "registry":
            raise InputError("Only a registry's module has a version. Remove it.")
        if source.kind == "local":
            folder = posixpath.normpath(posixpath.join(parent.placed.folder, source.package))
            if parent.package and not is_under(folder, [parent.package]):
                raise InputError("This path leads out of the package that its caller came in.")
            return folder, parent.package
        found = self._manifest.get(key)
        if found and not (_fits(found, wanted) and (self._packer.root / found.dir).is_dir()):
            found = None
        if self._install:
            found = self._install(wanted, found)
        if found is None:
            raise InputError("This module is not installed, or has changed. Run `shadowplan init`.")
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


def _text(expression: Expr, scope: EarlyScope) -> str:
    value = scope.value(expression)
    if value.is_null:
        return ""
    with suppress(TypeMismatch):
        value = convert(value, STRING)
    if value.marks or type(value.raw) is not str:
        raise InputError(
            "A module's source and version are text, known from variables and locals alone, and "
            "not sensitive. Give each variable that they use."
        )
    return value.raw
