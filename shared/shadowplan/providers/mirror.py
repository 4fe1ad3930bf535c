"""Terraform's mirror layouts, which `.terraform/providers` and plugin caches follow too.

unpacked: HOST/NAMESPACE/NAME/VERSION/OS_ARCH/terraform-provider-NAME*
packed:   HOST/NAMESPACE/NAME/terraform-provider-NAME_VERSION_OS_ARCH.zip
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from shadowplan.addresses.sources import DEFAULT_HOSTS, short_source
from shadowplan.errors import InputError
from shadowplan.providers.cache import cache_dir, file_sha256, locked, staged
from shadowplan.providers.receipts import Receipt, describe_package, package_hash, write_receipt
from shadowplan.providers.versions import is_version

OS = os.uname().sysname.lower()
ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)
PLATFORM = f"{OS}_{ARCH}"

_SOURCE = re.compile(r"(?:[a-z0-9][a-z0-9.-]*(?::[0-9]+)?/)?[a-z0-9][\w-]*/[a-z0-9][\w-]*")
_MAX_UNPACKED_BYTES = 8 << 30


def checked_source(source: str) -> str:
    """Return the short spelling of a source, which is safe to use in a path or a URL."""
    short = short_source(source)
    if len(short) > 200 or not short.isascii() or not _SOURCE.fullmatch(short):
        raise InputError(
            f"{source!r} is not a provider source. "
            "Write it like hashicorp/random or registry.example.com/team/name."
        )
    return short


def provider_name(source: str) -> str:
    return source.rpartition("/")[2]


def source_dirs(root: Path, source: str) -> list[str]:
    if source.count("/") == 2:
        return [f"{root}/{source}"]
    return [f"{root}/{host}/{source}" for host in DEFAULT_HOSTS]


def sources(root: Path) -> set[str]:
    found = ("/".join(path.parts[-3:]) for path in root.glob("*/*/*"))
    return {short_source(source) for source in found if _SOURCE.fullmatch(source.lower())}


def packages(root: Path, source: str) -> Iterator[tuple[str, str]]:
    """Yield each version for this platform with its binary or zip, under either public host."""
    for folder in source_dirs(root, source):
        yield from packages_in(folder, source)


def packages_in(folder: str, source: str) -> Iterator[tuple[str, str]]:
    """Yield each version for this platform with its binary or zip, from a provider's folder."""
    before, after = f"terraform-provider-{provider_name(source)}_", f"_{PLATFORM}.zip"
    for entry in _names(folder):
        if is_version(entry):
            if binary := find_binary(f"{folder}/{entry}/{PLATFORM}", source):
                yield entry, binary
        elif entry.startswith(before) and entry.endswith(after):
            version = entry[len(before) : -len(after)]
            if is_version(version):
                yield version, f"{folder}/{entry}"


def find_binary(folder: str | Path, source: str) -> str | None:
    wanted = f"terraform-provider-{provider_name(source)}"
    for name in _names(folder):
        named = name == wanted or name.startswith((f"{wanted}_", f"{wanted}."))
        if named and os.path.isfile(path := f"{folder}/{name}"):
            return path
    return None


def unpacked_binary(package: str, source: str) -> str:
    """Return a package's binary. A zip is unpacked into the cache: a mirror may be read-only."""
    if not package.endswith(".zip"):
        return package
    folder = cache_dir() / "unpacked" / file_sha256(package)
    if not describe_package(folder).zip_hash:
        with locked(folder):
            if not describe_package(folder).zip_hash:
                shutil.rmtree(folder, ignore_errors=True)
                write_receipt(folder, unpack(Path(package), folder, source, origin=package))
    if binary := find_binary(folder, source):
        return binary
    raise InputError(f"{folder} holds no provider {source}. Delete that folder and try again.")


def unpack(archive: Path, target: Path, source: str, *, origin: str) -> Receipt:
    """Unzip a package in one step. Only plain files are made, and only inside the target."""
    import zipfile
    import zlib

    def refused(reason: str) -> InputError:
        return InputError(f"The provider package {origin} {reason}. Get a sound copy of it.")

    try:
        with zipfile.ZipFile(archive) as package, staged(target) as folder:
            members = [member for member in package.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES:
                raise refused("unpacks to more than 8 GiB")
            for member in members:
                name, mode = PurePosixPath(member.filename), member.external_attr >> 16
                if name.is_absolute() or ".." in name.parts or stat.S_ISLNK(mode):
                    raise refused("holds a link, or a path that leads outside it")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with package.open(member) as packed, (folder / name).open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
                (folder / name).chmod(0o755 if mode & 0o111 else 0o644)
            if not (binary := find_binary(folder, source)):
                raise refused(f"holds no terraform-provider-{provider_name(source)}")
            os.chmod(binary, 0o755)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise refused("is not a readable zip file") from None
    return Receipt(package_hash(target), f"zh:{file_sha256(str(archive))}")


def _names(folder: str | Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
