"""Installing the providers that a stack needs, and working out its lock file's entries."""

from collections.abc import Callable

from shadowplan.addresses.sources import BUILTIN, OPENTOFU_HOST, TERRAFORM_HOST, short_source
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.lock_file import read_entries
from shadowplan.config.model import Config, Lock
from shadowplan.language.problems import Problems
from shadowplan.providers.catalog import Build
from shadowplan.providers.install.installer import Installed, ProviderInstaller, Requirement
from shadowplan.providers.receipts import describe_package
from shadowplan.providers.versions import version_key

_SIGNS = (">", ">=", "=", "~>", "<=", "<", "!=")


def lock_entries(config: Config) -> list[Lock]:
    """Return the lock file's entries as they are written, in order of their addresses."""
    return sorted(read_entries(config.bundle.files.get(LOCK_FILE, b""), "", Problems()))


def install_providers(
    config: Config, installer: ProviderInstaller, tell: Callable[[Installed], None], host: str = ""
) -> list[Lock]:
    """Install each provider, and return the entries that the lock file should have.

    `host` names the public registry to use, whatever the stack and its lock file say.
    """
    before, after = lock_entries(config), []
    for source in sorted(config.requirements.keys() - {BUILTIN}):
        entries = [entry for entry in before if short_source(entry.source) == source]
        needed = Requirement(source, config.constraint(source), _host(source, config, host))
        if lock := config.locks.get(source):
            needed = needed._replace(locked_version=lock.version, locked_hashes=lock.hashes)
        installed = installer.ensure(needed)
        tell(installed)
        if installed.build.is_binary:
            after += _updated_entries(entries, needed, installed.build)
    return sorted(after)


def _host(source: str, config: Config, chosen: str) -> str:
    """Choose the registry that the lock file names, or else the source, or else all other locks."""
    if source.count("/") == 2:
        return source.partition("/")[0]
    if chosen:
        return chosen
    if source in config.locks:
        return TERRAFORM_HOST if _is_terraforms(config.locks[source].source) else OPENTOFU_HOST
    refs = [resource.provider for resource in config.resources.values()]
    refs += [block.ref for block in config.providers.values()]
    if any(_is_terraforms(ref.source) for ref in refs if short_source(ref.source) == source):
        return TERRAFORM_HOST
    public = [lock.source for short, lock in config.locks.items() if short.count("/") == 1]
    if public and all(map(_is_terraforms, public)):
        return TERRAFORM_HOST
    return OPENTOFU_HOST


def _is_terraforms(address: str) -> bool:
    return address.lower().startswith(f"{TERRAFORM_HOST}/")


def _updated_entries(entries: list[Lock], needed: Requirement, build: Build) -> list[Lock]:
    """Lock the build under the address that it is needed as. The other tool's entry is kept."""
    receipt = describe_package(build.folder)
    own_hashes: set[str] = set()
    others = []
    is_locked_by_other = False
    for entry in entries:
        is_same_version = version_key(entry.version) == version_key(build.version)
        if entry.source.lower() != needed.address:
            others.append(entry)
            is_locked_by_other = is_same_version and receipt.is_among(entry.hashes)
        elif is_same_version:
            own_hashes.update(entry.hashes)
    if receipt.is_among(own_hashes) or not (own_hashes and is_locked_by_other):
        own_hashes.add(receipt.package_hash)
        if receipt.host == needed.host:
            own_hashes.update(receipt.published)
    constraint = _normal_constraint(needed.constraint)
    return [*others, Lock(needed.address, build.version, constraint, tuple(sorted(own_hashes)))]


def _normal_constraint(constraint: str) -> str:
    """Spell a constraint as OpenTofu does, since it refuses a lock file with any other spelling."""
    terms = set()
    for written in filter(None, map(str.strip, constraint.split(","))):
        version = written.lstrip("~>=<! ")
        sign = written.removesuffix(version).strip().replace("==", "=") or "="
        numbers, dash, label = version.removeprefix("v").partition("-")
        parts = numbers.split(".")
        length = max(len(parts), 2) if sign == "~>" else 3
        version = ".".join([*parts, "0", "0"][:length]) + dash + label
        text = version if sign == "=" else f"{sign} {version}"
        terms.add((version_key(version), _SIGNS.index(sign), -length, text))
    return ", ".join(text for *_, text in sorted(terms))
