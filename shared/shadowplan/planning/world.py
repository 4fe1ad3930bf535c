"""All that the planner asks of whoever drives it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from shadowplan.addresses import Address, ProviderRef
from shadowplan.config.checks import Schemas
from shadowplan.lifecycle.jobs import Marked
from shadowplan.lifecycle.provider import Provider
from shadowplan.planning.model import Planned
from shadowplan.records.events import InstanceState
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed


class Results(Protocol):
    """What a run's jobs have done. It is asked only about jobs that have ended."""

    def states(self) -> Mapping[str, InstanceState]:
        """By address, as they stand. An instance that holds nothing is left out."""

    def current(self, addresses: Sequence[str]) -> list[InstanceState]: ...

    def planned(self, jobs: Sequence[str]) -> list[Planned | None]: ...

    def all_planned(self) -> Mapping[str, Planned]:
        """By job."""


class Setup(NamedTuple):
    """A provider, and what it is to be configured with."""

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
    """What is no function of the files and the state. All of a run's workers get the same."""

    @property
    def has_hooks(self) -> bool: ...

    def customizes(self, type_: str) -> bool: ...

    def build(self, source: str) -> BuildIdentity: ...

    def schemas(self, source: str) -> Schemas: ...

    def digest(self, data: bytes) -> str: ...

    def answer(self, question: str, make: Callable[[], str]) -> str | None:
        """The first answer that the run gave to this question. None if it cannot be known."""

    def written(self, question: str, place: str) -> Mapping[str, bytes]:
        """The files at or under this place that jobs have written. It is an answer too."""

    def note_secrets(self, texts: Iterable[str]) -> None:
        """Those of an object that something refers to, which may pass them on unmarked."""

    def functions(self, source: str, *, recorded: bool) -> Provider:
        """Answers calls of a provider's functions."""

    def open(self, address: Address, setup: Setup, schema: Schema, config: Marked) -> Typed:
        """An ephemeral resource's value. It stays open until the phase ends."""
