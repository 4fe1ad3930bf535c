"""The instances that import blocks name, and the id that each is to be imported with."""

from shadowplan.addresses import ROOT_INSTANCE, Address, Key, ModuleInstance
from shadowplan.config.model import Import, ResourceBlock
from shadowplan.language.evaluate import EvalError, evaluate
from shadowplan.language.problems import ConfigError, Span
from shadowplan.language.syntax import Expr
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.evaluation.repetition import members_of
from shadowplan.planning.evaluation.scopes import Each, InstanceScope
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Val
from shadowplan.values.types import STRING, TypeMismatch


def import_ids(evaluation: Evaluation, resource: ResourceBlock) -> dict[Address, tuple[str, Span]]:
    def by_resource() -> dict[object, list[Import]]:
        grouped: dict[object, list[Import]] = {}
        for block in evaluation.basis.config.imports:
            grouped.setdefault(block.resource, []).append(block)
        return grouped

    def make() -> dict[Address, tuple[str, Span]]:
        found: dict[Address, tuple[str, Span]] = {}
        with evaluation.reporting("import"):
            for block in blocks:
                for scope in _scopes(evaluation, block):
                    address = _address(block, scope)
                    if address in found:
                        raise EvalError(block.span, f"{address} is imported twice. Remove one.")
                    found[address] = _id(block.id, scope), block.span
        return found

    blocks = evaluation.memo.get("imports", by_resource).get(resource.address, [])
    return evaluation.memo.get(("imports", resource), make) if blocks else {}


def check_imports(evaluation: Evaluation, resource: ResourceBlock) -> None:
    for address, (_, span) in import_ids(evaluation, resource).items():
        if not evaluation.declares(resource, address):
            message = f"The import's target, {address}, is not declared. Check its key."
            raise ConfigError.at(span, message)


def _scopes(evaluation: Evaluation, block: Import) -> list[InstanceScope]:
    scope = evaluation.scope(ROOT_INSTANCE, "import")
    if block.for_each is None:
        return [scope]
    value, span = evaluate(block.for_each, scope), block.for_each.span
    members: dict[Key, Val] | None
    if value.type.kind in ("list", "tuple") and type(value.raw) is tuple and not value.marks:
        members = dict(enumerate(value.raw))
    else:
        members = None if value.is_null else members_of(value, span)
    if members is None:
        raise EvalError(span, "An import's for_each must be known when planning, and not null.")
    return [
        evaluation.scope(ROOT_INSTANCE, "import", Each(key, lambda: members, any_key=True))
        for key in members
    ]


def _address(block: Import, scope: InstanceScope) -> Address:
    *calls, key = [_key(one, scope) if one else None for one in block.keys]
    module = ModuleInstance(zip(block.resource.module, calls, strict=True))
    return block.resource.instance(module, key)


def _key(expression: Expr, scope: InstanceScope) -> Key:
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
