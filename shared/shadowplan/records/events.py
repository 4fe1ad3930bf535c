"""The events of an instance's journal, and the state that they fold into.

An event states its own effect, so the fold never depends on the engine's version. A field may be
added, with a default, but never renamed or retyped.
"""

from typing import Any, Literal

from msgspec.structs import replace

from shadowplan.addresses import ProviderRef
from shadowplan.lifecycle.jobs import (
    AnyJob,
    Diagnostic,
    Lifecycle,
    Marked,
    Result,
    Stored,
    StoredObject,
    Subject,
)
from shadowplan.values.types import Path

CURRENT = ""  # The slot of the current object. Any other slot is a deposed key.
RUNS = "(runs)"  # Stands for an address: its stream holds the records of the stack's runs.


class Call(Stored, frozen=True, kw_only=True):
    """One call. With no `response` it failed, and `output` is the tail of the provider's."""

    method: str
    request: dict[str, Any]
    response: dict[str, Any] | None = None
    failure: str = ""
    output: str = ""
    sent: bool = True
    micros: int = 0


class ProviderSetup(Stored, frozen=True, kw_only=True):
    """How a provider process was configured. Stored once, and cited by digest.

    In `config` and `calls`, keyed digests stand at the `redacted` paths in place of credentials.
    """

    source: str
    version: str
    build: str
    schema: str
    config: bytes
    redacted: tuple[Path, ...] = ()
    calls: tuple[Call, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()


class Returned(Stored, frozen=True, kw_only=True):
    """A diff that came back although the config had not changed, and how many times in a row."""

    digest: str
    times: int


class Applied(Stored, frozen=True, kw_only=True):
    """What an instance was last applied or imported with. Write-only values are digests."""

    subject: Subject
    schema: str
    provider_setup: str
    config: Marked | None = None
    lifecycle: Lifecycle = Lifecycle()
    returned: Returned | None = None

    def without_config(self) -> "Applied":
        """Return what still holds once the object has been changed by a config that we never saw.

        A preview takes an instance with its last config for unchanged, so that config must go.
        """
        return replace(self, config=None, returned=None)


class Intent(Stored, frozen=True, kw_only=True):
    """A call with a side effect is about to be sent, or was sent and not answered."""

    run: str
    job: str
    step: Literal["create", "update", "delete", "provision"]
    dependencies: tuple[str, ...] = ()
    unknown: bool = False


class Effect(Stored, frozen=True, kw_only=True):
    """What an event does to its instance's state. A field that is not set changes nothing."""

    objects: dict[str, StoredObject | None] = {}  # By slot; None removes the object.
    intents: dict[str, Intent | None] = {}  # By fencing token; None closes the intent.
    provider: ProviderRef | None = None
    applied: Applied | None = None
    recorded: bool | None = None
    quiet: bool = False  # Its objects differ in nothing that makes a plan stale.
    by: str = ""  # "RUN JOB", for a job that must never run again.


class InstanceState(Stored, frozen=True, kw_only=True):
    objects: dict[str, StoredObject] = {}
    intents: dict[str, Intent] = {}
    provider: ProviderRef | None = None
    applied: Applied | None = None
    recorded: bool = False  # It belongs to terraform or tofu, and is never applied here.
    version: int = 0  # The number of the last event that changed an object.
    changed_by: str = ""

    @property
    def current(self) -> StoredObject | None:
        return self.objects.get(CURRENT)

    @property
    def deposed(self) -> dict[str, StoredObject]:
        return {slot: stored for slot, stored in self.objects.items() if slot != CURRENT}

    @property
    def open_creates(self) -> dict[str, Intent]:
        return {token: intent for token, intent in self.intents.items() if intent.step == "create"}

    @property
    def outcome_unknown(self) -> bool:
        return any(intent.unknown for intent in self.intents.values())

    @property
    def is_empty(self) -> bool:
        return not self.objects and not self.intents


class BaseEvent(Stored, frozen=True, kw_only=True, tag_field="event"):
    run: str = ""
    effect: Effect | None = None


class IntentEvent(BaseEvent, frozen=True, kw_only=True, tag="intent"):
    """Written before a call with a side effect. `call` has the request alone."""

    call: Call


class JobEvent(BaseEvent, frozen=True, kw_only=True, tag="job"):
    """A job's end, which seals it, with all that its replay needs.

    With no `result`, `failure` says why: a call got no answer, or the worker died, in which case
    `job` is lost too. `recorded` jobs were run by terraform or tofu through the recording proxy.
    """

    job: AnyJob | None = None
    schema: str = ""
    provider_setup: str = ""
    calls: tuple[Call, ...] = ()
    result: Result | None = None
    failure: str = ""
    secrets: tuple[str, ...] = ()  # The sensitive texts that its config was put together from.
    retries: int = 0  # Reads that failed in passing. `calls` has the last try of each.
    late: bool = False
    recorded: bool = False


class EditEvent(BaseEvent, frozen=True, kw_only=True, tag="edit"):
    """A change to state that no provider made, such as "taint" or "state push"."""

    reason: str


class SnapshotEvent(BaseEvent, frozen=True, kw_only=True, tag="snapshot"):
    """Stands for every event before it, so that those can be dropped.

    Retention drops only the old ones, up to the number `through`. If later ones are kept, `earlier`
    is the state that they started from. Formats 1 and 2 have neither field.
    """

    state: InstanceState
    through: int = 0
    earlier: InstanceState | None = None


class RunEvent(BaseEvent, frozen=True, kw_only=True, tag="run"):
    """The end of a run's phase. `record` is the msgpack of a `planning.records.PhaseRecord`.

    Retention empties `record` when it drops a plan that was never applied.
    """

    record: bytes
    secrets: tuple[str, ...] = ()  # Those of its variables and providers, to mask its records by.


AnyEvent = IntentEvent | JobEvent | EditEvent | SnapshotEvent | RunEvent
