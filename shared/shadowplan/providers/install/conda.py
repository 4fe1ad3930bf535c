"""Programs and providers from conda-forge.

py-rattler is imported, and the network is used, only for what the cache lacks. A conda package
names no namespace, so a provider is chosen by the last part of its source.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from shadowplan.addresses.sources import short_source
from shadowplan.errors import InfrastructureError, InputError, ShadowplanError
from shadowplan.providers import mirror
from shadowplan.providers.cache import cache_dir, file_digest, locked, remember
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.install.installer import ProviderInstaller, Requirement
from shadowplan.providers.receipts import Receipt, package_hash
from shadowplan.providers.versions import is_pinned, is_version, newest

if TYPE_CHECKING:
    from rattler import Gateway, RepoDataRecord

CHANNEL = "conda-forge"

T = TypeVar("T")


def install_program(package: str, version: str = "*") -> Path:
    """Return a prefix whose bin/ holds the programs. `version` is like 8, 7.0.15 or >=8."""
    label = "any" if version == "*" else version
    name = re.sub(r"[^\w.-]", lambda odd: f"+{ord(odd[0]):x}", f"{package}-{label}")
    prefix = cache_dir() / "programs" / name
    # A prefix cannot be moved once it is made, so a last file says that it is whole.
    whole = prefix / ".installed"
    if not whole.exists():
        with _installing(package), locked(prefix):
            if not whole.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                series = ".*" if re.fullmatch(r"[0-9.]+", version) else ""
                _run(lambda: _install(f"{package} {version}{series}", prefix))
                whole.touch()
    return prefix


class CondaForge:
    """An origin of providers. Its builds differ from any registry's."""

    def name(self, address: str) -> str:
        return "conda-forge"

    def versions(self, address: str, constraint: str) -> list[str]:
        name = _package_name(address)
        if is_pinned(constraint) and (version := newest(_cached_versions(name), constraint)):
            return [version]
        with _installing(short_source(address)):
            return list(_run(lambda: _releases(name)))

    def download(self, address: str, version: str, folder: Path) -> Receipt:
        with _installing(short_source(address)):
            binary = _cached_binary(_package_name(address), version)
        folder.mkdir()
        _link(binary, folder / binary.name)
        return Receipt(package_hash(folder))


def install_provider(source: str, constraint: str, into: Path) -> Build:
    """Install the newest version allowed, unless the folder already holds one that will do."""
    installer = ProviderInstaller(Catalog([into]), lambda _: [CondaForge()], into)
    return installer.ensure(Requirement(mirror.checked_source(source), constraint)).build


def _package_name(source: str) -> str:
    if (source := mirror.checked_source(source)).count("/") == 2:
        raise InputError(f"{source} belongs to a private registry. Use --from registry.")
    return f"terraform-provider-{mirror.provider_name(source)}"


def _store(package: str) -> Path:
    return cache_dir() / "conda" / mirror.PLATFORM / package


def _cached_versions(package: str) -> list[str]:
    return [note.stem for note in _store(package).glob("[0-9]*.digest")]


def _cached_binary(package: str, version: str) -> Path:
    binary = _store(package) / f"{package}_v{version}"
    # Installed copies are hard links, so whoever overwrites one spoils the cache's too.
    note = binary.with_name(f"{version}.digest")
    with locked(binary):
        if not (note.exists() and binary.exists() and note.read_text() == file_digest(str(binary))):
            _run(lambda: _download(package, version, binary))
            remember(note, file_digest(str(binary)).encode())
    return binary


def _link(binary: Path, target: Path) -> None:
    try:
        os.link(binary, target)
    except OSError:
        shutil.copy2(binary, target)


def _gateway() -> "Gateway":
    from rattler import Gateway

    return Gateway(cache_dir=cache_dir() / "conda" / "index")


async def _install(spec: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(
        [CHANNEL], [spec], gateway=_gateway(), virtual_packages=VirtualPackage.detect()
    )
    packages = cache_dir() / "conda" / "packages"
    await install(records, prefix, cache_dir=packages, show_progress=False)


async def _releases(package: str) -> dict[str, "RepoDataRecord"]:
    """Find the latest build of each version."""
    from rattler import Subdir

    found = await _gateway().query([CHANNEL], [Subdir.current()], [package], recursive=False)
    records = sorted(chain.from_iterable(found), key=lambda record: record.build_number)
    return {str(record.version): record for record in records if is_version(str(record.version))}


async def _download(package: str, version: str, target: Path) -> None:
    from rattler import Client
    from rattler.package_streaming import download_and_extract

    record = (await _releases(package))[version]
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        await download_and_extract(Client(), record.url, Path(scratch), record.sha256)
        # Most packages use the mirror layout, and old ones bin/.
        found = Path(scratch).rglob(f"{package}*")
        binaries = [path for path in found if path.is_file() and not path.is_symlink()]
        if not binaries:
            raise InputError(f"{record.file_name} holds no provider. Use --from registry.")
        binary = max(binaries, key=lambda path: path.stat().st_size)
        binary.chmod(0o755)
        binary.replace(target)


def _run(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run a coroutine on a thread of its own, because the caller's may have an event loop."""
    import asyncio
    from concurrent.futures import Future
    from threading import Thread

    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(asyncio.run(work()))
        except BaseException as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result.result()


@contextmanager
def _installing(what: str) -> Iterator[None]:
    try:
        yield
    except ShadowplanError:
        raise
    except Exception as error:  # py-rattler's errors share no base class.
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise InfrastructureError(
            f"Cannot install {what} from conda-forge: {reason}. "
            f"Check the network, and that {cache_dir()} can be written."
        ) from error
