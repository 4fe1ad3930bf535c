"""Where a `module` block's source points."""

import posixpath
import re
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, urlencode

from shadowplan.addresses.sources import DEFAULT_HOSTS, OPENTOFU_HOST
from shadowplan.errors import InputError

_NAME = r"[0-9A-Za-z](?:[\w-]{0,62}[0-9A-Za-z])?"
_HOST = r"[0-9a-z][0-9a-z.-]*(?:\.[0-9a-z-]+|:[0-9]+)(?::[0-9]+)?"
_REGISTRY = re.compile(rf"(?:(?P<host>{_HOST})/)?(?P<name>{_NAME}/{_NAME}/[0-9a-z]{{1,64}})", re.I)
_FORGE = re.compile(
    r"(?P<repository>(?:github\.com|bitbucket\.org)/[^/?]+/[^/?]+?)(?:\.git)?"
    r"(?:/(?P<folder>[^?]*))?(?P<query>\?.*)?"
)
_SCP = re.compile(r"(?P<login>[\w.-]+@[\w.-]+):(?!//)/?(?P<path>.*)")
_S3 = re.compile(
    r"(?:(?P<bucket>[^./]+)\.)??(?P<endpoint>(?:s3\.)?[^./]+\.amazonaws\.com)/(?P<path>.*)"
)
_GCS = re.compile(r"[^/]*googleapis\.com/storage/(?P<path>.*)")
_GETTER = re.compile(r"(\w+)::(.*)", re.DOTALL)


class ModuleSource(NamedTuple):
    """Where a module comes from.

    `package` is a path, a URL or, for a registry, HOST/NAMESPACE/NAME/SYSTEM.
    """

    kind: Literal["local", "registry", "git", "archive", "folder"]
    package: str
    subfolder: str = ""

    def __str__(self) -> str:
        """Spell it as `tofu init` notes it, so that either tool finds what the other installed."""
        if self.kind == "local":
            path = posixpath.normpath(self.package)
            return path if path.startswith("../") else f"./{path}"
        package, mark, query = self.package.partition("?")
        scheme = {"git": "git::", "folder": "file://"}.get(self.kind, "")
        subfolder = f"//{self.subfolder}" if self.subfolder else ""
        return f"{scheme}{package}{subfolder}{mark}{query}"

    @property
    def identity(self) -> "ModuleSource":
        """The same for all spellings of one source, whichever tool has noted it."""
        package = _with_sorted_query(self.package)
        host, _, name = package.partition("/")
        if self.kind == "registry" and host in DEFAULT_HOSTS:
            package = name
        return ModuleSource(self.kind, package, posixpath.normpath(self.subfolder.lstrip("/")))


def parse_source(written: str) -> ModuleSource:
    if written.startswith(("./", "../", ".\\", "..\\")):
        return ModuleSource("local", written.replace("\\", "/"))
    getter = ""
    if forced := _GETTER.fullmatch(written):
        getter, written = forced.groups()
    package, subfolder = _split(written)
    if forge := _FORGE.fullmatch(package):
        url = f"https://{forge['repository']}.git{forge['query'] or ''}"
        inner = "/".join(filter(None, (forge["folder"], subfolder)))
        return ModuleSource("git", url, _clean(inner))
    if not getter and (listed := _REGISTRY.fullmatch(package)):
        host = (listed["host"] or OPENTOFU_HOST).lower()
        return ModuleSource("registry", f"{host}/{listed['name']}", subfolder)
    if getter in ("", "git") and (scp := _SCP.fullmatch(package)):
        url = _with_sorted_query(f"ssh://{scp['login']}/{scp['path']}")
        return ModuleSource("git", url, subfolder)
    if getter == "git":
        url = f"file://{package}" if package.startswith("/") else package
        return ModuleSource("git", url, subfolder)
    if getter in ("", "file") and package.startswith(("/", "file:///")):
        return ModuleSource("folder", package.removeprefix("file://"), subfolder)
    return ModuleSource("archive", _archive_address(getter, package), subfolder)


def _archive_address(getter: str, package: str) -> str:
    """Return the address of a download in full, with the cloud's getter that its host implies."""
    if s3 := _S3.fullmatch(package):
        path = "/".join(filter(None, (s3["bucket"], s3["path"])))
        return f"{getter or 's3'}::https://{s3['endpoint']}/{path}"
    if gcs := _GCS.fullmatch(package):
        return f"{getter or 'gcs'}::https://www.googleapis.com/storage/{gcs['path']}"
    if getter:
        return f"{getter}::{package}"
    if "://" in package:
        return package
    raise InputError(
        "This is not a module's source. Write a path that starts with ./ or ../, a registry's "
        "NAMESPACE/NAME/SYSTEM, git::URL, or the URL of an archive."
    )


def _split(written: str) -> tuple[str, str]:
    """Split a source into its package and the subfolder that follows a double slash."""
    address, mark, query = written.partition("?")
    start = address.find("://") + 3 if "://" in address else 0
    package, _, subfolder = address[start:].partition("//")
    return address[:start] + package + mark + query, _clean(subfolder)


def _clean(subfolder: str) -> str:
    if not subfolder:
        return ""
    if posixpath.normpath(subfolder.lstrip("/")).split("/")[0] == "..":
        raise InputError("A source's subfolder cannot lead out of its package.")
    return posixpath.normpath(subfolder)


def _with_sorted_query(url: str) -> str:
    address, _, query = url.partition("?")
    if not query:
        return address
    options = sorted(parse_qsl(query, keep_blank_values=True), key=lambda option: option[0])
    return f"{address}?{urlencode(options)}"
