"""A worker's provisioners, which answer the engine's two provisioner calls."""

import codecs
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from io import BufferedReader
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec

from shadowplan.errors import InputError, ProviderError, ShadowplanError, suggestion
from shadowplan.lifecycle.extensions.entries import load_entry
from shadowplan.lifecycle.provider import PROVISION, Message
from shadowplan.lifecycle.sensitivity import hide
from shadowplan.lifecycle.steps.customizing import refusal
from shadowplan.lifecycle.steps.provisioning import REMOTE_PROVISIONERS
from shadowplan.providers.grants import WORKERS_OWN, Grant
from shadowplan.providers.surroundings import private_folder
from shadowplan.providers.watchdog import Watchdog
from shadowplan.sdk.provisioner import Provisioner
from shadowplan.values.codec import Codec
from shadowplan.values.scalars import BOOLS
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import WireUnknown, number_text, plain

MAX_OUTPUT = 64 * 1024  # Characters. The end is kept, since that is where errors are.
WITHHELD = "(output withheld, because the provisioner's config holds a sensitive value)\n"
_QUOTED_OUTPUT = 2000
_CONFIG = Codec(DYNAMIC)


class LocalExec(Provisioner):
    _SHAPES = MappingProxyType(
        {
            "command": "a string",
            "working_dir": "a string",
            "interpreter": "a list of strings",
            "environment": "a map of strings",
            "quiet": "true or false",
        }
    )

    def validate(self, config: dict[str, Any]) -> None:
        for name, value in config.items():
            if name not in self._SHAPES:
                raise InputError(f'It has no setting "{name}".{suggestion(name, self._SHAPES)}')
            if not (value is None or isinstance(value, WireUnknown) or _fits(name, value)):
                raise InputError(f'"{name}" must be {self._SHAPES[name]}.')
        if config.get("command") in (None, ""):
            raise InputError('It needs a "command".')

    def provision(self, config: dict[str, Any], output: Callable[[str], None]) -> None:
        self.run(config, output, None, WORKERS_OWN)

    def run(
        self,
        config: dict[str, Any],
        output: Callable[[str], None],
        folder: Path | None,
        grant: Grant,
    ) -> None:
        """Run the command in a stack's folder, with what that stack is granted."""
        command = _text(config["command"])
        interpreter = [_text(word) for word in config.get("interpreter") or ("/bin/sh", "-c")]
        environment = grant.environment
        for name, value in (config.get("environment") or {}).items():
            if value is not None:
                environment[name] = _text(value)
        scratch = private_folder() if grant.has_own_home else ""
        # Without it, the command could still be running when another worker runs it again.
        watchdog = Watchdog(scratch)
        try:
            child = grant.spawn(
                [*interpreter, command],
                environment,
                folder,
                scratch,
                working_dir=_text(config.get("working_dir") or "."),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # This lets it finish when the user presses Ctrl-C.
            )
        except (OSError, ValueError) as error:
            watchdog.end()
            reason = getattr(error, "strerror", "it holds an illegal character")
            raise ProviderError(
                f"The command could not start: {reason}. Check interpreter and working_dir."
            ) from None
        watchdog.guard(child.pid)
        reader = threading.Thread(target=_relay, args=(child.stdout, output), daemon=True)
        reader.start()
        status = child.wait()
        watchdog.end(spare=not grant.confined)
        reader.join(2)  # Something that it left running may hold the pipe open for ever.
        if status:
            failure = ProviderError(f"The command {_ending(status)}.")
            if not _flag(config.get("quiet")):
                failure.add_note(f"Command: {command}")
            raise failure


