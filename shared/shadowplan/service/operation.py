"""What an operation is, who asks for it, and what answers it."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, Protocol, TypeVar

import msgspec

from shadowplan.values.globs import matches

if TYPE_CHECKING:
    from shadowplan.service.backend import Backend

Answer = TypeVar("Answer")

Right = Literal["read", "secrets", "preview", "plan", "apply", "files", "record", "approve"]
# No token can have "key", so an operation that needs it is only for those who hold the key.
Need = Right | Literal["key"]

# A line of text for people: the name of a style, such as "error" or "plain", and the text.
Line = tuple[str, str]


def right_to_start(kind: str) -> Right:
    """Return the right that it takes to start a run of this kind, or to cancel one."""
    return "plan" if kind in ("plan", "refresh") else "apply"


class Caller(msgspec.Struct, frozen=True, kw_only=True):
    """Who asks: the holder of a token, or someone who holds the key and may do everything."""

    name: str
    has_key: bool = False
    stacks: tuple[str, ...] = ()  # Patterns.
    rights: frozenset[Right] = frozenset()

    @classmethod
    def key_holder(cls) -> "Caller":
        """Return the user who runs this process, with all rights."""
        try:
            name = getpass.getuser()
        except (KeyError, OSError):  # A container often runs under an id that has no name.
            name = f"uid {os.getuid()}"
        return cls(name=name, has_key=True)

    @property
    def sees_all(self) -> bool:
        return self.has_key or "*" in self.stacks

    def can(self, need: Need) -> bool:
        """Whether the caller has this right on the stacks that it sees."""
        return self.has_key or need in self.rights

    def sees(self, stack: str) -> bool:
        """Whether the stack is in the caller's scope. No other stack exists for this caller."""
        return self.has_key or matches(stack, self.stacks)


class Operation(msgspec.Struct, Generic[Answer], forbid_unknown_fields=True):
    """A request to the service. A subclass's fields are its arguments.

    `right` is what the caller needs. `route` is the method and the path under `/api/v1/`, such as
    "GET stacks/{stack}/outputs". With the defaults, an operation needs the key and has no route.

    The fields `stack`, `run_id` and `plan_id` are checked against the caller's scope before
    `perform` is called. An operation that reaches stacks in any other way, such as by a pattern,
    must itself leave out those that `caller.sees` denies.
    """

    right: ClassVar[Need] = "key"
    route: ClassVar[str] = ""
    http_status: ClassVar[int] = 200  # Of an answer that is no error.

    def needs(self) -> list[Need]:
        """Return all the rights that this request needs. Override it if the fields decide that."""
        return [self.right]

    def longest_wait(self) -> float:
        """Return the seconds, beyond the usual, that a client should wait for the answer."""
        return 0

    def perform(self, backend: "Backend", caller: Caller) -> Answer:
        """Carry out the request, for a caller whose rights have been checked."""
        raise NotImplementedError


class Service(Protocol):
    """What answers operations: this process itself, or a server over HTTP."""

    def call(self, operation: Operation[Answer]) -> Answer:
        """Return the operation's answer, or raise one of the errors in `shadowplan.errors`."""

    def embedded_stack_name(self, given: str | None, path: Path, suffix: str) -> str | None:
        """Name the stack whose files are at `path`. Only the embedded default can do that.

        `suffix` follows a name that is taken from the folder, and stands for a workspace.
        """

    def runs_outlive_caller(self) -> bool:
        """Whether the workers stay when this process ends."""

    def close(self, *, wait: bool = True) -> None:
        """Let go of the connections. With `wait`, an embedded fleet first finishes its runs."""
