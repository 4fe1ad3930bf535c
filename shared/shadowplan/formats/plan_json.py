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
from shadowplan.formats.config_json import configuration_json, full_source, plain_value, present
from shadowplan.formats.plan_view import (
    BlockCheck,
    InstanceCheck,
    OutputValue,
    PlannedChange,
    PlanOrigin,
    PlanView,
)
from shadowplan.lifecycle.jobs import REPLACEMENTS, Action, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.lifecycle.provider import TERRAFORM_VERSION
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
    with_sets_as_lists,
)

Json = dict[str, Any]


def plan_json(view: PlanView) -> Json:
    """Return a plan's JSON. Its numbers are int or Decimal, so write it with `exact_json`."""
    changes, after, before = [], [], []
    for planned in view.changes:
        action = planned.change.action
        identity = _identity(planned) | {"schema_version": planned.schema.version}
        if planned.prior and (planned.address.mode == "managed" or action == "no-op"):
            before.append((planned.address, identity | _prior(planned, planned.prior)))
        if planned.address.mode == "data" and action != "read":
            continue
        entry = _change(planned)
        changes.append(entry)
        if action not in ("delete", "forget") and not planned.deposed:
            change = entry["change"]
            values = {"values": change["after"], "sensitive_values": change["after_sensitive"]}
            after.append((planned.address, identity | values))
    drift = [_change(drifted) for drifted in view.drift if drifted.address.mode == "managed"]
    outputs = {}
    for name, output_action, old, new in view.output_changes():
        outputs[name] = _output_change(output_action, old, new)
    plan: Json = {
        "format_version": "1.2",
        "terraform_version": TERRAFORM_VERSION,
        "planned_values": _values(after, view.outputs_after),
        "resource_drift": drift,
        "resource_changes": changes,
        "output_changes": outputs,
        "prior_state": {
            "format_version": "1.0",
            "terraform_version": TERRAFORM_VERSION,
            "values": _values(before, view.outputs_before),
        },
    }
    if view.origin:
        plan |= _origin(view.origin(), view)
    return plan | present({"checks": _checks(view.checks)}) | {"errored": False}


def _origin(origin: PlanOrigin, view: PlanView) -> Json:
    """Return the parts of the JSON that need the files and the variables."""
    schemas = {planned.address.config: planned.schema for planned in view.changes}
    variables = {}
    for name, value in sorted(origin.variables.items()):
        if not value.has_ephemeral:
            variables[name] = {"value": plain_value(value)}
    return {
        "variables": variables,
        "configuration": configuration_json(origin.config, schemas.get),
        **present({"relevant_attributes": _relevant_attributes(origin.config, view)}),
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
    """Arrange resources in their tree of modules, beside the outputs."""
    modules: dict[ModuleInstance, Json] = {ROOT_INSTANCE: {}}

    def module(instance: ModuleInstance) -> Json:
        if instance not in modules:
            modules[instance] = {"address": str(instance)}
            module(instance.parent).setdefault("child_modules", []).append(modules[instance])
        return modules[instance]

    for address, resource in resources:
        resource.pop("module_address", None)
        module(address.module).setdefault("resources", []).append(resource)
    planned = {name: _planned_output(output) for name, output in sorted(outputs.items())}
    return {**present({"outputs": planned}), "root_module": modules[ROOT_INSTANCE]}


def _prior(planned: PlannedChange, stored: StoredObject) -> Json:
    typed = _in_order(read_object(stored, planned.schema))
    optional = {
        "depends_on": list(stored.dependencies),
        "tainted": stored.tainted,
        "deposed_key": planned.deposed,
    }
    values = {"values": _known(typed.value), "sensitive_values": _sensitive(typed)}
    return values | present(optional)


def _change(planned: PlannedChange) -> Json:
    change, before, after = planned.change, _in_order(planned.before), _in_order(planned.after)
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
    return _identity(planned) | {"change": body} | present(optional)


def _identity(planned: PlannedChange) -> Json:
    address = planned.address
    return {
        "address": str(address),
        **present({"module_address": str(address.module)}),
        "mode": address.mode,
        "type": address.type,
        "name": address.name,
        **({} if address.key is None else {"index": address.key}),
        "provider_name": full_source(planned.provider.source),
    }


def _planned_output(output: OutputValue) -> Json:
    typed = _in_order(output.value)
    known = {"type": type_to_json(typed.type), "value": _known(typed.value)}
    return {"sensitive": output.sensitive} | (known if is_known(typed.value) else {})


def _output_change(action: Action, before: OutputValue, after: OutputValue) -> Json:
    value, sensitive = bare(_in_order(after.value).value), before.sensitive or after.sensitive
    return {
        "actions": [action],
        "before": _known(_in_order(before.value).value),
        **({} if isinstance(value, WireUnknown) else {"after": _known(value)}),
        "after_unknown": not is_known(value) and _unknowns(value),
        "before_sensitive": sensitive,
        "after_sensitive": sensitive,
    }


def _in_order(typed: Typed) -> Typed:
    """Put sets in OpenTofu's order. No sensitive path leads into a set, so those stay right."""
    return Typed(typed.type, with_sets_as_lists(typed.value, typed.type), typed.sensitive)


def _known(value: WireValue) -> Any:
    """Return a value without its unknowns: such a member is left out, and such an element null."""
    value = bare(value)
    if isinstance(value, dict):
        return {
            key: _known(member)
            for key, member in value.items()
            if not isinstance(bare(member), WireUnknown)
        }
    if isinstance(value, list | tuple):
        return [_known(element) for element in value]
    return None if isinstance(value, WireUnknown) else value


def _unknowns(value: WireValue) -> Any:
    """Return a value's shape, with true at each unknown."""
    value = bare(value)
    if isinstance(value, dict):
        members = {key: _unknowns(member) for key, member in value.items()}
        return {key: found for key, found in members.items() if found is not False}
    if isinstance(value, list | tuple):
        return [_unknowns(element) for element in value]
    return isinstance(value, WireUnknown)


def _sensitive(typed: Typed) -> Any:
    """Return a value's shape, with true at each sensitive part."""

    def walk(value: WireValue, type_: Type, path: Path) -> Any:
        if isinstance(value, Dynamic):
            type_, value = value.type, bare(value)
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
