"""A loaded configuration.

It depends on the files alone, so stacks of one template share it, and nothing in it changes once it
is linked.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shadowplan.addresses import ConfigResource, Endpoint, Key, ModulePath, ProviderRef
from shadowplan.config.bundle import Bundle
from shadowplan.language.constraints import Constraint
from shadowplan.language.problems import Problem, Span
from shadowplan.language.scope import Reference
from shadowplan.language.syntax import BlockNode, Body, Expr
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.values.language_value import Val, secrets

When = Literal["create", "destroy"]
Needs = frozenset[ConfigResource]
# ("var", NAME), ("local", NAME), ("module", NAME), or a resource's mode, type and name.
Name = tuple[str, ...]
Node = tuple[ModulePath, Name]  # Of the graph that `linking.graph` describes.


class Repetition(NamedTuple):
    """The argument that says which instances a block has."""

    kind: Literal["count", "for_each", "enabled"]
    expression: Expr

    @property
    def has_keys(self) -> bool:
        return self.kind != "enabled"


class Condition(NamedTuple):
    """A validation, precondition, postcondition or assert block."""

    condition: Expr
    message: Expr
    span: Span


@dataclass(slots=True, eq=False)
class VariableBlock:
    name: str
    span: Span
    constraint: Constraint | None = None
    default: Val | None = None  # Converted. None makes the variable required.
    sensitive: bool = False
    ephemeral: bool = False
    nullable: bool = True
    deprecated: str = ""
    description: str = ""
    validations: tuple[Condition, ...] = ()


@dataclass(slots=True, eq=False)
class OutputBlock:
    name: str
    span: Span
    value: Expr
    sensitive: bool = False
    ephemeral: bool = False
    deprecated: str = ""
    description: str = ""
    preconditions: tuple[Condition, ...] = ()
    depends_on: tuple[Reference, ...] = ()
    dependencies: Needs = frozenset()
    constraint: Constraint | None = None  # Terraform's `type`.


class ProvisionerBlock(NamedTuple):
    name: str
    body: Body
    when: When
    continue_on_failure: bool
    connection: Body | None = None  # Its own, or else its resource's. It is never evaluated.


class Trigger(NamedTuple):
    """One entry of replace_triggered_by. `key` may use count.index or each.key."""

    resource: ConfigResource
    key: Expr | None
    path: tuple[str | int | Expr, ...]
    span: Span


class ProviderName(NamedTuple):
    """A provider configuration as one module names it, such as `aws.by_region[each.key]`."""

    name: str
    alias: str
    span: Span
    key: Expr | None = None

    def __str__(self) -> str:
        return f"{self.name}.{self.alias}" if self.alias else self.name


class ProviderFunction(NamedTuple):
    """The parts of `provider::PROVIDER::NAME` or `provider::PROVIDER::ALIAS::NAME`."""

    provider: str
    alias: str
    name: str


def provider_function(written: str) -> ProviderFunction | None:
    """Split a function's name, if it is that of a provider's function."""
    match written.split("::"):
        case ["provider", provider, name]:
            return ProviderFunction(provider, "", name)
        case ["provider", provider, alias, name]:
            return ProviderFunction(provider, alias, name)
    return None


class ProviderKey(NamedTuple):
    """The expression that picks an instance of a provider that has for_each.

    It stands in the call of `module`, and sees that call's `each`. With no module, it stands in the
    resource's own block.
    """

    expression: Expr
    module: ModulePath | None


@dataclass(slots=True, eq=False, repr=False)
class ResourceBlock:
    """A resource, data or ephemeral block. `body` is what is left for the provider's schema."""

    address: ConfigResource
    span: Span
    body: Body
    provider: ProviderRef  # Resolved through `providers` and inheritance, with no key.
    provider_key: ProviderKey | None = None
    provider_name: ProviderName | None = None  # As written or implied.
    provider_meta: Body | None = None
    repetition: Repetition | None = None
    lifecycle: Lifecycle = field(default_factory=Lifecycle)  # With nothing spread to it.
    ignored_at: tuple[Span, ...] = ()  # The place of each of `lifecycle.ignore_changes`.
    depends_on: tuple[Reference, ...] = ()
    provisioners: tuple[ProvisionerBlock, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    preconditions: tuple[Condition, ...] = ()
    postconditions: tuple[Condition, ...] = ()
    action_trigger: Span | None = None  # Where its lifecycle triggers one of Terraform's actions.
    check: str = ""  # The check block that a data source stands in.
    # The nearest resources of any mode behind all that it uses: its expressions, depends_on, its
    # provider's block, its import blocks, and the count, for_each
    # and depends_on of the calls above it. Equal sets should be one object.
    dependencies: Needs = frozenset()
    # Those of them that it reaches only within one instance of its own module.
    siblings: Needs = frozenset()
    # Those of them that it reaches only through literal keys, as in `a.b[0].id`.
    picks: Mapping[ConfigResource, frozenset[Key]] = field(default_factory=dict)
    # For a data or ephemeral block, the managed resources whose pending changes defer it.
    waits_for: Needs = frozenset()
    # For those too, the calls that its own depends_on, or that of a call above it, names whole.
    waits_for_calls: frozenset[ModulePath] = frozenset()
    # Its instances, and its modules', can be listed with no resource's value.
    static_keys: bool = True

    @property
    def provisions_on_create(self) -> bool:
        return any(provisioner.when == "create" for provisioner in self.provisioners)


@dataclass(slots=True, eq=False)
class ProviderBlock:
    ref: ProviderRef
    span: Span
    body: Body
    for_each: Expr | None = None
    dependencies: Needs = frozenset()
    name: str = ""  # The module's own name for the provider.
    version: str = ""


@dataclass(slots=True, eq=False)
class ModuleCall:
    name: str
    span: Span
    source: str
    arguments: dict[str, Expr]
    repetition: Repetition | None = None
    version: str = ""
    depends_on: tuple[Reference, ...] = ()
    providers: tuple[tuple[ProviderName, ProviderName], ...] = ()  # The child's name, then ours.
    # What `source` and `version` were evaluated from, with the variables that the client had.
    written_source: Expr | None = None
    written_version: Expr | None = None


class CheckBlock(NamedTuple):
    name: str
    asserts: tuple[Condition, ...]


class Move(NamedTuple):
    """A `moved` block. Its ends are relative to each instance of `module`."""

    module: ModulePath
    source: Endpoint
    target: Endpoint
    span: Span


class Removed(NamedTuple):
    """A `removed` block. `source` is absolute, has no keys, and means all instances."""

    source: Endpoint
    destroy: bool
    provisioners: tuple[ProvisionerBlock, ...]
    module: ModulePath
    span: Span


class Import(NamedTuple):
    """An `import` block, whose expressions belong to the root module.

    `keys` has one entry for each module call in the target, and then one for the resource.
    """

    resource: ConfigResource
    keys: tuple[Expr | None, ...]
    id: Expr  # The object's id, or with `by_identity` its identity.
    for_each: Expr | None
    span: Span
    provider: ProviderName | None = None
    by_identity: bool = False


class Use(NamedTuple):
    """A reference to a variable, a local, a module call or a resource.

    `key` is the literal key after the name, if any, and `rest` are the steps after that.
    """

    name: Name
    key: Key
    rest: tuple[str | int, ...]
    span: Span
    in_dynamic: bool = False


class Lock(NamedTuple):
    source: str
    version: str
    constraints: str
    hashes: tuple[str, ...]


@dataclass(slots=True, eq=False, repr=False)
class Module:
    """The module of one call. Calls of one folder share its parsed expressions."""

    path: ModulePath
    folder: str  # path.module
    call: ModuleCall | None = None
    variables: dict[str, VariableBlock] = field(default_factory=dict)
    locals: dict[str, Expr] = field(default_factory=dict)
    outputs: dict[str, OutputBlock] = field(default_factory=dict)
    children: dict[str, "Module"] = field(default_factory=dict)
    resources: dict[Name, ResourceBlock] = field(default_factory=dict)
    checks: dict[str, CheckBlock] = field(default_factory=dict)
    uses: Mapping[Name, list[Use]] = field(default_factory=dict)  # See `linking.uses`.
    callers: Mapping[str, set[Name]] = field(default_factory=dict)  # Likewise.
    required_versions: tuple[Expr, ...] = ()  # Of terraform or tofu. Only a preview heeds them.
    # By place: why a reference names nothing. That is a mistake only once it is evaluated.
    invalid_references: Mapping[Span, str] = field(default_factory=dict)
    actions: Mapping[str, Span] = field(default_factory=dict)  # Terraform's, by address.
    # What `provider::NAME::f` and `provider::NAME::ALIAS::f` stand for, by (name, alias).
    function_providers: dict[tuple[str, str], ProviderRef] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Config:
    root: Module
    modules: dict[ModulePath, Module]  # Parents first.
    resources: dict[ConfigResource, ResourceBlock]  # In dependency order.
    providers: dict[ProviderRef, ProviderBlock]  # The blocks, by `ProviderRef.block`.
    # Short source -> each module's constraint. Every provider that anything uses is here.
    requirements: dict[str, dict[ModulePath, str]]
    bundle: Bundle
    secrets: frozenset[str] = frozenset()  # Written in the files, and hidden where they are quoted.
    moves: tuple[Move, ...] = ()  # In an order in which applying each once resolves every chain.
    removed: tuple[Removed, ...] = ()
    imports: tuple[Import, ...] = ()
    backend: str = ""  # The type of the root's backend block, or "cloud".
    backend_block: BlockNode | None = None
    encryption_blocks: tuple[BlockNode, ...] = ()  # The root's. Overrides come last.
    needs: Mapping[Node, list[Node]] = field(default_factory=dict)  # What each refers to.
    provider_functions: frozenset[str] = frozenset()  # The names of those that it calls.
    locks: dict[str, Lock] = field(default_factory=dict)  # By short source.
    warnings: tuple[Problem, ...] = ()

    def secrets_with(self, variables: Mapping[str, Val]) -> set[str]:
        """Return the secrets that are written in the files or held by these variables."""
        found = set(self.secrets)
        for value in variables.values():
            found |= secrets(value.deep_marks())
        return found

    def used_providers(self) -> set[ProviderRef]:
        """Return the provider configurations that a resource or a function call uses."""
        used = {resource.provider.block for resource in self.resources.values()}
        for module in self.modules.values():
            used.update(ref.block for ref in module.function_providers.values())
        return used

    def may_be_absent(self, path: ModulePath) -> bool:
        """Return whether a module may have no instance."""
        return any(call.repetition for call in self.calls_to(path))

    def calls_to(self, path: ModulePath) -> list[ModuleCall]:
        """Return the calls that lead from the root to a module."""
        modules = [self.modules[ModulePath(path[: depth + 1])] for depth in range(len(path))]
        return [module.call for module in modules if module.call]

    def has_provider(self, ref: ProviderRef) -> bool:
        """Return whether the stack configures this provider. A default one needs no block."""
        return not (ref.alias or ref.module) or ref.block in self.providers

    def constraint(self, source: str) -> str:
        """Return the versions that all modules together allow of a provider, by its
        short source.
        """
        return ", ".join(dict.fromkeys(filter(None, self.requirements.get(source, {}).values())))

    def used_sources(self) -> set[str]:
        """Return the short sources of the providers that a run has to start."""
        return {ref.source for ref in self.used_providers().union(self.providers)}

    def provider_dependencies(self, ref: ProviderRef) -> Needs:
        block = self.providers.get(ref.block)
        return block.dependencies if block else frozenset()
