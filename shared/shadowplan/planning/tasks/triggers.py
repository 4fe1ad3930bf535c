"""replace_triggered_by."""

from shadowplan.addresses import Address
from shadowplan.config.checks import trigger_problems
from shadowplan.config.model import ResourceBlock, Trigger
from shadowplan.language.evaluate import EvalError, evaluate
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import Expr
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.evaluation.scopes import InstanceScope
from shadowplan.planning.model import JobId, Planned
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
    target = planner.resources[trigger.resource]
    path: Path = tuple(
        step if isinstance(step, str | int) else _step(step, scope) for step in trigger.path
    )

    def changes() -> dict[object, Planned]:
        keys = list(planner.planned.expansion(target, address.module) or ())
        named = (trigger.resource.instance(address.module, key) for key in keys)
        plans = planner.results.planned([str(JobId("diff", CURRENT, str(one))) for one in named])
        return {
            key: plan
            for key, plan in zip(keys, plans, strict=True)
            if plan and plan.action in ("update", *REPLACEMENTS)
        }

    changing = planner.planned.memo.get(("changes", address.module, target), changes)
    plans = list(changing.values())
    if trigger.key is not None:
        counted = target.repetition is not None and target.repetition.kind == "count"
        plan = changing.get(_step(trigger.key, scope, NUMBER if counted else STRING))
        plans = [plan] if plan else []
    codec = planner.basis.schema_of(target).codec
    for change in (plan.result.change for plan in plans):
        assert change
        if not path:
            return True
        before, after = (lookup(codec.decode(m.value), path) for m in (change.before, change.after))
        if before != after or not is_known(after):
            return True
    return False


def _step(expression: Expr, scope: InstanceScope, type_: Type | None = None) -> Step:
    value = evaluate(expression, scope)
    try:
        step = (convert(value, type_) if type_ else value).raw
    except TypeMismatch:
        step = None
    if type(step) is str or type(step) is int:
        return step
    raise EvalError(expression.span, "This key does not fit the resource's count or for_each.")
