"""The bodies that providers and provisioners are given."""

from shadowplan.addresses import Address, ModuleInstance, ProviderRef, parse_module
from shadowplan.config.model import ProvisionerBlock, ResourceBlock, When
from shadowplan.errors import InputError
from shadowplan.language.decode import decode, span_at
from shadowplan.language.evaluate import EvalError, attempt, evaluate
from shadowplan.language.problems import NOWHERE, Problems
from shadowplan.language.syntax.body import NativeBody
from shadowplan.lifecycle.jobs import Marked, Provisioning
from shadowplan.planning.evaluation.named import Decoded, Evaluation
from shadowplan.planning.evaluation.repetition import SINGLE, Expansion, members_of
from shadowplan.planning.evaluation.scopes import Each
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
    """A body that uses neither count, each nor `uuid()` is decoded once for all its instances."""
    shared = evaluation.shared_bodies.get((resource, address.module))
    if shared:
        return shared
    block = evaluation.basis.schema_of(resource).block
    scope, problems = evaluation.instance_scope(resource, address), Problems()
    value = decode(resource.body, block, scope, problems, str(address))
    fleeting = ephemeral_paths(value)
    for path in fleeting if address.mode != "ephemeral" else ():
        if not _is_write_only(block, path):
            problems.add(
                span_at(resource.body, block, path),
                "An ephemeral value cannot go here, since it would be stored. Use a write-only "
                "argument.",
                f"{address}.{format_path(path, block.type)}",
            )
    if problems:
        quote = not block.has_sensitive or not _touches_sensitive(problems, resource, block)
        raise problems.error(evaluation.basis.secrets() | secrets(value.deep_marks()), quote)
    marked = sensitive_paths(value) | (fleeting if address.mode == "ephemeral" else frozenset())
    config = Marked(
        value=block.codec.encode(to_wire(value, block.type)),
        sensitive=tuple(sorted(marked, key=path_order)),
    )
    decoded = Decoded(config, frozenset(secrets(value.deep_marks())))
    if resource.repetition and not scope.varies:
        evaluation.shared_bodies[resource, address.module] = decoded
    return decoded


def _is_write_only(block: BlockSchema, path: Path) -> bool:
    for at, step in enumerate(path):
        if isinstance(step, str) and step in block.attributes and block.attributes[step].write_only:
            return True
        if isinstance(step, str) and (nested := block.nested.get(step)):
            rest = path[at + (1 if nested.nesting in ("single", "group") else 2) :]
            return _is_write_only(nested.block, rest)
        break
    return False


def _touches_sensitive(problems: Problems, resource: ResourceBlock, block: BlockSchema) -> bool:
    """Whether a line that would be quoted may hold a literal for a sensitive attribute."""
    names, pending = set(), [block]
    while pending:
        inner = pending.pop()
        names |= {name for name, one in inner.attributes.items() if one.sensitive}
        pending += [one.block for one in inner.nested.values() if one.block.has_sensitive]
    lines = resource.span.source.text.split("\n")
    return any(
        name in one.subject or name in "".join(lines[one.line - 1 : one.line])
        for one in problems.errors
        for name in names
    )


def provider_of(evaluation: Evaluation, resource: ResourceBlock, address: Address) -> ProviderRef:
    """With its key, if its block has for_each."""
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
        if key.raw not in _provider_keys(evaluation, resource.provider):
            raise EvalError(expression.span, f'The provider has no instance "{key.raw}".')
    return resource.provider.with_key(key.raw)


def setup_of(evaluation: Evaluation, ref: ProviderRef) -> Setup:
    """A provider block's lines are never quoted, since they may hold credentials."""

    def make() -> Setup:
        config = evaluation.basis.config
        declared = config.providers.get(ref.block)
        keys = _provider_keys(evaluation, ref) if config.has_provider(ref) else ()
        if ref.key not in keys:
            raise InputError(
                f"State holds objects of the provider {ref}, which the stack no longer "
                "configures. Put its provider block back until they are destroyed."
            )
        block, problems = evaluation.basis.world.schemas(ref.source).provider.block, Problems()
        each = Each(ref.key, lambda: _provider_keys(evaluation, ref))
        scope = evaluation.scope(parse_module(ref.module), f"provider {ref}", each)
        value = decode(
            declared.body if declared else _EMPTY, block, scope, problems, f"provider {ref}"
        )
        problems.raise_any(evaluation.basis.secrets(), quote=False)
        hidden = sensitive_paths(value) | ephemeral_paths(value)
        return Setup(ref, Typed(block.type, to_wire(value, block.type), hidden))

    return evaluation.memo.get(("provider", ref), make)


def _provider_keys(evaluation: Evaluation, ref: ProviderRef) -> Expansion:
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
    """`own` is what `self` stands for. A removed block's may outlive the module of its resource."""
    wanted = [one for one in provisioners if one.when == when]
    if not wanted:
        return ()
    resource = evaluation.basis.config.resources.get(address.config)
    if resource:
        scope = evaluation.instance_scope(resource, address, f" {when}")
    else:
        module = address.module
        while module.path not in evaluation.basis.config.modules:
            module = module.parent
        scope = evaluation.scope(module, f"{address} {when}", Each(address.key, dict))
    scope, problems, found = scope.with_self(address, own), Problems(), []
    for one in wanted:
        written = one.body.just_attributes(problems).items()
        given = {name: attempt(it.expr, scope, problems, str(address)) for name, it in written}
        config = _as_text(object_val({name: value for name, value in given.items() if value}))
        found.append(
            Provisioning(
                name=one.name,
                config=_DYNAMIC.encode(to_wire(config, DYNAMIC)),
                sensitive=config.has_sensitive or config.has_ephemeral,
                continue_on_failure=one.continue_on_failure,
                ephemeral=config.has_ephemeral,
            )
        )
    problems.raise_any(evaluation.basis.secrets())
    return tuple(found)


def _as_text(value: Val) -> Val:
    """A provisioner has no schema, so unquoted YAML reaches it as it was written."""
    if isinstance(value, Scalar):
        return string(value.text).marked(value.marks)
    if not value.has_scalars:
        return value
    if type(value.raw) is dict:
        members = {name: _as_text(one) for name, one in value.raw.items()}
        return object_val(members).marked(value.marks)
    return tuple_val(map(_as_text, value.raw)).marked(value.marks)
