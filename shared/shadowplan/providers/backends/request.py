"""One read of a state, and what the backends' readers have in common."""

import os
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from shadowplan.errors import InfrastructureError, InputError

LIMIT_BYTES = 256 << 20
TIMEOUT_SECONDS = 60


class StateRequest(msgspec.Struct, frozen=True):
    backend: str
    config: dict[str, Any]
    workspace: str
    folder: str = ""  # Relative paths in the config start here.
    # The machine's own identity in its cloud belongs to no stack that is confined.
    machine_identity: bool = True

    def path(self, written: str) -> str:
        return os.path.join(self.folder, os.path.expanduser(written))

    def read_text(self, written: str) -> str:
        try:
            with open(self.path(written), encoding="utf-8") as file:
                return file.read().strip()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "it is not text")
            raise InputError(f"a file that its config names cannot be read: {reason}") from None

    def __repr__(self) -> str:
        return f"StateRequest({self.backend})"


class StateAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a read found. Nothing of the state's resources leaves the reader."""

    outputs: bytes = b"{}"  # JSON, as in a state file.
    lineage: str = ""
    serial: int | None = None
    error: str = ""  # It completes "PLACE cannot be read: ".
    fault: Literal["input", "infrastructure"] = "input"


def joined(chunks: Iterable[bytes]) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > LIMIT_BYTES:
            raise InputError(f"it is larger than {LIMIT_BYTES >> 20} MiB, the limit")
    return bytes(data)


def refusal(status: int, code: str = "") -> InputError | InfrastructureError:
    """Return the error for a server's answer. Its body is left out, since it may quote a secret."""
    answer = f"the server answered {status} {code}".strip()
    if status == 429 or status >= 500:
        return InfrastructureError(f"{answer}. Try again later")
    if status in (401, 403):
        return InputError(f"{answer}. Check this stack's credentials, and that they may read it")
    return InputError(f"{answer}. Check the config")


def missing_extra(extra: str) -> InputError:
    return InputError(
        f"its libraries are missing. Run `pip install 'shadowplan[{extra}]'` on each worker"
    )
