"""Evaluating the bodies that providers and provisioners are given."""

from shadowplan.addresses import Address, ModuleInstance, ProviderRef, parse_module
from shadowplan.config.model import ProvisionerBlock, ResourceBlock, When
from shadowplan.errors import InputError
from shadowplan.language.decode import decode, span_at
from shadowplan.language.evaluate import EvalError, attempt, evaluate
from shadowplan.language.problems import NOWHERE, Problems
from shadowplan.language.syntax.body import NativeBody
from shadowplan.lifecycle.jobs import Marked, Provisioning
from shadowplan.lifecycle.steps.provisioning import REMOTE_PROVISIONERS
from shadowplan.planning.evaluation.named import Decoded, Evaluation
from shadowplan.planning.evaluation.repetition import SINGLE, Expansion, members_of
from shadowplan.planning.evaluation.scopes import Each, InstanceScope
from shadowplan.planning.world import Setup
from shadowplan.values.bridge import ephemeral_paths, sensitive_paths, to_wire
from shadowplan.values.codec import Codec
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Scalar, Val, object_val, secrets, string, tuple_val
from shadowplan.values.paths import format_path, path_order
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import DYNAMIC, STRING, Path, TypeMismatch
from shadowplan.values.wire_value import Typed

_DYNAMIC = Codec(DYNAMIC)
_EMPTY = NativeBody((), NOWHERE)


def config_of(evaluation: Evaluation, resource: ResourceBlock, address: Address) -> Decoded:
    """Evaluate an instance's body. One that is the same for all instances is evaluated once."""
    if shared := evaluation.shared_bodies.get((resource, address.module)):
        return shared
    block = evaluation.basis.schema_of(resource).block
    scope = evaluation.instance_scope(resource, address)
    problems = Problems()
    value = decode(resource.body, block, scope, problems, str(address))
    marked = sensitive_paths(value)
    if address.mode == "ephemeral":
        marked |= ephemeral_paths(value)
    else:
        _refuse_stored_ephemerals(resource, address, block, value, problems)
    texts = secrets(value.deep_marks())
    if problems:
        quote = not block.has_sensitive or not _touches_sensitive(problems, resource, block)
        raise problems.error(evaluation.basis.secrets() | texts, quote)
    config = Marked(
        value=block.codec.encode(to_wire(value, block.type)),
        sensitive=tuple(sorted(marked, key=path_order)),
    )
    decoded = Decoded(config, frozenset(texts))
    if resource.repetition and not scope.varies:
        evaluation.shared_bodies[resource, address.module] = decoded
    return decoded


def _refuse_stored_ephemerals(
    resource: ResourceBlock, address: Address, block: BlockSchema, value: Val, problems: Problems
) -> None:
    for path in ephemeral_paths(value):
        if not _is_write_only(block, path):
            problems.add(
                span_at(resource.body, block, path),
                "An ephemeral value cannot go here, since it would be stored. Use a write-only "
                "argument.",
                f"{address}.{format_path(path, block.type)}",
            )


def _is_write_only(block: BlockSchema, path: Path) -> bool:
    """Return whether the path leads to or into a write-only attribute."""
    if not path or not isinstance(path[0], str):
        return False
    attribute = block.attributes.get(path[0])
    if attribute and attribute.write_only:
        return True
    nested = block.nested.get(path[0])
    if nested is None:
        return False
    steps_to_member = 1 if nested.nesting in ("single", "group") else 2
    return _is_write_only(nested.block, path[steps_to_member:])


def _touches_sensitive(problems: Problems, resource: ResourceBlock, block: BlockSchema) -> bool:
    """Return whether a line that would be quoted may hold a literal for a sensitive attribute."""
    names = _sensitive_names(block)
    lines = resource.span.source.text.split("\n")
    for problem in problems.errors:
        line = "".join(lines[problem.line - 1 : problem.line])
        if any(name in problem.subject or name in line for name in names):
            return True
    return False


def _sensitive_names(block: BlockSchema) -> set[str]:
    names = {name for name, attribute in block.attributes.items() if attribute.sensitive}
    for nested in block.nested.values():
        if nested.block.has_sensitive:
            names |= _sensitive_names(nested.block)
    return names


def provider_of(evaluation: Evaluation, resource: ResourceBlock, address: Address) -> ProviderRef:
    """Return an instance's provider, with its key if the provider's block has for_each."""
    if resource.provider_key is None:
        return resource.provider
    expression, module = resource.provider_key
    if module is None:
        scope = evaluation.instance_scope(resource, address, " provider")
    else:
        scope = evaluation.call_scope(ModuleInstance(address.module[: len(module)]), address)
    with evaluation.reporting(address):
        try:
            key = convert(evaluate(expression, scope), STRING)
        except TypeMismatch:
            key = None
        if key is None or key.marks or type(key.raw) is not str:
            message = "A provider's key must be a string, known when planning and not sensitive."
            raise EvalError(expression.span, message)
        if key.raw not in provider_keys(evaluation, resource.provider):
            raise EvalError(expression.span, f'The provider has no instance "{key.raw}".')
    return resource.provider.with_key(key.raw)


