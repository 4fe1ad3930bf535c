"""Installing the providers that a stack needs, as its lock file has them."""

from collections.abc import Iterator
from pathlib import Path

from shadowplan.addresses.sources import BUILTIN, DEFAULT_HOSTS
from shadowplan.config.model import Config, Lock
from shadowplan.errors import InputError
from shadowplan.providers.catalog import Catalog, NotInstalledError
from shadowplan.providers.install.origins import Installed, Origin, ensure_provider
from shadowplan.providers.install.registry import Registry
from shadowplan.providers.locks import locked_build, package_hash
from shadowplan.providers.versions import version_key

_SIGNS = (">", ">=", "=", "~>", "<=", "<", "!=")


def install_providers(
    config: Config, catalog: Catalog, origin: Origin, into: Path, *, upgrade: bool, accept: bool
) -> Iterator[tuple[Installed, Lock | None]]:
    """`accept` adds an installed build's hash to a lock that lacks it."""
    for source in sorted(config.requirements.keys() - {BUILTIN}):
        constraint, before = config.constraint(source), config.locks.get(source)
        lock = None if upgrade or catalog.is_python(source) else before
        wanted = lock.version if lock else constraint
        found = ensure_provider(
            source, wanted, catalog=catalog, origin=origin, into=into, upgrade=upgrade
        )
        if catalog.is_python(source):
            yield found, None
            continue
        if lock:
            found = _as_locked(
                found,
                lock._replace(hashes=()) if accept else lock,
                constraint,
                catalog,
                origin,
                into,
            )
        kept = before.hashes if before and before.version == found.build.version else ()
        published = origin.hashes.get(source, ()) if isinstance(origin, Registry) else ()
        hashes = tuple(sorted({*kept, *published, package_hash(found.build)}))
        full = source if source.count("/") == 2 else f"{DEFAULT_HOSTS[1]}/{source}"
        yield (
            found,
            Lock(
                before.source if before else full, found.build.version, _normal(constraint), hashes
            ),
        )


def _as_locked(
    found: Installed, lock: Lock, constraint: str, catalog: Catalog, origin: Origin, into: Path
) -> Installed:
    source = found.build.source
    try:
        return found._replace(
            build=locked_build(catalog, source, lock.version, lock.hashes, constraint)
        )
    except NotInstalledError as error:
        if (
            found.new
            or not isinstance(origin, Registry)
            or Catalog([into]).has(source, lock.version)
        ):
            raise InputError(str(error)) from None
    origin.install_provider(source, lock.version, into)
    return Installed(locked_build(catalog, source, lock.version, lock.hashes, constraint), new=True)


def _normal(constraint: str) -> str:
    """OpenTofu refuses a lock file whose constraints are spelt in any other way."""
    terms = set()
    for written in filter(None, map(str.strip, constraint.split(","))):
        version = written.lstrip("~>=<! ")
        sign = written.removesuffix(version).strip().replace("==", "=")
        numbers, dash, label = version.removeprefix("v").partition("-")
        parts = numbers.split(".")
        parts = [*parts, "0", "0"][: max(len(parts), 2) if sign == "~>" else 3]
        rank = _SIGNS.index(sign or "=") + (sign == "~>" and len(parts) == 2) / 2
        text = ".".join(parts) + dash + label
        terms.add((version_key(text), rank, text if sign in ("", "=") else f"{sign} {text}"))
    return ", ".join(text for *_, text in sorted(terms))
