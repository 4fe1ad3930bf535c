"""What a provider is started with. The recorder's relay uses it too, and must not load gRPC."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

from shadowplan.providers.environment import child_environment

# A provider serves only if TF_PLUGIN_MAGIC_COOKIE holds this.
MAGIC_COOKIE = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"

_SMALL_BINARY_BYTES = 100 << 20
_MAX_SOCKET_FOLDER_BYTES = 76  # A socket's path is limited to about a hundred bytes.


def plugin_environment(environment: Mapping[str, str] | None, name: str) -> dict[str, str]:
    """Return a provider's variables, with its logging off: that is slow, and may write values."""
    inherited = child_environment(environment)
    kept = {key: value for key, value in inherited.items() if not key.startswith("TF_LOG")}
    return kept | logs_off(name)


def logs_off(name: str) -> dict[str, str]:
    """Return the variables that stop a provider from logging, which it does at trace level."""
    own = "PROVIDER_" + name.upper().replace("-", "_")
    logs = ("SDK", "SDK_PROTO", "SDK_FRAMEWORK", "SDK_HELPER_SCHEMA", "SDK_MUX", own)
    return {f"TF_LOG_{log}": "off" for log in logs}


def go_tuning(command: Sequence[str]) -> dict[str, str]:
    """Return the variables that make a small provider collect its garbage less often.

    It would spend much of its time on a tiny heap. A large provider has no memory to spare.
    """
    with suppress(OSError):
        if len(command) == 1 and os.path.getsize(command[0]) < _SMALL_BINARY_BYTES:
            return {"GOGC": "400"}
    return {}


def with_safe_import_path(environment: Mapping[str, str]) -> dict[str, str]:
    """Keep a Python provider from importing modules from the stack's folder that it works in."""
    entries = [*environment.get("PYTHONPATH", "").split(os.pathsep), ""]
    paths = dict.fromkeys(map(os.path.abspath, entries))
    return {**environment, "PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(paths)}


def private_folder() -> str:
    """Make a temporary folder whose path is short enough for a socket."""
    base = tempfile.gettempdir()
    fits = len(os.fsencode(f"{base}/shadowplan-12345678")) <= _MAX_SOCKET_FOLDER_BYTES
    return tempfile.mkdtemp(prefix="shadowplan-", dir=base if fits else "/tmp")


def with_handshake(environment: Mapping[str, str], folder: str) -> dict[str, str]:
    """Add the variables that ask for protocol 5 or 6, on a socket in `folder`."""
    stale = ("PLUGIN_CLIENT_CERT", "PLUGIN_MULTIPLEX_GRPC", "PLUGIN_UNIX_SOCKET_GROUP")
    kept = {name: value for name, value in environment.items() if name not in stale}
    if len(os.fsencode(kept.get("TMPDIR", ""))) > _MAX_SOCKET_FOLDER_BYTES:
        kept["TMPDIR"] = folder  # Where old providers put their socket.
    return kept | {
        "TF_PLUGIN_MAGIC_COOKIE": MAGIC_COOKIE,
        "PLUGIN_PROTOCOL_VERSIONS": "5,6",
        "PLUGIN_UNIX_SOCKET_DIR": folder,
    }
