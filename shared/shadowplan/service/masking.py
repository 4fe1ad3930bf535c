"""What a caller without the right `secrets` gets in place of JSON that holds values.

A value is replaced if it is marked as sensitive, or if it holds a copy of one of the stack's
secrets. Text for people needs nothing from here, since it is masked for every caller.
"""

from collections.abc import Callable
from typing import Any

from shadowplan.lifecycle.secret_maps import is_copy
from shadowplan.lifecycle.sensitivity import HIDDEN

Json = dict[str, Any]
Hider = Callable[[str], str]  # It takes a stack's secrets out of a text.

_MASKED_OUTPUT = {"sensitive": True, "masked": True, "type": "string", "value": HIDDEN}


def masked_outputs(outputs: Json, hidden: Hider) -> Json:
    """Mask outputs as a state file has them. Each that was replaced says `"masked": true`."""
    shown = {}
    for name, output in outputs.items():
        value = output["value"]
        holds_copy = _has_mark([_copy_marks(value, hidden)])
        is_secret = output.get("sensitive") or holds_copy or _holds_secret(value, hidden)
        shown[name] = _MASKED_OUTPUT if is_secret else output
    return shown


def masked_plan_json(document: Json, hidden: Hider) -> Json:
    """Mask a plan's JSON, which is changed in place. Its shape stays, so policies can read it."""
    for entry in (*document["resource_changes"], *document["resource_drift"]):
        _mask_change(entry["change"], hidden)
    for change in document["output_changes"].values():
        _mask_change(change, hidden)
    marks = {
        (entry["address"], entry.get("deposed", "")): _marks_of(entry["change"])
        for entry in document["resource_changes"]
    }
    for values in (document["planned_values"], document["prior_state"]["values"]):
        _mask_module(values["root_module"], marks, hidden)
        for name, output in values.get("outputs", {}).items():
            if "value" in output:
                output_marks = _marks_of(document["output_changes"][name])
                output_marks.append(_copy_marks(output["value"], hidden))
                output["value"] = _masked(output["value"], output_marks, hidden)
                if _has_mark(output_marks) or _holds_mask(output["value"]):
                    output.pop("type", None)  # An object's type spells out its keys.
    root = document.get("configuration", {}).get("root_module", {})
    for name, variable in document.get("variables", {}).items():
        is_sensitive = bool(root.get("variables", {}).get(name, {}).get("sensitive"))
        variable["value"] = _masked(variable["value"], [is_sensitive], hidden)
    _mask_literals(document.get("configuration", {}))
    shown: Json = _hidden_everywhere(document, hidden)
    return shown


def _hidden_everywhere(tree: Any, hidden: Hider) -> Any:
    """Take secrets out of all other text too, such as keys and the ids of imports."""
    if isinstance(tree, dict):
        return {hidden(key): _hidden_everywhere(part, hidden) for key, part in tree.items()}
    if isinstance(tree, list | tuple):
        return [_hidden_everywhere(part, hidden) for part in tree]
    return hidden(tree) if isinstance(tree, str) else tree


def _marks_of(change: Json) -> list[Any]:
    """Return the marks of both sides, since what is sensitive on either is hidden on both."""
    return [change["before_sensitive"], change["after_sensitive"]]


def _mask_change(change: Json, hidden: Hider) -> None:
    copies = [_copy_marks(change.get(side), hidden) for side in ("before", "after")]
    marks = [*_marks_of(change), *copies]
    for side in ("before", "after"):
        if side in change:
            change[side] = _masked(change[side], marks, hidden)
    for tree in ("after_unknown", "before_sensitive", "after_sensitive"):
        change[tree] = _without_secret_keys(change[tree], marks)
    if "replace_paths" in change:
        change["replace_paths"] = [_public_part(path, marks) for path in change["replace_paths"]]


def _mask_module(module: Json, marks: dict[tuple[str, str], list[Any]], hidden: Hider) -> None:
    for resource in module.get("resources", ()):
        of_change = marks.get((resource["address"], resource.get("deposed_key", "")), [])
        own = [resource["sensitive_values"], *of_change, _copy_marks(resource["values"], hidden)]
        resource["values"] = _masked(resource["values"], own, hidden)
        resource["sensitive_values"] = _without_secret_keys(resource["sensitive_values"], own)
    for child in module.get("child_modules", ()):
        _mask_module(child, marks, hidden)


def _masked(value: Any, marks: list[Any], hidden: Hider) -> Any:
    """Replace each part of a value at which one of the trees in `marks` has `true`."""
    if value is None:
        return None
    if any(mark is True for mark in marks):
        return HIDDEN
    if isinstance(value, dict):
        return {key: _masked(part, _below(marks, key), hidden) for key, part in value.items()}
    if isinstance(value, list):
        return [_masked(part, _below(marks, at), hidden) for at, part in enumerate(value)]
    return HIDDEN if _holds_secret(value, hidden) else value


def _copy_marks(value: Any, hidden: Hider) -> Any:
    """Return a tree of flags that has `true` at each copy of a sensitive map."""
    if isinstance(value, dict):
        return is_copy(value, hidden) or {key: _copy_marks(value[key], hidden) for key in value}
    return [_copy_marks(part, hidden) for part in value] if isinstance(value, list) else False


def _without_secret_keys(tree: Any, marks: list[Any]) -> Any:
    """Fold a tree of flags where it enters a sensitive value, since a map's keys are secret too."""
    if any(mark is True for mark in marks) and isinstance(tree, dict | list):
        return _has_mark([tree])
    if isinstance(tree, dict):
        return {key: _without_secret_keys(part, _below(marks, key)) for key, part in tree.items()}
    if isinstance(tree, list):
        return [_without_secret_keys(part, _below(marks, at)) for at, part in enumerate(tree)]
    return tree


def _public_part(path: list[str | int], marks: list[Any]) -> list[str | int]:
    for depth, step in enumerate(path):
        if any(mark is True for mark in marks):
            return path[:depth]
        marks = _below(marks, step)
    return path


def _below(marks: list[Any], step: str | int) -> list[Any]:
    found = []
    for mark in marks:
        if isinstance(mark, dict):
            found.append(mark.get(step))
        elif isinstance(mark, list) and isinstance(step, int):
            found += mark[step : step + 1]
    return found


def _has_mark(trees: list[Any]) -> bool:
    return any(leaf is True for leaf in _leaves(trees))


def _holds_mask(value: Any) -> bool:
    return HIDDEN in _leaves(value)


def _holds_secret(value: Any, hidden: Hider) -> bool:
    texts = [str(leaf) for leaf in _leaves(value) if not isinstance(leaf, bool | None)]
    return any(hidden(text) != text for text in texts)


def _leaves(value: Any) -> list[Any]:
    """Return the scalars in a JSON value, and the keys of its objects."""
    if isinstance(value, dict):
        return [*value, *_leaves(list(value.values()))]
    if isinstance(value, list):
        return [leaf for part in value for leaf in _leaves(part)]
    return [value]


def _mask_literals(configuration: Any) -> None:
    """Mask the values that are written in the files. No mark says which of them are secret."""
    if isinstance(configuration, list):
        for part in configuration:
            _mask_literals(part)
    elif isinstance(configuration, dict):
        for key, part in configuration.items():
            # A variable or an attribute may itself be named "default".
            is_default = key == "default" and configuration.get("sensitive") is True
            if key == "constant_value" or is_default:
                configuration[key] = HIDDEN
            else:
                _mask_literals(part)
