"""What was known about a provider's package when it was installed.

A lock file may hold only the hash of a release's zip, which says nothing about an unpacked folder.
A receipt ties the two together. It lies beside the folder, since a file inside would change the
folder's hash, and it counts only while the folder still holds what was unpacked.
"""

import base64
import hashlib
from collections.abc import Collection
from pathlib import Path

import msgspec

from shadowplan.providers.cache import file_sha256, remember


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    """Hashes are spelt as in a lock file."""

    package_hash: str
    zip_hash: str = ""
    host: str = ""  # The registry whose release this is. conda-forge's builds have none.
    published: tuple[str, ...] = ()  # The hashes of the release's zips, for every platform.

    def is_among(self, hashes: Collection[str]) -> bool:
        return self.package_hash in hashes or (bool(self.zip_hash) and self.zip_hash in hashes)


def package_hash(folder: Path) -> str:
    """Return the `h1:` hash, which is that of a listing of the files and their own hashes."""
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    listing = hashlib.sha256()
    for name in sorted(files):
        if files[name].is_file():
            listing.update(f"{file_sha256(str(files[name]))}  {name}\n".encode())
    return f"h1:{base64.b64encode(listing.digest()).decode()}"


def write_receipt(folder: Path, receipt: Receipt) -> None:
    remember(_path(folder), msgspec.json.encode(receipt))


def describe_package(folder: Path) -> Receipt:
    """Return the folder's receipt if that is still true, or else one with only its present hash."""
    present = package_hash(folder)
    stored = _read_receipt(folder)
    if stored and stored.package_hash == present:
        return stored
    return Receipt(present)


def is_altered(folder: Path) -> bool:
    """Tell whether the folder is known to have changed since it was installed."""
    stored = _read_receipt(folder)
    return stored is not None and stored.package_hash != package_hash(folder)


def _read_receipt(folder: Path) -> Receipt | None:
    try:
        return msgspec.json.decode(_path(folder).read_bytes(), type=Receipt)
    except (OSError, msgspec.MsgspecError):
        return None


def _path(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.receipt.json")
