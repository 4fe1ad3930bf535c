"""What the tool itself says about a run: its state before and after, and its plan."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from shadowplan.addresses import Address, ProviderRef, parse_module
from shadowplan.formats.state_file import StateFile, read_state
from shadowplan.language.forms import as_string
from shadowplan.language.problems import ConfigError
from shadowplan.language.syntax import parse_expression
from shadowplan.lifecycle.jobs import Action
from shadowplan.values.types import Path
from shadowplan.values.wire_value import (
    UNKNOWN,
    ValueSet,
    WireUnknown,
    WireValue,
    bare,
    children,
    text,
)
from shadowplan_workers.recorder.matching import likeness
from shadowplan_workers.recorder.tool.declarations import ConfigFacts

_KEY = re.compile(r'"(?:[^"\\]|\\.)*"')
_ACTIONS: dict[tuple[str, ...], Action] = {
    ("no-op",): "no-op",
    ("create",): "create",
    ("update",): "update",
    ("delete",): "delete",
    ("delete", "create"): "delete-create",
    ("create", "delete"): "create-delete",
    ("forget", "create"): "delete-create",
    ("create", "forget"): "create-delete",
}


@dataclass(frozen=True)
class PlanEntry:
    """One object in a plan. Its values are plain JSON, with UNKNOWN put back."""

    address: Address
    provider: ProviderRef
    after: Any
    sensitive: tuple[Path, ...]
    action: Action | None = None  # None if it is only forgotten, or is a data source's answer.
    reason: str = ""
    previous: str = ""  # Its address in the state, if it has moved.
    deposed: str = ""
    before: Any = None
    replace_paths: tuple[Path, ...] = ()
    importing: bool = False


@dataclass(frozen=True)
class StateAndPlan:
    before: StateFile
    after: StateFile | None  # None if the command writes no state.
    plan: list[PlanEntry] | None  # None for an apply that made its own plan, which it never saves.
    declarations: ConfigFacts
    changes_outputs: bool = False  # The plan does.
    succeeded: bool = True
    applies: bool = False  # It was to carry out whatever it planned.
    destroys: bool = False
    targeted: bool = False
    replaced: frozenset[str] = frozenset()  # The addresses after -replace.

    @property
    def plan_leaves_out_instances(self) -> bool:
        """Whether the plan is targeted or only refreshes, which a saved one shows no other way."""
        if self.plan is None:
            return False
        planned = {entry.previous or str(entry.address) for entry in self.plan}
        managed = [found for found in self.before.instances if found.address.mode == "managed"]
        return any(str(found.address) not in planned for found in managed)


def state_of(content: bytes, name: str) -> StateFile:
    return read_state(content, name) if content.strip() else StateFile("", 0, [])


def respelled(address: str) -> str:
    """Spell an address's keys as JSON does, where the tool has spelt them as HCL does."""
    return _KEY.sub(_as_json, address)


def _as_json(key: re.Match[str]) -> str:
    try:
        return json.dumps(as_string(parse_expression(key[0])), ensure_ascii=False)
    except ConfigError:
        return key[0]


def changes_outputs(plan: dict[str, Any]) -> bool:
    return any(change["actions"] != ["no-op"] for change in plan.get("output_changes", {}).values())


def read_plan(plan: dict[str, Any]) -> list[PlanEntry]:
    changes = [
        _entry(change) for change in plan.get("resource_changes", ()) if change["mode"] == "managed"
    ]
    root = plan.get("prior_state", {}).get("values", {}).get("root_module", {})
    configuration = plan.get("configuration", {})
    keys = dict(_provider_keys(configuration.get("root_module", {}), ()))

    def with_alias(entry: PlanEntry) -> PlanEntry:
        address = entry.address
        key = keys.get((".".join(address.module.path), address.mode, address.type, address.name))
        block = configuration.get("provider_config", {}).get(key, {})
        alias, module = block.get("alias", ""), block.get("module_address", "")
        return replace(entry, provider=ProviderRef(entry.provider.source, alias, module))

    return [with_alias(entry) for entry in (*changes, *_answers(root))]


def _provider_keys(module: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    for raw in module.get("resources", ()):
        yield (
            (".".join(path), raw["mode"], raw["type"], raw["name"]),
            raw.get("provider_config_key"),
        )
    for name, call in module.get("module_calls", {}).items():
        yield from _provider_keys(call.get("module", {}), (*path, name))


def agrees(written: Any, value: WireValue, *, later: bool = False) -> bool:
    """Whether plan JSON could have been written from this value, or, with `later`, become it."""
    value = bare(value)
    if isinstance(value, WireUnknown) or written is UNKNOWN:
        return written is UNKNOWN and (later or isinstance(value, WireUnknown))
    if isinstance(value, ValueSet):
        return later or likeness(value) == likeness(written)
    if isinstance(value, dict | list) and type(value) is type(written):
        mine, theirs = dict(children(value)), dict(children(written))
        return mine.keys() == theirs.keys() and all(
            agrees(theirs[step], member, later=later) for step, member in mine.items()
        )
    return bool(written == value)


def _entry(raw: dict[str, Any]) -> PlanEntry:
    change = raw["change"]
    return PlanEntry(
        address=_address(raw, raw.get("module_address", "")),
        provider=ProviderRef(raw["provider_name"]),
        action=_ACTIONS.get(tuple(change["actions"])),
        reason=raw.get("action_reason", ""),
        previous=respelled(raw.get("previous_address", "")),
        deposed=raw.get("deposed", ""),
        before=change.get("before"),
        after=_with_unknowns(change.get("after"), change.get("after_unknown")),
        sensitive=tuple(_flagged(change.get("after_sensitive"), ())),
        replace_paths=tuple(map(_named_steps, change.get("replace_paths", ()))),
        importing="importing" in change,
    )


def _answers(module: dict[str, Any]) -> Iterator[PlanEntry]:
    for raw in module.get("resources", ()):
        if raw["mode"] == "data":
            yield PlanEntry(
                address=_address(raw, module.get("address", "")),
                provider=ProviderRef(raw["provider_name"]),
                after=raw.get("values"),
                sensitive=tuple(_flagged(raw.get("sensitive_values"), ())),
            )
    for child in module.get("child_modules", ()):
        yield from _answers(child)


def _address(raw: dict[str, Any], module: str) -> Address:
    key = raw.get("index")
    key = text(key) if isinstance(key, str) else key
    return Address(raw["mode"], raw["type"], raw["name"], key, parse_module(module))


def _with_unknowns(value: Any, flags: Any) -> Any:
    if flags is True:
        return UNKNOWN
    if isinstance(value, dict) and isinstance(flags, dict):
        return value | {key: _with_unknowns(value.get(key), flag) for key, flag in flags.items()}
    if isinstance(value, list) and isinstance(flags, list) and len(value) == len(flags):
        return list(map(_with_unknowns, value, flags))
    return value


def _flagged(flags: Any, path: Path) -> Iterator[Path]:
    if flags is True:
        yield path
    else:
        for step, inner in children(flags):
            yield from _flagged(inner, (*path, step))


def _named_steps(steps: list[Any]) -> Path:
    odd = (index for index, step in enumerate(steps) if not isinstance(step, str | int))
    return tuple(steps[: next(odd, len(steps))])
