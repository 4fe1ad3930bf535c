"""The instances that import blocks name, and what each is to be imported by."""

from typing import NamedTuple

from shadowplan.addresses import ROOT_INSTANCE, Address, ConfigResource, Key, ModuleInstance
from shadowplan.config.model import Import, ResourceBlock
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.evaluate import EvalError, evaluate
from shadowplan.language.problems import ConfigError, near
from shadowplan.language.syntax import Expr
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.evaluation.repetition import members_of
from shadowplan.planning.evaluation.scopes import Each, InstanceScope
from shadowplan.values.bridge import to_wire
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Val
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import STRING, TypeMismatch, object_of


class WantedImport(NamedTuple):
    """An object that an import block asks for.

    `id` is the object's id, or the JSON of its identity if the block gives one.
    """

    id: str
    block: Import


def wanted_imports(evaluation: Evaluation, resource: ResourceBlock) -> dict[Address, WantedImport]:
    """Evaluate the import blocks whose target is an instance of this resource."""

    def by_resource() -> dict[ConfigResource, list[Import]]:
        grouped: dict[ConfigResource, list[Import]] = {}
        for block in evaluation.basis.config.imports:
            grouped.setdefault(block.resource, []).append(block)
        return grouped

    def make() -> dict[Address, WantedImport]:
        found: dict[Address, WantedImport] = {}
        with evaluation.reporting("import"):
            for block in blocks:
                for scope in _scopes(evaluation, block):
                    address = _address(block, scope)
                    if address in found:
                        raise EvalError(block.span, f"{address} is imported twice. Remove one.")
                    found[address] = WantedImport(identify(block, scope), block)
        return found

    def identify(block: Import, scope: InstanceScope) -> str:
        if block.by_identity:
            return _identity(block.id, scope, evaluation.basis.schema_of(resource).identity)
        return _id(block.id, scope)

    blocks = evaluation.memo.get("imports", by_resource).get(resource.address, [])
    return evaluation.memo.get(("imports", resource), make) if blocks else {}


def check_imports(evaluation: Evaluation, resource: ResourceBlock) -> None:
    """Raise if an import names an instance that the resource does not have."""
    for address, wanted in wanted_imports(evaluation, resource).items():
        if not evaluation.declares(resource, address):
            message = f"The import's target, {address}, is not declared. Check its key."
            raise ConfigError.at(wanted.block.span, message)


def _scopes(evaluation: Evaluation, block: Import) -> list[InstanceScope]:
    """Return a scope for each member of the block's for_each, which may also be a list."""
    scope = evaluation.scope(ROOT_INSTANCE, "import")
    if block.for_each is None:
        return [scope]
    value = evaluate(block.for_each, scope)
    members: dict[Key, Val] | None = None
    if value.type.kind in ("list", "tuple") and type(value.raw) is tuple and not value.marks:
        members = dict(enumerate(value.raw))
    elif not value.is_null:
        members = members_of(value, block.for_each.span)
    if members is None:
        message = "An import's for_each must be known when planning, and not null."
        raise EvalError(block.for_each.span, message)
    return [
        evaluation.scope(ROOT_INSTANCE, "import", Each(key, lambda: members, any_key=True))
        for key in members
    ]


def _address(block: Import, scope: InstanceScope) -> Address:
    *call_keys, key = [_key(written, scope) for written in block.keys]
    module = ModuleInstance(zip(block.resource.module, call_keys, strict=True))
    return block.resource.instance(module, key)


def _key(expression: Expr | None, scope: InstanceScope) -> Key:
    if expression is None:
        return None
    value = evaluate(expression, scope)
    if value.marks or type(value.raw) not in (str, int):
        message = "A key must be a string or a whole number, known and not sensitive."
        raise EvalError(expression.span, message)
    key: Key = value.raw
    return key


def _id(expression: Expr, scope: InstanceScope) -> str:
    try:
        value = convert(evaluate(expression, scope), STRING)
    except TypeMismatch:
        raise EvalError(expression.span, "An import's id must be a string.") from None
    if value.marks or type(value.raw) is not str or not value.raw:
        message = "An import's id must be known when planning, and neither empty nor sensitive."
        raise EvalError(expression.span, message)
    return value.raw


def _identity(expression: Expr, scope: InstanceScope, schema: BlockSchema | None) -> str:
    """Evaluate an identity, and return its JSON."""
    span = expression.span
    if schema is None:
        raise EvalError(span, "The provider gives this type no identity. Import it by id.")
    given = evaluate(expression, scope)
    if given.is_null or not given.is_wholly_known or given.deep_marks():
        message = "An import's identity must be known when planning, not null and not sensitive."
        raise EvalError(span, message)
    if type(given.raw) is dict and (unknown := sorted(given.raw.keys() - schema.attributes.keys())):
        hint = near(unknown[0], schema.attributes)
        raise EvalError(span, f'The identity has no attribute "{unknown[0]}".{hint}')
    optional = frozenset(name for name, member in schema.attributes.items() if not member.required)
    try:
        value = convert(given, object_of(schema.type.attributes, optional))
    except TypeMismatch as mismatch:
        raise EvalError(span, f"Invalid identity: {mismatch_text(mismatch)}.") from None
    return schema.codec.to_json(to_wire(value, schema.type)).decode()
