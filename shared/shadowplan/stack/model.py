"""A parsed stack. Nothing in it changes once a run has begun to use it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shadowplan.addresses import Address, ProviderRef
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.stack.expressions import Compiled, Use
from shadowplan.stack.loose import Loose
from shadowplan.stack.problems import Where
from shadowplan.values.value import Typed

When = Literal["create", "destroy"]
Repetition = Literal["single", "count", "for_each"]


class Output(NamedTuple):
    value: Typed
    sensitive: bool = False


@dataclass(slots=True, eq=False)
class Provisioner:
    name: str
    body: Compiled
    when: When
    continue_on_failure: bool


@dataclass(slots=True, eq=False, repr=False)
class Resource:
    address: Address
    provider: ProviderRef
    body: Compiled
    repetition: Repetition = "single"
    repeat: Compiled | None = None  # The count or for_each.
    lifecycle: Lifecycle = Lifecycle()  # noqa: RUF009
    provisioners: tuple[Provisioner, ...] = ()
    depends_on: tuple[Use, ...] = ()
    triggered_by: tuple[Use, ...] = ()
    ignored_at: tuple[Where, ...] = ()  # The place of each of `lifecycle.ignore_changes`.
    # The block addresses that it needs directly, or through locals and its provider.
    dependencies: frozenset[str] = frozenset()
    # For a data source, the managed resources whose pending changes defer its read.
    waits_for: frozenset[str] = frozenset()
    static_keys: bool = True
    inherits_order: bool = False  # Its create_before_destroy comes from a dependent.

    def provisions(self, when: When) -> bool:
        return any(one.when == when for one in self.provisioners)

    def __repr__(self) -> str:
        return f"Resource({self.address})"


@dataclass(slots=True, eq=False)
class ProviderBlock:
    ref: ProviderRef
    body: Compiled
    dependencies: frozenset[str] = frozenset()


@dataclass(slots=True, eq=False)
class OutputBlock:
    value: Compiled
    sensitive: bool
    depends_on: tuple[Use, ...]


class Move(NamedTuple):
    source: Address
    target: Address

    @property
    def whole(self) -> bool:
        return self.source.key is None and self.target.key is None


@dataclass(slots=True, eq=False, repr=False)
class Stack:
    resources: dict[str, Resource] = field(default_factory=dict)  # In dependency order.
    requirements: dict[str, str] = field(default_factory=dict)  # Short source to constraint.
    moves: list[Move] = field(default_factory=list)
    providers: dict[ProviderRef, ProviderBlock] = field(default_factory=dict)  # By identity.
    variables: dict[str, Loose] = field(default_factory=dict)
    locals: dict[str, Compiled] = field(default_factory=dict)
    outputs: dict[str, OutputBlock] = field(default_factory=dict)
    output_dependencies: dict[str, frozenset[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def has_provider(self, ref: ProviderRef) -> bool:
        return not ref.alias or ref.identity in self.providers

    def provider_dependencies(self, ref: ProviderRef) -> frozenset[str]:
        block = self.providers.get(ref.identity)
        return block.dependencies if block else frozenset()
