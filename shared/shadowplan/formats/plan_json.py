"""OpenTofu's plan JSON, which policy tools read. As there, sensitive values are in clear."""

from collections.abc import Iterable, Mapping
from typing import Any

from shadowplan.addresses import (
    ROOT_INSTANCE,
    Address,
    ModuleInstance,
    key_text,
    parse_config_resource,
)
from shadowplan.config.model import Config
from shadowplan.config.referring import module_outputs, relevant_attributes
from shadowplan.formats.config_json import configuration_json, full_source, plain_value
from shadowplan.formats.plan_view import (
    BlockCheck,
    InstanceCheck,
    OutputValue,
    PlannedChange,
    PlanOrigin,
    PlanView,
)
from shadowplan.lifecycle.engine import TERRAFORM_VERSION
from shadowplan.lifecycle.jobs import REPLACEMENTS, Action, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.values import exact_json
from shadowplan.values.paths import path_order
from shadowplan.values.types import DYNAMIC, Path, Type, type_to_json
from shadowplan.values.wire_value import (
    Dynamic,
    Typed,
    WireUnknown,
    WireValue,
    bare,
    children,
    is_known,
)

Json = dict[str, Any]


def plan_json(view: PlanView) -> Json:
    """Numbers are int or Decimal: write the result with `exact_json`."""
    changes, after, before = [], [], []
    for planned in view.changes:
        action, version = planned.change.action, {"schema_version": planned.schema.version}
        if planned.prior and (planned.address.mode == "managed" or action == "no-op"):
            before.append(
                (planned.address, _identity(planned) | version | _prior(planned, planned.prior))
            )
        if planned.address.mode == "data" and action != "read":
            continue
        changes.append(entry := _change(planned))
        if action not in ("delete", "forget") and not planned.deposed:
            change = entry["change"]
            values = {"values": change["after"], "sensitive_values": change["after_sensitive"]}
            after.append((planned.address, _identity(planned) | version | values))
    versions = {"terraform_version": TERRAFORM_VERSION}
    prior = {"format_version": "1.0", **versions, "values": _values(before, view.outputs_before)}
    return {
        "format_version": "1.2",
        **versions,
        "planned_values": _values(after, view.outputs_after),
        "resource_drift": [_change(one) for one in view.drift if one.address.mode == "managed"],
        "resource_changes": changes,
        "output_changes": {one[0]: _output_change(*one[1:]) for one in view.output_changes()},
        "prior_state": prior,
        **(_origin(view.origin(), view) if view.origin else {}),
        **({"checks": _checks(view.checks)} if view.checks else {}),
        "errored": False,
    }


def _origin(origin: PlanOrigin, view: PlanView) -> Json:
    schemas = {one.address.config: one.schema for one in view.changes}
    given = {name: one for name, one in origin.variables.items() if not one.has_ephemeral}
    relevant = _relevant_attributes(origin.config, view)
    return {
        **({"relevant_attributes": relevant} if relevant else {}),
        "variables": {name: {"value": plain_value(one)} for name, one in sorted(given.items())},
        "configuration": configuration_json(origin.config, schemas.get),
        "timestamp": origin.timestamp,
    }


def _relevant_attributes(config: Config, view: PlanView) -> list[Json]:
    """List what the changes refer to. As in OpenTofu, every child module's output counts as one."""
    changing = [planned.address for planned in view.changes if planned.change.action != "no-op"]
    outputs = module_outputs(config, [planned.address for planned in view.changes])
    for name, action, _, _ in view.output_changes():
        if action != "no-op":
            outputs.append((ROOT_INSTANCE, name))
    found = relevant_attributes(config, changing, outputs)
    in_order = sorted(found, key=lambda pair: (str(pair[0]), path_order(pair[1])))
    return [{"resource": str(address), "attribute": list(path)} for address, path in in_order]


def _checks(checks: Iterable[BlockCheck]) -> list[Json]:
    entries = []
    for check in checks:
        address = {"kind": check.kind, "name": check.name.rpartition(".")[2]}
        if check.kind == "resource":
            block = parse_config_resource(check.name)
            address |= {"mode": block.mode, "type": block.type}
        entry: Json = {"address": address | _in_module(check.module, check.name)}
        entry["status"] = check.status
        if check.instances:
            entry["instances"] = [_checked_instance(check, each) for each in check.instances]
        entries.append(entry)
    return sorted(entries, key=lambda entry: entry["address"]["to_display"])


def _checked_instance(check: BlockCheck, instance: InstanceCheck) -> Json:
    address = _in_module(instance.module, check.name + key_text(instance.key))
    if instance.key is not None:
        address["instance_key"] = instance.key
    entry: Json = {"address": address, "status": instance.status}
    if instance.problems:
        entry["problems"] = [{"message": message} for message in instance.problems]
    return entry


