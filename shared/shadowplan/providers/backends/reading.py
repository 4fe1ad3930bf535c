"""Reading a state with one stack's credentials and no others. A read never writes or locks.

The clouds' libraries look for credentials in the environment and the home folder by themselves. So
a stack that has credentials of its own, or is confined, is served by a child process that has only
what the stack's providers have. That process runs this module.
"""

import importlib
import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from shadowplan.errors import InfrastructureError, InputError
from shadowplan.language.problems import printable
from shadowplan.providers.backends.places import place_of
from shadowplan.providers.backends.request import StateAnswer, StateRequest
from shadowplan.providers.backends.settings import settings_of
from shadowplan.providers.grants import WORKERS_OWN, Grant

_MODULE = "shadowplan.providers.backends.reading"
_CHILD_SECONDS = 600
_NO_MACHINE_IDENTITY = {"NO_GCE_CHECK": "true"}
# Below warnings, these log addresses with their tokens, and whole requests.
_LIBRARIES = ("httpx", "httpcore", "botocore", "urllib3", "google", "msal")


class _State(msgspec.Struct):
    version: int = 0
    lineage: str = ""
    serial: int = 0
    outputs: dict[str, msgspec.Raw] = {}
    encrypted_data: msgspec.Raw = msgspec.Raw()


def read_state(
    backend: str, config: Mapping[str, Any], workspace: str, grant: Grant, folder: Path | None
) -> StateAnswer:
    """Return a state's outputs, lineage and serial, or raise an error that names its place."""
    environment = grant.environment
    settings_of(backend, config, environment)  # A mistake in the config needs no process.
    request = StateRequest(backend, dict(config), workspace, str(folder or ""), not grant.confined)
    answer = _answer(request) if grant == WORKERS_OWN else _ask_child(request, grant, folder)
    if answer.error:
        place = place_of(backend, config, workspace, environment) or "The state"
        error = InputError if answer.fault == "input" else InfrastructureError
        raise error(printable(f"{place} cannot be read: {answer.error}"))
    return answer


def _ask_child(request: StateRequest, grant: Grant, folder: Path | None) -> StateAnswer:
    command, given = [sys.executable, "-P", "-m", _MODULE], msgspec.msgpack.encode(request)
    try:
        done = grant.run(command, folder, given, module=_MODULE, timeout=_CHILD_SECONDS)
        return msgspec.msgpack.decode(done.stdout, type=StateAnswer)
    except subprocess.TimeoutExpired:
        return StateAnswer(error="the read did not end in time", fault="infrastructure")
    except msgspec.DecodeError:
        error = f"its reader ended with status {done.returncode}, and gave no answer"
        return StateAnswer(error=error, fault="infrastructure")


def _answer(request: StateRequest) -> StateAnswer:
    for library in _LIBRARIES:
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("azure").setLevel(logging.ERROR)
    try:
        settings = settings_of(request.backend, request.config, os.environ)
        reader = importlib.import_module(f"shadowplan.providers.backends.{request.backend}")
        return _outputs_in(reader.fetch(settings, request))
    except InputError as error:
        return StateAnswer(error=str(error))
    except InfrastructureError as error:
        return StateAnswer(error=str(error), fault="infrastructure")


def _outputs_in(data: bytes | None) -> StateAnswer:
    if data is None:
        raise InputError("there is no state there. Check the config and the workspace")
    try:
        state = msgspec.json.decode(data, type=_State)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        raise InputError("what is there is no state file. Check the config") from None
    if state.encrypted_data:
        raise InputError("it is encrypted. Move that stack in, or publish its outputs another way")
    if state.version != 4:
        raise InputError(f"it is a state file of version {state.version}, and only 4 can be read")
    return StateAnswer(msgspec.json.encode(state.outputs), state.lineage, state.serial)


def _serve() -> None:
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=StateRequest)
    if not request.machine_identity:
        os.environ.update(_NO_MACHINE_IDENTITY)
    sys.stdout.buffer.write(msgspec.msgpack.encode(_answer(request)))


if __name__ == "__main__":
    _serve()
