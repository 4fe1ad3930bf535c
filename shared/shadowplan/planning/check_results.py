"""Evaluating `check` blocks, and summing up how all the conditions of a plan came out.

A false assertion only warns, so a policy learns of it from the plan JSON's `checks`. Any other
false condition fails the plan, and so is never among these results.
"""

from collections.abc import Iterable, Iterator, Mapping

from shadowplan.addresses import (
    ROOT,
    ROOT_INSTANCE,
    ConfigResource,
    ModuleInstance,
    parse_config_resource,
)
from shadowplan.config.model import CheckBlock, Module, ResourceBlock
from shadowplan.formats.plan_view import BlockCheck, CheckKind, CheckStatus, InstanceCheck
from shadowplan.language.problems import Problems, render
from shadowplan.planning.evaluation.conditions import ConditionResults, evaluate_conditions
from shadowplan.planning.evaluation.named import Evaluation, qualified
from shadowplan.planning.model import JobId, Planned
from shadowplan.planning.planner import Planner
from shadowplan.records.events import CURRENT


def check_warning(evaluation: Evaluation, module: ModuleInstance, check: CheckBlock) -> str:
    """Return the warning for a check's false assertions, if any. Raise if one is invalid."""
    results = _assertions(evaluation, module, check)
    problems = Problems()
    problems.extend(results.errors)
    if problems:
        raise problems.error(evaluation.basis.secrets())
    return render(results.failures, evaluation.basis.secrets()) if results.failures else ""


def check_results(
    planner: Planner, planned: Mapping[str, Planned], *, whole: bool
) -> tuple[BlockCheck, ...]:
    """Return a result for each block that has conditions.

    `whole` says that the plan went through everything. If it did not, as with targets or in a
    destroy, what it left out is unknown.
    """
    summary = _Summary(planner, planned, whole)
    return tuple(
        result for module in planner.config.modules.values() for result in summary.results(module)
    )


class _Summary:
    def __init__(self, planner: Planner, planned: Mapping[str, Planned], whole: bool) -> None:
        self._evaluation = planner.planned
        self._planned = planned
        self._whole = whole
        self._verified = planner.planned.verified
        self._reached: set[ConfigResource] = set()  # The resources that a partial plan expanded.
        if planner.goal.mode == "build" and not whole:
            for plan in planned.values():
                if plan.config_digest:
                    self._reached.add(parse_config_resource(plan.address))
            # The root module's variables are validated before any job, whatever the targets.
            for name in planner.config.root.variables:
                planner.unplanned.variable(ROOT_INSTANCE, name)
            self._verified = planner.unplanned.verified | self._verified

    def results(self, module: Module) -> Iterator[BlockCheck]:
        for name, variable in module.variables.items():
            if variable.validations:
                yield self._named_value("var", module, f"var.{name}")
        for name, output in module.outputs.items():
            if output.preconditions:
                yield self._named_value("output_value", module, f"output.{name}")
        for resource in module.resources.values():
            if resource.preconditions or resource.postconditions:
                name = str(resource.address._replace(module=ROOT))
                yield self._block("resource", module, name, self._resource_instances(resource))
        for name, check in module.checks.items():
            yield self._block(
                "check", module, f"check.{name}", self._check_instances(module, check)
            )

    def _named_value(self, kind: CheckKind, module: Module, name: str) -> BlockCheck:
        instances = []
        if self._whole or not module.path:
            for instance in self._evaluation.module_instances(module.path):
                known = self._verified.get(qualified(instance, name))
                if known is not None:
                    instances.append(InstanceCheck(module=str(instance), status=_status(known)))
        return self._block(kind, module, name, instances)

    def _resource_instances(self, resource: ResourceBlock) -> Iterator[InstanceCheck]:
        if not self._whole and resource.address not in self._reached:
            return
        for address in self._evaluation.addresses(resource):
            plan = self._planned.get(str(JobId("diff", CURRENT, str(address))))
            known = not plan.unverified if plan else self._verified.get(str(address), False)
            yield InstanceCheck(module=str(address.module), key=address.key, status=_status(known))

    def _check_instances(self, module: Module, check: CheckBlock) -> Iterator[InstanceCheck]:
        if not self._whole:
            return
        for instance in self._evaluation.module_instances(module.path):
            results = _assertions(self._evaluation, instance, check)
            unread = list(self._read_failures(module, instance, check))
            yield InstanceCheck(
                module=str(instance),
                status="fail" if unread or results.failures else _status(results.all_known),
                problems=(*unread, *results.messages),
            )

    def _read_failures(
        self, module: Module, instance: ModuleInstance, check: CheckBlock
    ) -> Iterator[str]:
        for resource in module.resources.values():
            if resource.check == check.name:
                job = JobId("diff", CURRENT, str(resource.address.instance(instance)))
                plan = self._planned.get(str(job))
                if plan and plan.check_failure:
                    yield plan.check_failure

    def _block(
        self, kind: CheckKind, module: Module, name: str, instances: Iterable[InstanceCheck]
    ) -> BlockCheck:
        instances = tuple(instances)
        statuses = {instance.status for instance in instances}
        if "fail" in statuses:
            status: CheckStatus = "fail"
        else:
            status = _status("unknown" not in statuses and (self._whole or bool(instances)))
        return BlockCheck(
            kind=kind, module=str(module.path), name=name, status=status, instances=instances
        )


def _assertions(
    evaluation: Evaluation, module: ModuleInstance, check: CheckBlock
) -> ConditionResults:
    owner = qualified(module, f"check.{check.name}")

    def make() -> ConditionResults:
        scope = evaluation.scope(module, owner)
        return evaluate_conditions(check.asserts, scope, "assertion", owner)

    return evaluation.memo.get(("check", owner), make)


def _status(known_to_hold: bool) -> CheckStatus:
    return "pass" if known_to_hold else "unknown"