def _in_module(module: str, name: str) -> Json:
    if module:
        return {"module": module, "to_display": f"{module}.{name}"}
    return {"to_display": name}


def _values(resources: list[tuple[Address, Json]], outputs: Mapping[str, OutputValue]) -> Json:
    modules: dict[ModuleInstance, Json] = {ROOT_INSTANCE: {}}

    def module(instance: ModuleInstance) -> Json:
        if instance not in modules:
            modules[instance] = {"address": str(instance)}
            module(instance.parent).setdefault("child_modules", []).append(modules[instance])
        return modules[instance]

    for address, resource in resources:
        resource.pop("module_address", None)
        module(address.module).setdefault("resources", []).append(resource)
    planned = {name: _planned_output(one) for name, one in sorted(outputs.items())}
    return {**({"outputs": planned} if planned else {}), "root_module": modules[ROOT_INSTANCE]}


def _prior(planned: PlannedChange, stored: StoredObject) -> Json:
    typed = read_object(stored, planned.schema)
    optional = {
        "depends_on": list(stored.dependencies),
        "tainted": stored.tainted,
        "deposed_key": planned.deposed,
    }
    values = {"values": _known(typed.value), "sensitive_values": _sensitive(typed)}
    return values | {name: one for name, one in optional.items() if one}


def _change(planned: PlannedChange) -> Json:
    change, before, after = planned.change, planned.before, planned.after
    body = {
        "actions": change.action.split("-") if change.action in REPLACEMENTS else [change.action],
        "before": _known(before.value),
        "after": _known(after.value),
        "after_unknown": {} if is_known(after.value) else _unknowns(after.value),
        "before_sensitive": _sensitive(before),
        "after_sensitive": _sensitive(after),
    }
    if change.replace_paths:
        body["replace_paths"] = [list(path) for path in change.replace_paths]
    if change.importing_by_identity:
        body["importing"] = {"identity": exact_json.loads(change.importing)}
    elif change.importing:
        body["importing"] = {"id": change.importing}
    optional = {
        "previous_address": planned.previous_address,
        "deposed": planned.deposed,
        "action_reason": change.reason,
    }
    return _identity(planned) | {"change": body} | {k: v for k, v in optional.items() if v}


def _identity(planned: PlannedChange) -> Json:
    address = planned.address
    return {
        "address": str(address),
        **({"module_address": str(address.module)} if address.module else {}),
        "mode": address.mode,
        "type": address.type,
        "name": address.name,
        **({} if address.key is None else {"index": address.key}),
        "provider_name": full_source(planned.provider.source),
    }


def _planned_output(output: OutputValue) -> Json:
    typed = output.value
    known = {"type": type_to_json(typed.type), "value": _known(typed.value)}
    return {"sensitive": output.sensitive} | (known if is_known(typed.value) else {})


def _output_change(action: Action, before: OutputValue, after: OutputValue) -> Json:
    value, sensitive = bare(after.value.value), before.sensitive or after.sensitive
    return {
        "actions": [action],
        "before": _known(before.value.value),
        **({} if isinstance(value, WireUnknown) else {"after": _known(value)}),
        "after_unknown": not is_known(value) and _unknowns(value),
        "before_sensitive": sensitive,
        "after_sensitive": sensitive,
    }


def _known(value: WireValue) -> Any:
    value = bare(value)
    if isinstance(value, dict):
        return {k: _known(v) for k, v in value.items() if not isinstance(bare(v), WireUnknown)}
    if isinstance(value, list | tuple):
        return [_known(element) for element in value]
    return None if isinstance(value, WireUnknown) else value


def _unknowns(value: WireValue) -> Any:
    value = bare(value)
    if isinstance(value, dict):
        return {k: found for k, v in value.items() if (found := _unknowns(v)) is not False}
    if isinstance(value, list | tuple):
        return [_unknowns(element) for element in value]
    return isinstance(value, WireUnknown)


def _sensitive(typed: Typed) -> Any:
    def walk(value: WireValue, type_: Type, path: Path) -> Any:
        type_, value = value.type if isinstance(value, Dynamic) else type_, bare(value)
        if path in typed.sensitive:
            return True
        found = {
            step: walk(child, type_.child(step) or DYNAMIC, (*path, step))
            for step, child in children(value)
        }
        if value is not None and type_.kind in ("object", "map"):
            return {key: marks for key, marks in found.items() if marks is not False}
        if value is not None and type_.kind in ("list", "set", "tuple"):
            return list(found.values())
        return False

    return walk(typed.value, typed.type, ())
