"""Fetching remote modules into `.terraform/modules`, where `tofu init` keeps them too."""

import hashlib
import os
import posixpath
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from shadowplan.config.gather.modules import Manifest, ManifestEntry, Wanted, read_manifest
from shadowplan.config.module_sources import ModuleSource, parse_source
from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.install.registry import Registry
from shadowplan.providers.install.site import Site

_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_MAX_UNPACKED_BYTES = 1 << 30
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")


class ModuleInstaller:
    """`tell` hears of each module that is fetched."""

    def __init__(
        self,
        root: Path,
        data_dir: str,
        registry: Registry,
        tell: Callable[[str], None],
        *,
        upgrade: bool,
    ) -> None:
        self._root = root
        self._folder = posixpath.join(data_dir, "modules")
        self._registry = registry
        self._tell = tell
        self._upgrade = upgrade
        self._fetched: dict[ModuleSource, Path] = {}

    def __call__(self, wanted: Wanted, present: ManifestEntry | None) -> ManifestEntry:
        if present and not self._upgrade:
            return present
        source, version, subfolder = wanted.source, "", wanted.source.subfolder
        if source.kind == "registry":
            version, location = self._registry.module_location(source.package, wanted.constraint)
            source = parse_source(location)
            subfolder = posixpath.join(source.subfolder, subfolder)
            if source.kind not in ("git", "archive"):
                raise InputError(
                    "The registry points to neither git nor an archive. Tell its owner."
                )
        package = posixpath.join(self._folder, wanted.key)
        self._fetch(source._replace(subfolder=""), self._root / package)
        found = (
            sorted((self._root / package).glob(subfolder))
            if subfolder.strip("/")
            else [self._root / package]
        )
        if len(found) != 1:
            raise InputError(f"The package has no folder {subfolder}. Check the source.")
        entry = ManifestEntry(
            key=wanted.key,
            source=str(wanted.source),
            version=version,
            dir=os.path.relpath(found[0], self._root),
        )
        entries = read_manifest(self._root / self._folder) | {entry.key: entry}
        entries.setdefault("", ManifestEntry(key="", source="", dir="."))
        manifest = Manifest([entries[key] for key in sorted(entries)])
        (self._root / self._folder / "modules.json").write_bytes(msgspec.json.encode(manifest))
        self._tell(f"Fetched module.{wanted.key.replace('.', '.module.')} {version}".rstrip())
        return entry

    def _fetch(self, source: ModuleSource, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=target.parent) as scratch:
            fresh = Path(scratch, "package")
            if source in self._fetched:
                shutil.copytree(self._fetched[source], fresh, symlinks=True)
            elif source.kind == "git":
                _clone(source.package, fresh)
            elif source.kind == "folder" and os.path.isdir(source.package):
                fresh.symlink_to(source.package)
            else:
                _unpack(source, fresh)
            if os.path.lexists(target):
                target.rename(Path(scratch, "old"))
            fresh.rename(target)
        self._fetched[source] = target


def _clone(address: str, target: Path) -> None:
    url, _, query = address.partition("?")
    options = dict(parse_qsl(query))
    ref, depth = options.get("ref", ""), options.get("depth", "")
    if (
        ref.startswith("-")
        or "::" in url
        or (depth and not depth.isdecimal())
        or "sshkey" in options
    ):
        raise InputError("A git source takes a URL, a ref and a depth. Give keys to ssh-agent.")
    shallow = ["--depth", depth, *(["--branch", ref] if ref else [])] if depth else []
    _git("clone", *shallow, "--", url, str(target))
    if ref and not depth:
        _git("-C", str(target), "checkout", ref, "--")
    _git("-C", str(target), "submodule", "update", "--init", "--recursive")


def _git(*arguments: str) -> None:
    environment = {"GIT_TERMINAL_PROMPT": "0", **os.environ}
    try:
        done = subprocess.run(
            ["git", *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            stdin=subprocess.DEVNULL,
        )
    except OSError:
        raise InfrastructureError(
            "This module needs git, which is not on PATH. Install it."
        ) from None
    if done.returncode:
        reason = next(
            (one for one in done.stderr.splitlines() if one.startswith(("fatal", "error"))), ""
        )
        raise InputError(f"git cannot fetch this module ({reason}). Check its URL and its ref.")


def _unpack(source: ModuleSource, target: Path) -> None:
    archive = Path(source.package)
    if source.kind == "archive":
        parts = urlsplit(source.package)
        query = dict(parse_qsl(parts.query))
        named, checksum = query.pop("archive", ""), query.pop("checksum", "")
        if parts.scheme not in ("http", "https") or not (named or parts.path.endswith(_ARCHIVES)):
            raise InputError(
                "Only paths, registries, git and archives over HTTPS can be fetched. Run `tofu "
                "init` for this one: what that installs is used."
            )
        url = (
            parts._replace(query=urlencode(query)).geturl() if named or checksum else source.package
        )
        with (archive := target.with_name("archive")).open("wb") as file:
            Site(url).save(url, file)
        if checksum:
            _check_sum(archive, checksum)
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                _check_size(sum(one.file_size for one in zipped.infolist()))
                for member in zipped.infolist():
                    path = Path(zipped.extract(member, target))
                    path.chmod(
                        0o755 if path.is_dir() or member.external_attr >> 16 & 0o100 else 0o644
                    )
        else:
            with tarfile.open(archive) as tarred:
                _check_size(sum(one.size for one in tarred))
                tarred.extractall(target, filter="data")
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile):
        raise InputError("This is no folder, and no sound zip or tar archive. Check it.") from None
    target.mkdir(exist_ok=True)


def _check_sum(archive: Path, written: str) -> None:
    algorithm, _, wanted = written.rpartition(":")
    algorithm = algorithm or _BY_LENGTH.get(len(wanted), "")
    if algorithm not in _BY_LENGTH.values():
        raise InputError(
            "Write the checksum as md5, sha1, sha256 or sha512, a colon, and the digits."
        )
    with archive.open("rb") as file:
        if hashlib.file_digest(file, algorithm).hexdigest() != wanted.lower():
            raise InputError("The archive does not have this checksum. Check what has changed.")


def _check_size(size: int) -> None:
    if size > _MAX_UNPACKED_BYTES:
        raise InputError("This archive unpacks to more than 1 GiB, the limit.")