class Provisioners:
    """A worker's provisioners: `local-exec`, and those that `extra` names.

    `extra` maps names to `module:attribute` entries, each of which is a Provisioner or its class.
    """

    def __init__(self, allowed: bool, extra: Mapping[str, str] = MappingProxyType({})) -> None:
        self._allowed = allowed
        self._entries = extra
        self._known = {"local-exec": LocalExec(), **{name: _load(extra[name]) for name in extra}}

    def answer(
        self, method: str, request: Message, folder: Path | None = None, grant: Grant = WORKERS_OWN
    ) -> Message:
        """Validate or run a provisioner. Its failure is a diagnostic in the answer."""
        name, sensitive = request["name"], request.get("sensitive", False)
        output = _Tail(grant.secrets)
        response: dict[str, Any] = {}
        try:
            provisioner = self._find(name)
            config = plain(_CONFIG.decode(request.get("provisioner_config"))) or {}
            provisioner.validate(config)
            if method != PROVISION:
                return response
            if isinstance(provisioner, LocalExec):
                provisioner.run(config, output.write, folder, grant)
            elif grant.variables is None:
                provisioner.provision(config, output.write)
            else:
                return _answer_in_child(self._entries[name], request, folder, grant)
        except (Exception, SystemExit) as error:
            summary = f"Provisioner {name} {'failed' if method == PROVISION else 'cannot run'}"
            detail = _discreet(error) if sensitive else _full(error, output.shown)
            detail = hide(detail, grant.secrets)
            response["diagnostics"] = [{"severity": "error", "summary": summary, "detail": detail}]
        if output.text:
            response["output"] = WITHHELD if sensitive else output.shown
        return response

    def _find(self, name: str) -> Provisioner:
        if name in REMOTE_PROVISIONERS and name not in self._known:
            raise InputError(
                f'The provisioner "{name}" is not supported, since workers connect to no machine. '
                "Use local-exec, or user data."
            )
        if not self._allowed:
            raise InputError(
                "Provisioners run any command, so this worker refuses them. "
                "Set allow_provisioners = true in its settings."
            )
        if name not in self._known:
            raise InputError(
                f"This worker has only {', '.join(self._known)}. Add others to the setting "
                f"`provisioners`.{suggestion(name, self._known)}"
            )
        return self._known[name]


class _Tail:
    """The end of what a provisioner has printed."""

    def __init__(self, secrets: Collection[str]) -> None:
        self.text = ""
        self._secrets = secrets

    @property
    def shown(self) -> str:
        return hide(self.text, self._secrets)

    def write(self, more: str) -> None:
        self.text += more.encode(errors="replace").decode()
        if len(self.text) > MAX_OUTPUT:
            self.text = "(earlier output dropped)\n" + self.text[-MAX_OUTPUT:]


def _answer_in_child(entry: str, request: Message, folder: Path | None, grant: Grant) -> Message:
    """Run a Python provisioner in a process of its own, where it has only the stack's grant."""
    command = [sys.executable, "-m", __name__, entry]
    given = msgspec.msgpack.encode([request, sorted(grant.secrets)])
    done = grant.run(command, folder, given, module=entry.partition(":")[0].strip())
    if done.returncode:
        raise ProviderError(f"Its process {_ending(done.returncode)}.")
    answer: Message = msgspec.msgpack.decode(done.stdout)
    return answer


def _answer_parent(entry: str) -> None:
    """Be the process that `_answer_in_child` starts."""
    request, secrets = msgspec.msgpack.decode(sys.stdin.buffer.read())
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # What the provisioner prints must not get into the answer.
        provisioners = Provisioners(True, {request["name"]: entry})
        grant = Grant(own_secrets=frozenset(secrets))
        answers.write(msgspec.msgpack.encode(provisioners.answer(PROVISION, request, grant=grant)))


def _ending(status: int) -> str:
    return f"exited with status {status}" if status > 0 else f"died of signal {-status}"


def _load(entry: str) -> Provisioner:
    found = load_entry(entry, "provisioner")
    try:
        provisioner = found() if isinstance(found, type) else found
    except Exception as error:
        raise InputError(f'The provisioner "{entry}" cannot be made: {refusal(error)}') from None
    if not isinstance(provisioner, Provisioner):
        raise InputError(f'The provisioner "{entry}" must be a shadowplan.sdk.Provisioner.')
    return provisioner


def _discreet(error: BaseException) -> str:
    """Describe an error without any value. Only our own messages are sure to hold none."""
    if isinstance(error, ShadowplanError):
        return str(error)
    return f"{type(error).__name__}. The rest is withheld: the config holds a sensitive value."


def _full(error: BaseException, output: str) -> str:
    quoted = [f"Output: {output[-_QUOTED_OUTPUT:].strip()}"] if output.strip() else []
    return "\n".join([refusal(error), *getattr(error, "__notes__", ()), *quoted])


def _fits(name: str, value: Any) -> bool:
    if name == "interpreter":
        return isinstance(value, list) and all(map(_is_scalar, value))
    if name == "environment":
        return isinstance(value, dict) and all(
            member is None or _is_scalar(member) for member in value.values()
        )
    return _flag(value) is not None if name == "quiet" else _is_scalar(value)


def _flag(value: object) -> bool | None:
    """Read a bool, which may arrive as text since a provisioner has no schema."""
    return BOOLS.get(str(value).lower())


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | Decimal | WireUnknown)


def _relay(pipe: BufferedReader, output: Callable[[str], None]) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with pipe:
        while chunk := pipe.read1():
            output(decoder.decode(chunk))


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return value if isinstance(value, str) else number_text(value)


if __name__ == "__main__":
    _answer_parent(sys.argv[1])
