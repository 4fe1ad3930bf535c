"""Starting a program that can open only the files that it is given, with Linux's Landlock.

- It may read the system's programs and libraries, our Python, and a few named parts of /etc. It is
  never given /proc, where other processes' environments are.
- It cannot make symbolic links or named pipes. The worker stores what it leaves in a stack's
  folder, and must not be led to read something else.
- Where the kernel can, it is also kept from signalling other processes (Linux 6.12) and from
  connecting to other Unix sockets (Landlock's ninth version).

Weak spots: Landlock does not restrict the network, the use of memory and CPU, or looking at and
changing a file's mode and times.
"""

import marshal
import os
import stat
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import landlockpy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope

from shadowplan.errors import InfrastructureError

_OLDEST_LANDLOCK = 3  # Before this version, any file could still be truncated.
_STARTER = Path(__file__).with_name("confined_start.py")

_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
_IN_ETC = (
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("resolv.conf", "hosts", "host.conf", "nsswitch.conf", "gai.conf", "services", "protocols"),
    *("passwd", "group", "localtime", "timezone", "os-release", "mime.types"),
    *("ld.so.cache", "alternatives"),
)
_OTHER_READABLE = (
    *("/nix/store", "/usr/local/aws-cli", "/dev/random", "/dev/urandom"),
    *("/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"),
    "/run/systemd/resolve",
)
_WRITABLE_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE | AccessFS.RESOLVE_UNIX
_WRITE = (
    _READ
    | AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.MAKE_REG
    | AccessFS.MAKE_DIR
    | AccessFS.MAKE_SOCK
    | AccessFS.REMOVE_FILE
    | AccessFS.REMOVE_DIR
    | AccessFS.REFER
)
_FOR_A_FILE = (_READ & ~AccessFS.READ_DIR) | AccessFS.WRITE_FILE | AccessFS.TRUNCATE


class CannotConfineError(InfrastructureError):
    """This machine cannot confine a program, which another may. `reason` has no subject."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"This machine {reason}")
        self.reason = reason


def check_can_confine(private: Iterable[Path], also_readable: Iterable[Path]) -> None:
    """Raise unless the kernel can confine, and none of the private paths would be readable."""
    if _landlock_version() < _OLDEST_LANDLOCK:
        raise CannotConfineError(
            "cannot confine providers, as files or variables that came by token require. That "
            "needs Linux 6.2 or newer, with Landlock enabled and its system calls allowed."
        )
    readable = [*_system_paths(), *(path.resolve() for path in also_readable)]
    for path in private:
        for folder in readable:
            if path.is_relative_to(folder):
                raise CannotConfineError(
                    f"cannot confine providers, because they may read {folder}, which holds its "
                    f"private {path}. Move that, or narrow `files` in [[credentials]]."
                )


def usable_search_path(search_path: str, also_readable: Iterable[Path]) -> str:
    """Leave out of a PATH the folders whose programs would be found, but could not be run."""
    readable = [*_system_paths(), *(path.resolve() for path in also_readable)]
    usable = []
    for entry in [*search_path.split(os.pathsep), f"{sys.base_prefix}/bin"]:
        if os.path.isabs(entry) and any(map(Path(entry).resolve().is_relative_to, readable)):
            usable.append(entry)
    return os.pathsep.join(dict.fromkeys(usable))


def spawn_confined(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: Path,
    readable: Iterable[Path],
    writable: Iterable[Path],
    **options: Any,
) -> "subprocess.Popen[bytes]":
    """Start a command in a folder. The options are Popen's.

    If the command cannot be run, the process says why and exits with status 127.
    """
    scopes = Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    with Ruleset(handled_net=AccessNet.NONE, scoped=scopes) as ruleset:
        _allow(ruleset, [*_system_paths(), *readable], _READ)
        _allow(ruleset, [*map(Path, _WRITABLE_DEVICES), *writable], _WRITE)
        receiving, sending = os.pipe()
        with suppress(BrokenPipeError), open(sending, "wb") as pipe:
            descriptors = ruleset.fileno(), receiving
            try:
                child = subprocess.Popen(
                    [sys.executable, "-I", "-S", str(_STARTER), *map(str, descriptors)],
                    env={"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")},
                    pass_fds=descriptors,
                    **options,
                )
            finally:
                os.close(receiving)
            pipe.write(marshal.dumps((list(command), str(folder), dict(environment))))
    return child


def library_folders() -> list[Path]:
    """List the folders that our Python's libraries are installed in."""
    paths = map(Path, sys.path)
    return [path for path in paths if path.name in ("site-packages", "dist-packages")]


def _allow(ruleset: Ruleset, paths: Iterable[Path], rights: AccessFS) -> None:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            is_folder = stat.S_ISDIR(path.stat().st_mode)
            ruleset.allow_path(path, rights if is_folder else rights & _FOR_A_FILE)


@cache
def _system_paths() -> tuple[Path, ...]:
    paths = [Path("/etc", name) for name in _IN_ETC]
    paths += map(Path, _OTHER_READABLE)
    for prefix in ("/", "/usr", "/usr/local"):
        paths += [Path(prefix, name) for name in _PROGRAM_FOLDERS]
    for prefix in (sys.prefix, sys.base_prefix):
        paths += [Path(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
    paths += library_folders()
    return tuple(dict.fromkeys(path.resolve() for path in paths if os.path.exists(path)))


@cache
def _landlock_version() -> int:
    try:
        return landlockpy.abi_version()
    except OSError:
        return 0
