"""Fetching a module over HTTPS: an archive, or a page that names another source."""

import base64
import hashlib
import netrc
import os
import tarfile
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

from shadowplan.errors import InputError
from shadowplan.providers.install.registry import resolve
from shadowplan.providers.install.site import HttpClient

_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}
_MAX_UNPACKED_BYTES = 1 << 30
_ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")


def is_archive(url: str) -> bool:
    """Tell whether a URL is that of an archive. Any other is a page that names a source."""
    parts = _split(url)
    return "archive" in dict(parse_qsl(parts.query)) or parts.path.endswith(_ENDINGS)


def source_named_at(url: str) -> str:
    """Ask a page for the source that it stands for, in its header or in a meta tag."""
    parts = _split(url)
    query = "&".join(filter(None, (parts.query, "terraform-get=1")))
    site = _site(parts._replace(query=query))
    page = _Page()
    page.feed(site.read(site.url).decode(errors="replace"))
    source = site.headers.get("X-Terraform-Get") or page.source
    if not source:
        raise InputError(
            f"This address at {site.host} is no archive, and names no other source. If it serves "
            "an archive, add a parameter such as ?archive=zip."
        )
    return resolve(site.final_url, source) if source.startswith(("/", "./", "../")) else source


def download(url: str, target: Path) -> None:
    """Download an archive, check any checksum that its URL gives, and unpack it."""
    parts = _split(url)
    query = dict(parse_qsl(parts.query))
    kind, checksum = query.pop("archive", ""), query.pop("checksum", "")
    if kind or checksum:  # Otherwise the query is left as it is spelt, since it may be signed.
        parts = parts._replace(query=urlencode(query))
    site, archive = _site(parts), target.with_name("archive")
    site.save(site.url, archive)
    if checksum:
        _check_sum(archive, checksum)
    unpack(archive, target)


def unpack(archive: Path, target: Path) -> None:
    try:
        if zipfile.is_zipfile(archive):
            _unzip(archive, target)
        else:
            with tarfile.open(archive) as tarred:
                _check_size(sum(member.size for member in tarred))
                tarred.extractall(target, filter="data")
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile):
        raise InputError("This is no folder, and no sound zip or tar archive. Check it.") from None
    target.mkdir(exist_ok=True)


class _Page(HTMLParser):
    source = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "meta" and attributes.get("name") == "terraform-get":
            self.source = self.source or attributes.get("content") or ""


def _split(url: str) -> SplitResult:
    if not url.startswith(("http://", "https://")):
        raise InputError(
            "Only paths, registries, git and archives over HTTPS can be fetched. Run `tofu init` "
            "for this one: what that installs is used."
        )
    try:
        return urlsplit(url)
    except ValueError:
        raise InputError("This is not a well-formed URL. Check its host.") from None


def _site(parts: SplitResult) -> HttpClient:
    """Make a site that is sent the login in the URL, or else the host's in `.netrc`."""
    host = parts.netloc.rpartition("@")[2]

    def authorization() -> str:
        if parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        else:
            login = _netrc_login(host, parts.hostname or "")
        return f"Basic {base64.b64encode(login.encode()).decode()}" if login else ""

    advice = f"Put a valid login for {host} in ~/.netrc"
    return HttpClient(parts._replace(netloc=host).geturl(), authorization, advice)


def _netrc_login(host_and_port: str, host: str) -> str:
    path = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
    if not path.is_file():
        return ""
    try:
        logins = netrc.netrc(path)
    except (OSError, ValueError, netrc.NetrcParseError):
        raise InputError(f"{path} cannot be read as a netrc file. Mend it.") from None
    entry = logins.hosts.get(host_and_port) or logins.authenticators(host)
    return f"{entry[0]}:{entry[2]}" if entry else ""


def _unzip(archive: Path, target: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _check_size(sum(member.file_size for member in zipped.infolist()))
        for member in zipped.infolist():
            path = Path(zipped.extract(member, target))
            is_executable = member.external_attr >> 16 & 0o100
            path.chmod(0o755 if is_executable or path.is_dir() else 0o644)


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
