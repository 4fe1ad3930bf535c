"""All that the planner asks of whoever drives it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from shadowplan.addresses import Address, ProviderRef
from shadowplan.config.checks import Schemas
from shadowplan.lifecycle.jobs import Marked
from shadowplan.lifecycle.provider import ProviderProtocol
from shadowplan.planning.model import Planned, Stage
from shadowplan.records.events import InstanceState
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed


class Results(Protocol):
    """The outcomes of a run's jobs. The planner asks only about jobs that have ended."""

    def states(self) -> Mapping[str, InstanceState]:
        """Return the state of each instance that holds anything, by address, as it now stands."""

    def current(self, addresses: Sequence[str]) -> list[InstanceState]: ...

    def planned(self, jobs: Sequence[str]) -> list[Planned | None]: ...

    def all_planned(self) -> Mapping[str, Planned]:
        """Return all that the run has planned, by job."""


class Setup(NamedTuple):
    """A provider, with the settings that it is to be configured with."""

    ref: ProviderRef
    config: Typed


class BuildIdentity(Protocol):
    @property
    def source(self) -> str: ...

    @property
    def version(self) -> str: ...

    @property
    def digest(self) -> str: ...


class World(Protocol):
    """Everything that does not follow from the files and the state.

    All the workers of a run get the same answers.
    """

    @property
    def has_hooks(self) -> bool: ...

    def customizes(self, type_: str) -> bool: ...

    def build(self, source: str) -> BuildIdentity: ...

    def schemas(self, source: str) -> Schemas: ...

    def digest(self, data: bytes) -> str: ...

    def answer(self, question: str, make: Callable[[], str], given: str = "") -> str | None:
        """Return the run's first answer to this question, or None if it cannot be known.

        `given` stands for the arguments of the function that asks. It may hold a secret.
        """

    def written(self, question: str, place: str) -> Mapping[str, bytes]:
        """Return the files that jobs have written at or under this place, as an answer."""

    def note_secrets(self, texts: Iterable[str]) -> None:
        """Note the secrets of an object that something refers to, and may pass on unmarked."""

    def functions(self, source: str, *, recorded: bool) -> ProviderProtocol:
        """Return an unconfigured provider. If `recorded`, its results are answers of the run."""

    def configured_functions(
        self, setup: Setup, stage: Stage, *, recorded: bool
    ) -> ProviderProtocol:
        """Return a configured provider, for the functions that it has only then."""

    def open(self, address: Address, setup: Setup, schema: Schema, config: Marked) -> Typed:
        """Return an ephemeral resource's value. The resource stays open until the phase ends."""
