"""Where a `module` block's source points."""

import re
from typing import Literal, NamedTuple

from shadowplan.addresses.sources import DEFAULT_HOSTS
from shadowplan.errors import InputError

_NAME = r"[0-9A-Za-z](?:[\w-]{0,62}[0-9A-Za-z])?"
_HOST = r"[0-9a-z][0-9a-z.-]*(?:\.[0-9a-z-]+|:[0-9]+)(?::[0-9]+)?"
_REGISTRY = re.compile(rf"(?:({_HOST})/)?({_NAME}/{_NAME}/[0-9a-z]{{1,64}})")
_FORGE = re.compile(
    r"((?:github\.com|bitbucket\.org)/[^/?]+/[^/?]+?)(?:\.git)?(?:/([^?]*))?(\?.*)?"
)
_SCP = re.compile(r"([\w.-]+@[\w.-]+):(?!//)/?(.*)")


class ModuleSource(NamedTuple):
    """`package` is a path, a URL or, for a registry, [HOST/]NAMESPACE/NAME/SYSTEM."""

    kind: Literal["local", "registry", "git", "archive", "folder"]
    package: str
    subfolder: str = ""

    def __str__(self) -> str:
        """As `tofu init` notes it, so that either tool finds what the other installed."""
        package, mark, query = self.package.partition("?")
        if self.kind == "registry" and package.count("/") == 2:
            package = f"{DEFAULT_HOSTS[1]}/{package}"
        scheme = {"git": "git::", "folder": "file://"}.get(self.kind, "")
        return f"{scheme}{package}{'//' if self.subfolder else ''}{self.subfolder}{mark}{query}"


def parse_source(written: str) -> ModuleSource:
    if written.startswith(("./", "../", ".\\", "..\\")):
        return ModuleSource("local", written.replace("\\", "/"))
    forced, _, rest = written.partition("::") if re.match(r"\w+::", written) else ("", "", written)
    package, subfolder = _split(rest)
    if forge := _FORGE.fullmatch(package):
        inner = "/".join(filter(None, (forge[2], subfolder)))
        return ModuleSource("git", f"https://{forge[1]}.git{forge[3] or ''}", inner)
    if not forced and (found := _REGISTRY.fullmatch(package)):
        return ModuleSource(
            "registry", found[2] if found[1] in DEFAULT_HOSTS else package, subfolder
        )
    if forced in ("", "git") and (scp := _SCP.fullmatch(package)):
        return ModuleSource("git", f"ssh://{scp[1]}/{scp[2]}", subfolder)
    if forced == "git":
        return ModuleSource(
            "git", f"file://{package}" if package[:1] == "/" else package, subfolder
        )
    if package.startswith(("/", "file:///")) and forced in ("", "file"):
        return ModuleSource("folder", package.removeprefix("file://"), subfolder)
    if forced or "://" in package or "amazonaws.com/" in package or "googleapis.com/" in package:
        return ModuleSource("archive", f"{forced}::{package}" if forced else package, subfolder)
    raise InputError(
        "This is not a module's source. Write a path that starts with ./ or ../, a registry's "
        "NAMESPACE/NAME/SYSTEM, git::URL, or the URL of an archive."
    )


def _split(written: str) -> tuple[str, str]:
    address, mark, query = written.partition("?")
    start = address.find("://") + 3 if "://" in address else 0
    package, _, subfolder = address[start:].partition("//")
    if ".." in subfolder.split("/"):
        raise InputError("A source's subfolder cannot lead out of its package.")
    return address[:start] + package + mark + query, subfolder.strip("/")
