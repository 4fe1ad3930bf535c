"""Which credentials each stack gets, as the `[[credentials]]` of a worker or a shadow say.

| The stack                                  | Its variables  | Its home folder |
|--------------------------------------------|----------------|-----------------|
| No entry names it, and it is not confined  | The worker's   | The worker's    |
| An entry serves it, and it is not confined | The entry's    | The worker's    |
| An entry serves it, and it is confined     | The entry's    | An empty one    |
| Any other                                  | No credentials | An empty one    |

A stack with an entry never also gets the worker's variables, since a provider would prefer the
worker's access key to the entry's profile, and work in the wrong account.
"""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from shadowplan.cores import every_core
from shadowplan.errors import InfrastructureError, InputError
from shadowplan.providers.credentials_entry import (
    PLACEHOLDER,
    CredentialsEntry,
    Purpose,
    are_variables,
)
from shadowplan.providers.environment import child_environment, secrets_in
from shadowplan.providers.grants import WORKERS_OWN, Grant
from shadowplan.recent import Recent
from shadowplan.values.globs import matches

REUSE_SECONDS = 60.0
_COMMAND_SECONDS = 60.0
_REMEMBERED_STACKS = 4096
_SHORTEST_MINTED_SECRET = 4
_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]*")
_ALWAYS_INHERITED = ("PATH", "LANG", "LC_*", "TZ")
_INHERITED_WITH_HOME = ("HOME", "TMPDIR", "USER", "LOGNAME")


@dataclass(eq=False, repr=False)
class _Answer:
    """What a credentials command last printed."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    variables: Mapping[str, str] = field(default_factory=dict)
    expires: float = float("-inf")


class Credentials:
    """The `[[credentials]]` of a worker, which say what each stack is granted.

    `private` are the worker's own files and folders, which no confined program may read.
    """

    def __init__(self, entries: Sequence[CredentialsEntry], private: Sequence[Path] = ()) -> None:
        self._entries = entries
        self._private = [path.resolve() for path in private]
        self._grants: Recent[tuple[Grant, tuple[str, ...]]] = Recent(_REMEMBERED_STACKS)
        self._answers: Recent[_Answer] = Recent(_REMEMBERED_STACKS)

    def has_entry_for(self, stack: str) -> bool:
        return any(matches(stack, entry.stacks) for entry in self._entries)

    def grant(
        self, stack: str, purpose: Purpose, *, confined: bool, only_marked: bool = False
    ) -> Grant:
        """Return what the stack's programs get now. Ask again for each job, as answers expire.

        With `only_marked`, an entry serves only if its `for` names this purpose. Raises
        CannotConfineError if the stack must be confined and this machine cannot do that.
        """
        grant, command = self._remembered(stack, purpose, confined, only_marked)
        if not command:
            return grant
        minted = self._minted(command)
        secrets = {value for value in minted.values() if len(value) >= _SHORTEST_MINTED_SECRET}
        variables = tuple(sorted({**grant.environment, **minted}.items()))
        return replace(grant, variables=variables, own_secrets=grant.own_secrets | secrets)

    def check(self, stack: str, purpose: Purpose, *, confined: bool, only_marked: bool) -> None:
        """Raise what `grant` would raise, except that no command is run."""
        self._remembered(stack, purpose, confined, only_marked)

    def _remembered(
        self, stack: str, purpose: Purpose, confined: bool, only_marked: bool
    ) -> tuple[Grant, tuple[str, ...]]:
        if not (self._entries or confined or only_marked):
            return WORKERS_OWN, ()
        return self._grants.get(
            (stack, purpose, confined, only_marked),
            lambda: self._from_settings(stack, purpose, confined, only_marked),
        )

    def _from_settings(
        self, stack: str, purpose: Purpose, confined: bool, only_marked: bool
    ) -> tuple[Grant, tuple[str, ...]]:
        """Return the grant less what its command adds, and that command."""
        matching = [entry for entry in self._entries if matches(stack, entry.stacks)]
        if not (matching or confined or only_marked):
            return WORKERS_OWN, ()
        _check_name(stack, matching)
        purposes = (purpose,) if only_marked else (purpose, None)
        serving = [entry for entry in matching if entry.purpose in purposes]
        entry = _filled(serving[0], stack) if serving else CredentialsEntry(stacks=())
        has_own_home = confined or not serving
        variables = _inherited(_ALWAYS_INHERITED) | _inherited(entry.inherit)
        if not has_own_home:
            variables |= _inherited(_INHERITED_WITH_HOME)
        grant = Grant(
            account=json.dumps([entry.environment, entry.inherit, entry.command]),
            has_own_home=has_own_home,
        )
        if confined:
            from shadowplan.providers.confinement import check_can_confine, usable_search_path

            files = tuple(Path(os.path.abspath(os.path.expanduser(path))) for path in entry.files)
            check_can_confine(self._private, files)
            variables["PATH"] = usable_search_path(variables.get("PATH", os.defpath), files)
            grant = replace(grant, confined=True, files=files, owner=stack)
        variables |= entry.environment
        secrets = frozenset(secrets_in(variables))
        grant = replace(grant, variables=tuple(sorted(variables.items())), own_secrets=secrets)
        return grant, entry.command

    def _minted(self, command: tuple[str, ...]) -> Mapping[str, str]:
        answer = self._answers.get(command, _Answer)
        with answer.lock:
            # By the wall clock, which goes on while a machine sleeps.
            if not answer.expires - REUSE_SECONDS <= time.time() < answer.expires:
                answer.variables = _run_command(command)
                answer.expires = time.time() + REUSE_SECONDS
            return answer.variables


def _check_name(stack: str, entries: Sequence[CredentialsEntry]) -> None:
    if not _SAFE_NAME.fullmatch(stack) and any(entry.uses_stack_name for entry in entries):
        raise InputError(
            f"The name {stack!r} cannot be filled into the {PLACEHOLDER} of its [[credentials]]. "
            "Use a name of letters, digits and _.@- that starts with a letter or a digit."
        )


def _filled(entry: CredentialsEntry, stack: str) -> CredentialsEntry:
    def fill(text: str) -> str:
        return text.replace(PLACEHOLDER, stack)

    inherit = (entry.inherit,) if isinstance(entry.inherit, str) else entry.inherit
    return CredentialsEntry(
        stacks=entry.stacks,
        environment={name: fill(value) for name, value in entry.environment.items()},
        inherit=tuple(map(fill, inherit)),
        files=tuple(map(fill, entry.files)),
        command=tuple(map(fill, entry.command)),
    )


def _inherited(patterns: str | Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in child_environment().items() if matches(name, patterns)}


def _run_command(command: Sequence[str]) -> dict[str, str]:
    """Run a credentials command. No message quotes what it printed, which may hold a secret."""

    def failed(how: str) -> InfrastructureError:
        return InfrastructureError(
            f"The command {command[0]} of [[credentials]] {how}. Run it on the worker to see why."
        )

    try:
        with every_core():
            child = subprocess.Popen(
                command,
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    except OSError as error:
        raise failed(f"cannot be run: {error.strerror}") from None
    with child:
        try:
            printed, _ = child.communicate(timeout=_COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            raise failed(f"did not end within {_COMMAND_SECONDS:.0f} seconds") from None
    if child.returncode:
        raise failed(f"exited with status {child.returncode}")
    try:
        variables = msgspec.json.decode(printed, type=dict[str, str])
    except msgspec.MsgspecError:
        raise failed("did not print a JSON object of strings") from None
    if not are_variables(variables):
        raise failed("printed something that no environment variable can hold")
    return variables