def setup_of(evaluation: Evaluation, ref: ProviderRef) -> Setup:
    """Evaluate a provider's settings.

    Their lines are never quoted, as they may hold credentials.
    """

    def make() -> Setup:
        config = evaluation.basis.config
        declared = config.providers.get(ref.block)
        keys = provider_keys(evaluation, ref) if config.has_provider(ref) else ()
        if ref.key not in keys:
            raise InputError(
                f"State holds objects of the provider {ref}, which the stack no longer "
                "configures. Put its provider block back until they are destroyed."
            )
        block, problems = evaluation.basis.world.schemas(ref.source).provider.block, Problems()
        each = Each(ref.key, lambda: provider_keys(evaluation, ref))
        scope = evaluation.scope(parse_module(ref.module), f"provider {ref}", each)
        value = decode(
            declared.body if declared else _EMPTY, block, scope, problems, f"provider {ref}"
        )
        problems.raise_any(evaluation.basis.secrets(), quote=False)
        hidden = sensitive_paths(value) | ephemeral_paths(value)
        return Setup(ref, Typed(block.type, to_wire(value, block.type), hidden))

    return evaluation.memo.get(("provider", ref), make)


def provider_keys(evaluation: Evaluation, ref: ProviderRef) -> Expansion:
    declared = evaluation.basis.config.providers.get(ref.block)
    if declared is None or (expression := declared.for_each) is None:
        return SINGLE

    def make() -> Expansion:
        owner = f"provider {ref.block}"
        with evaluation.reporting(owner):
            value = evaluate(expression, evaluation.scope(parse_module(ref.module), owner))
            members = None if value.is_null else members_of(value, expression.span)
            if members is None:
                raise EvalError(expression.span, "A provider's for_each must be known, not null.")
        return members

    return evaluation.memo.get(("provider keys", ref.block), make)


def provider_meta_of(
    evaluation: Evaluation, resource: ResourceBlock, module: ModuleInstance
) -> bytes:
    """Return the encoded provider_meta that a resource's module sends, if any."""
    if (body := resource.provider_meta) is None:
        return b""

    def make() -> bytes:
        schema = evaluation.basis.world.schemas(resource.provider.source).provider_meta
        problems = Problems()
        if schema is None:
            problems.add(body.span, f"The provider {resource.provider} takes no provider_meta.")
            raise problems.error()
        scope = evaluation.scope(module, "provider_meta")
        value = decode(body, schema.block, scope, problems, "provider_meta")
        problems.raise_any()
        return schema.codec.encode(to_wire(value, schema.block.type))

    return evaluation.memo.get(("provider_meta", module.path, resource.provider.source), make)


def provisioning(
    evaluation: Evaluation,
    provisioners: tuple[ProvisionerBlock, ...],
    when: When,
    address: Address,
    own: Val,
) -> tuple[Provisioning, ...]:
    """Evaluate the provisioners that run at this moment. `own` is what `self` stands for."""
    wanted = [provisioner for provisioner in provisioners if provisioner.when == when]
    if not wanted:
        return ()
    scope = _provisioner_scope(evaluation, address, when).with_self(address, own)
    problems = Problems()
    found = []
    for provisioner in wanted:
        arguments = {}
        for name, argument in provisioner.body.just_attributes(problems).items():
            if value := attempt(argument.expr, scope, problems, str(address)):
                arguments[name] = value
        config = _as_text(object_val(arguments))
        found.append(
            Provisioning(
                name=provisioner.name,
                config=_DYNAMIC.encode(to_wire(config, DYNAMIC)),
                sensitive=config.has_sensitive or config.has_ephemeral,
                continue_on_failure=provisioner.continue_on_failure,
                ephemeral=config.has_ephemeral,
                only_if_run=when if provisioner.name in REMOTE_PROVISIONERS else "",
            )
        )
    problems.raise_any(evaluation.basis.secrets())
    return tuple(found)


def _provisioner_scope(evaluation: Evaluation, address: Address, when: When) -> InstanceScope:
    config = evaluation.basis.config
    if resource := config.resources.get(address.config):
        return evaluation.instance_scope(resource, address, f" {when}")
    # It is a removed block's, which may outlive the module of its resource.
    module = address.module
    while module.path not in config.modules:
        module = module.parent
    return evaluation.scope(module, f"{address} {when}", Each(address.key, dict))


def _as_text(value: Val) -> Val:
    """Turn unquoted YAML into the text that was written, since a provisioner has no schema."""
    if isinstance(value, Scalar):
        return string(value.text).marked(value.marks)
    if not value.has_scalars:
        return value
    if type(value.raw) is dict:
        members = {name: _as_text(member) for name, member in value.raw.items()}
        return object_val(members).marked(value.marks)
    return tuple_val(map(_as_text, value.raw)).marked(value.marks)
