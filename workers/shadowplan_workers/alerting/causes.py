"""What may go to Sentry. These fields are the allow-list: an event is built from nothing else.

They hold ids, kinds and paths with map keys and indexes made wildcards. They never hold a value,
or text that a provider or an exception wrote.
"""

from typing import NamedTuple

from shadowplan.lifecycle.jobs import Stored
from shadowplan.replay.findings.verdicts import Level


class StackFrame(Stored, frozen=True):
    module: str
    function: str
    line: int


class Raised(Stored, frozen=True):
    """An exception, without its message."""

    type: str
    module: str
    frames: tuple[StackFrame, ...]


class Issue(Stored, frozen=True, kw_only=True):
    """One Sentry issue.

    The fields down to `detail` tell it from other issues. The other fields are sent as the latest
    occurrence had them.
    """

    kind: str
    provider: str = ""
    control: str = ""
    candidate: str = ""
    type: str = ""
    path: str = ""
    detail: str = ""  # Such as the method of a call, or the action that failed.

    title: str
    level: Level = "error"
    group: str = ""
    command: str = ""
    link: str = ""  # From links.py.
    raised: tuple[Raised, ...] = ()

    @property
    def fingerprint(self) -> tuple[str, ...]:
        where = (self.provider, self.control, self.candidate, self.type, self.path)
        return (self.kind, *where, self.detail)


class Occurrence(NamedTuple):
    """One time that a cause was met. `example` is an instance id.

    Each `scope`, such as a group or a one-off replay, keeps its own count of a cause, and counts
    each `id` once.
    """

    id: str
    cause: Issue
    example: str = ""
    scope: str = ""


class Notice(Stored, frozen=True, kw_only=True):
    """A cause with the settings of the process that met it, which need not be the sender."""

    cause: Issue
    environment: str = ""
    release: str = ""
    console_url: str = ""


class Tally(NamedTuple):
    """How often a cause has been met in one scope, and how many of those times are `new`
    to Sentry.
    """

    id: str
    notice: Notice
    total: int
    new: int
    examples: list[str]
    first_milliseconds: int
