"""Fetching remote modules into `.terraform/modules`, where `tofu init` keeps them too."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from shadowplan.config.bundle import Placed
from shadowplan.config.gather.modules import Manifest, ManifestEntry, Wanted, read_manifest
from shadowplan.config.install import archives, git
from shadowplan.config.module_sources import ModuleSource, parse_source
from shadowplan.errors import InputError
from shadowplan.providers.install.registry import Registry

_MAX_REFERRALS = 10


class ModuleInstaller:
    """Fetches the modules that a stack calls.

    `tell` hears of each module that is fetched.
    """

    def __init__(
        self,
        root: Path,
        data_dir: str,
        registry: Registry,
        tell: Callable[[str], None],
        *,
        upgrade: bool,
    ) -> None:
        self._folder = root / data_dir / "modules"
        self._data_dir = data_dir
        self._registry = registry
        self._tell = tell
        self._upgrade = upgrade
        self._fetched: dict[ModuleSource, Path] = {}

    def __call__(self, wanted: Wanted, present: ManifestEntry | None) -> ManifestEntry:
        if present and not self._upgrade:
            return present
        source, version = wanted.source, ""
        if source.kind == "registry":
            version, location = self._registry.module_location(source.package, wanted.constraint)
            source = _referred(source, location)
        source = _follow_referrals(source)
        package = self._folder / wanted.key
        self._fetch(source._replace(subfolder=""), package)
        subfolder = _find_subfolder(package, source.subfolder)
        entry = ManifestEntry(
            key=wanted.key,
            source=str(wanted.source),
            version=version,
            dir=posixpath.normpath(f"{self._data_dir}/modules/{wanted.key}/{subfolder}"),
        )
        self._write_manifest(read_manifest(self._folder) | {entry.key: entry})
        self._tell(f"Fetched module.{wanted.key.replace('.', '.module.')} {version}".rstrip())
        return entry

    def note_local_calls(self, modules: Mapping[str, Placed]) -> None:
        """Add the calls of local folders to the manifest, since `tofu` looks those up there too."""
        before = read_manifest(self._folder)
        entries = dict(before)
        for key, placed in modules.items():
            if key and (source := parse_source(placed.source)).kind == "local":
                entries[key] = ManifestEntry(key=key, source=str(source), dir=placed.folder)
        if entries != before:
            self._write_manifest(entries)

    def _write_manifest(self, entries: Mapping[str, ManifestEntry]) -> None:
        entries = {"": ManifestEntry(key="", source="", dir="."), **entries}
        manifest = Manifest([entries[key] for key in sorted(entries)])
        path = self._folder / "modules.json"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(manifest))
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror}. Set TF_DATA_DIR to a folder that can be "
                "written."
            ) from None

    def _fetch(self, source: ModuleSource, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=target.parent) as scratch:
            fresh = Path(scratch, "package")
            if source in self._fetched:
                shutil.copytree(self._fetched[source], fresh, symlinks=True)
            elif source.kind == "git":
                git.clone(source.package, fresh)
            elif source.kind == "archive":
                archives.download(source.package, fresh)
            elif os.path.isdir(source.package):
                fresh.symlink_to(source.package)
            else:
                archives.unpack(Path(source.package), fresh)
            if os.path.lexists(target):
                target.rename(Path(scratch, "old"))
            fresh.rename(target)
        self._fetched[source] = target


def _follow_referrals(source: ModuleSource) -> ModuleSource:
    """Follow pages that name another source, up to the one that can be fetched."""
    for _ in range(_MAX_REFERRALS):
        if source.kind != "archive" or archives.is_archive(source.package):
            return source
        source = _referred(source, archives.source_named_at(source.package))
    raise InputError(
        f"This source refers to another more than {_MAX_REFERRALS} times. Tell its owner."
    )


def _referred(source: ModuleSource, location: str) -> ModuleSource:
    """Return the source that a server has named, with the subfolders of both joined."""
    named = parse_source(location)
    if named.kind not in ("git", "archive"):
        raise InputError("The server points to neither git nor an archive. Tell its owner.")
    return named._replace(subfolder=f"{named.subfolder}/{source.subfolder}")


def _find_subfolder(package: Path, pattern: str) -> str:
    """Find the one folder that a source's subfolder names. It may hold wildcards."""
    pattern = posixpath.normpath(pattern.lstrip("/"))
    if pattern == ".":
        return pattern
    found = [path for path in package.glob(pattern) if path.is_dir()]
    if len(found) != 1:
        raise InputError(f"The package has no single folder {pattern}. Check the source.")
    return found[0].relative_to(package).as_posix()
