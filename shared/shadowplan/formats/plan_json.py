"""OpenTofu's plan JSON, which policy tools read. As there, sensitive values are in clear."""

from typing import Any

from shadowplan.formats.plan_view import PlannedChange, PlanView
from shadowplan.lifecycle.jobs import REPLACEMENTS, Action
from shadowplan.stack.model import Output
from shadowplan.values.types import DYNAMIC, Path, Type, type_to_json
from shadowplan.values.value import Dynamic, Typed, Unknown, Value, bare, children, is_known

_REGISTRY = "registry.opentofu.org"

Json = dict[str, Any]


def plan_json(view: PlanView) -> Json:
    """Numbers are int or Decimal: write the result with `exact_json`."""
    changes, resources = [], []
    for planned in view.changes:
        action = planned.change.action
        if planned.address.mode == "data" and action != "read":
            continue
        entry = _change(planned)
        changes.append(entry)
        if action not in ("delete", "forget") and not planned.deposed:
            change = entry["change"]
            values = {"values": change["after"], "sensitive_values": change["after_sensitive"]}
            resources.append(
                _identity(planned) | {"schema_version": planned.schema.version} | values
            )
    outputs = {name: _planned_output(one) for name, one in sorted(view.outputs_after.items())}
    return {
        "format_version": "1.2",
        "planned_values": {
            **({"outputs": outputs} if outputs else {}),
            "root_module": {"resources": resources} if resources else {},
        },
        "resource_drift": [_change(one) for one in view.drift if one.address.mode == "managed"],
        "resource_changes": changes,
        "output_changes": {one[0]: _output_change(*one[1:]) for one in view.output_changes()},
        "errored": False,
    }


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
    if change.importing:
        body["importing"] = {"id": change.importing}
    optional = {
        "previous_address": planned.previous_address,
        "deposed": planned.deposed,
        "action_reason": change.reason,
    }
    return _identity(planned) | {"change": body} | {k: v for k, v in optional.items() if v}


def _identity(planned: PlannedChange) -> Json:
    address = planned.address
    parts = planned.provider.source.lower().split("/")
    return {
        "address": str(address),
        **({"module_address": str(address.module)} if address.module else {}),
        "mode": address.mode,
        "type": address.type,
        "name": address.name,
        **({} if address.key is None else {"index": address.key}),
        "provider_name": "/".join([_REGISTRY, "hashicorp"][: 3 - len(parts)] + parts),
    }


def _planned_output(output: Output) -> Json:
    typed = output.value
    known = {"type": type_to_json(typed.type), "value": _known(typed.value)}
    return {"sensitive": output.sensitive} | (known if is_known(typed.value) else {})


def _output_change(action: Action, before: Output, after: Output) -> Json:
    value, sensitive = bare(after.value.value), before.sensitive or after.sensitive
    return {
        "actions": [action],
        "before": _known(before.value.value),
        **({} if isinstance(value, Unknown) else {"after": _known(value)}),
        "after_unknown": not is_known(value) and _unknowns(value),
        "before_sensitive": sensitive,
        "after_sensitive": sensitive,
    }


def _known(value: Value) -> Any:
    value = bare(value)
    if isinstance(value, dict):
        return {k: _known(v) for k, v in value.items() if not isinstance(bare(v), Unknown)}
    if isinstance(value, list | tuple):
        return [_known(element) for element in value]
    return None if isinstance(value, Unknown) else value


def _unknowns(value: Value) -> Any:
    value = bare(value)
    if isinstance(value, dict):
        return {k: found for k, v in value.items() if (found := _unknowns(v)) is not False}
    if isinstance(value, list | tuple):
        return [_unknowns(element) for element in value]
    return isinstance(value, Unknown)


def _sensitive(typed: Typed) -> Any:
    def walk(value: Value, type_: Type, path: Path) -> Any:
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
