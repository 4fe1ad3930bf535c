"""Deciding whether replace_triggered_by replaces an instance."""

from shadowplan.addresses import Address, Key, ModuleInstance
from shadowplan.config.checks import trigger_problems
from shadowplan.config.model import ResourceBlock, Trigger
from shadowplan.language.evaluate import EvalError, evaluate
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import Expr
from shadowplan.lifecycle.jobs import REPLACEMENTS, Change
from shadowplan.planning.evaluation.scopes import InstanceScope
from shadowplan.planning.model import JobId
from shadowplan.planning.planner import Planner
from shadowplan.records.events import CURRENT
from shadowplan.values.convert import convert
from shadowplan.values.paths import lookup
from shadowplan.values.types import NUMBER, STRING, Path, Step, Type, TypeMismatch
from shadowplan.values.wire_value import is_known


def is_triggered(planner: Planner, resource: ResourceBlock, address: Address) -> bool:
    if not resource.triggers:
        return False
    problems = Problems()
    with problems.about(str(resource.address)):
        for trigger in resource.triggers:
            problems.extend(trigger_problems(planner.config, planner.world.schemas, trigger))
    problems.raise_any(planner.basis.secrets())
    scope = planner.planned.instance_scope(resource, address)
    with planner.planned.reporting(address):
        return any(_fires(planner, trigger, address, scope) for trigger in resource.triggers)


def _fires(planner: Planner, trigger: Trigger, address: Address, scope: InstanceScope) -> bool:
    """Return whether the instance or attribute that a trigger names is planned to change."""
    target = planner.resources[trigger.resource]
    path: Path = tuple(
        step if isinstance(step, str | int) else _step(step, scope) for step in trigger.path
    )
    changes = planner.planned.memo.get(
        ("changes", address.module, target), lambda: _changes(planner, target, address.module)
    )
    if trigger.key is not None:
        counted = target.repetition is not None and target.repetition.kind == "count"
        key = _step(trigger.key, scope, NUMBER if counted else STRING)
        changes = {key: changes[key]} if key in changes else {}
    if not path:
        return bool(changes)
    codec = planner.basis.schema_of(target).codec
    for change in changes.values():
        before = lookup(codec.decode(change.before.value), path)
        after = lookup(codec.decode(change.after.value), path)
        if before != after or not is_known(after):
            return True
    return False


def _changes(planner: Planner, target: ResourceBlock, module: ModuleInstance) -> dict[Key, Change]:
    """Return a resource's updates and replacements in one module instance, by key."""
    keys = list(planner.planned.expansion(target, module) or ())
    jobs = [str(JobId("diff", CURRENT, str(target.address.instance(module, key)))) for key in keys]
    changes = {}
    for key, plan in zip(keys, planner.results.planned(jobs), strict=True):
        if plan and plan.result.change and plan.action in ("update", *REPLACEMENTS):
            changes[key] = plan.result.change
    return changes


def _step(expression: Expr, scope: InstanceScope, type_: Type | None = None) -> Step:
    value = evaluate(expression, scope)
    try:
        step = (convert(value, type_) if type_ else value).raw
    except TypeMismatch:
        step = None
    if type(step) is str or type(step) is int:
        return step
    raise EvalError(expression.span, "This key does not fit the resource's count or for_each.")
