"""Which provider builds this machine has.

Nothing is remembered but digests: a look-up lists one provider's folders, so it is cheap and
sees what was installed a moment ago.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from types import MappingProxyType

from shadowplan.addresses.sources import BUILTIN
from shadowplan.errors import InputError
from shadowplan.providers import mirror
from shadowplan.providers.cache import file_digest
from shadowplan.providers.python_sources import module_digest
from shadowplan.providers.versions import check_constraint, is_version, satisfies, version_key

_UNVERSIONED = "0.0.0"


class NotInstalledError(InputError):
    """This machine lacks a build, which another may have."""

    def __init__(self, message: str, wanted: str = "a provider") -> None:
        super().__init__(message)
        self.wanted = wanted


@dataclass(frozen=True, slots=True)
class Build:
    source: str
    version: str
    digest: str
    command: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.source} {self.version}"

    @property
    def is_binary(self) -> bool:
        """Whether it is a released program, rather than a Python provider or the built-in one."""
        return len(self.command) == 1

    @property
    def folder(self) -> Path:
        """The unpacked package that holds a provider's binary."""
        return Path(self.command[0]).parent


# Its digest names the form of the state that it writes, so that every release agrees on it.
BUILTIN_BUILD = Build(BUILTIN, _UNVERSIONED, "builtin-1", ())


class Catalog:
    """The providers in some folders. Earlier folders win, and a Python provider wins over all."""

    def __init__(
        self, dirs: Sequence[Path], python_providers: Mapping[str, str] = MappingProxyType({})
    ) -> None:
        self.dirs = [Path(folder).absolute() for folder in dirs]
        self._python = {
            mirror.checked_source(source): entry for source, entry in python_providers.items()
        }

    def find(self, source: str, constraint: str = "", prefer: str = "") -> Build:
        """Return the preferred version if the constraint allows it, or else the newest allowed."""
        source = mirror.checked_source(source)
        check_constraint(constraint)
        if source == BUILTIN:
            return BUILTIN_BUILD
        if source in self._python:
            return self._find_python(source, constraint)
        packages = self._packages(source)
        allowed = [package for package in packages if satisfies(package[0], constraint)]
        kept = prefer if prefer not in ("", _UNVERSIONED) and satisfies(prefer, constraint) else ""
        if kept:
            allowed = [
                package for package in allowed if version_key(package[0]) == version_key(prefer)
            ]
            if packages and not allowed:
                raise NotInstalledError(
                    f"The stack was last applied with provider {source} {prefer}, which is not "
                    f"installed{self._whereabouts(packages)}. Install it with `shadowplan init "
                    f"--provider {source}@{prefer}`, or move on with --upgrade.",
                    f"{source} {prefer}",
                )
        if not allowed:
            raise self._missing(source, kept or constraint.strip(), packages)
        return _binary_build(source, *max(allowed, key=lambda package: version_key(package[0])))

    def exact(self, source: str, version: str, digest: str = "") -> Build:
        if source == BUILTIN:
            return BUILTIN_BUILD
        source = mirror.checked_source(source)
        python = source in self._python
        builds = [self._find_python(source, version)] if python else self.every(source, version)
        for build in builds:
            if digest in ("", build.digest):
                return build
        raise NotInstalledError(
            f"Provider {source} {version} is installed as build {builds[0].digest}, but build "
            f"{digest} is needed. Install the same binary on every worker, or plan again.",
            f"build {digest} of {source} {version}",
        )

    def every(self, source: str, version: str) -> list[Build]:
        """Return each installed binary of this version, or raise if there is none."""
        packages, key = self._packages(source), version_key(version)
        builds = [
            _binary_build(source, *package)
            for package in packages
            if version_key(package[0]) == key
        ]
        if not builds:
            raise self._missing(source, version, packages)
        return builds

    def installed(self) -> list[Build]:
        """List every build that can be run."""
        sources = set(self._python).union(*map(mirror.sources, self.dirs))
        builds = []
        for source in sorted(sources):
            with suppress(InputError):
                if source in self._python:
                    builds.append(self.find(source))
                    continue
                for package in self._packages(source):
                    builds.append(_binary_build(source, *package))
        return builds

    def versions(self, source: str) -> list[str]:
        """List the versions of which a binary is installed."""
        return [version for version, _ in self._packages(mirror.checked_source(source))]

    def has(self, source: str, constraint: str = "") -> bool:
        """Tell whether a binary that the constraint allows is installed."""
        return any(satisfies(version, constraint) for version in self.versions(source))

    def is_python(self, source: str) -> bool:
        """Whether it is served by Python code, with nothing to install."""
        return source == BUILTIN or mirror.checked_source(source) in self._python

    def _find_python(self, source: str, constraint: str) -> Build:
        build = _python_build(source, self._python[source])
        if build.version != _UNVERSIONED and not satisfies(build.version, constraint):
            raise NotInstalledError(
                f"The Python provider {source} is at version {build.version}, but {constraint} "
                "is needed. Change the constraint, or the provider's entry in the settings.",
                f"{source} {constraint}",
            )
        return build

    def _packages(self, source: str) -> list[tuple[str, str]]:
        return [package for folder in self.dirs for package in mirror.packages(folder, source)]

    def _whereabouts(self, packages: list[tuple[str, str]]) -> str:
        versions = sorted({version for version, _ in packages}, key=version_key)
        searched = ", ".join(map(str, self.dirs)) or "no folders"
        return f" (searched {searched}{'; found ' if versions else ''}{', '.join(versions)})"

    def _missing(self, source: str, wanted: str, packages: list[tuple[str, str]]) -> InputError:
        named = f"{source} {wanted}".rstrip()
        option = f" --provider {source}@{wanted}" if is_version(wanted) else ""
        near = "" if packages else self._near(source)
        return NotInstalledError(
            f"Provider {named} is not installed{self._whereabouts(packages)}. Run `shadowplan "
            f"init{option}`, or add its folder to SHADOWPLAN_PLUGIN_DIRS.{near}",
            named,
        )

    def _near(self, source: str) -> str:
        """Suggest a provider with a similar name, whatever its namespace."""
        others = set(self._python).union(*map(mirror.sources, self.dirs)) - {source}
        known = {mirror.provider_name(other): other for other in sorted(others)}
        names = get_close_matches(mirror.provider_name(source), known, n=1, cutoff=0.75)
        return f' Did you mean "{known[names[0]]}"?' if names else ""


def _binary_build(source: str, version: str, package: str) -> Build:
    try:
        binary = mirror.unpacked_binary(package, source)
        return Build(source, version, file_digest(binary), (binary,))
    except OSError as error:
        raise NotInstalledError(
            f"Cannot read provider {source} {version} at {package}: {error.strerror}. "
            "Mend the file's permissions, or delete it and run `shadowplan init`.",
            f"a readable {source} {version}",
        ) from None


def _python_build(source: str, entry: str) -> Build:
    target, _, version = entry.partition("@")
    module, _, attribute = target.partition(":")
    if not (module and attribute) or (version and not is_version(version)):
        raise InputError(
            f"The Python provider {source} is set to {entry!r}. "
            "Write it like package.module:provider, or package.module:provider@1.2.0."
        )
    try:
        digest = module_digest(module)
    except (ImportError, ValueError, OSError):
        digest = ""
    if not digest:
        raise NotInstalledError(
            f"Cannot find the module {module!r} of the Python provider {source}. "
            "Install it beside shadowplan, or add its folder to PYTHONPATH.",
            f"the module of {source}",
        )
    command = (sys.executable, "-m", "shadowplan.sdk.serve", target)
    return Build(source, version or _UNVERSIONED, digest, command)
