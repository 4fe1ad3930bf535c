"""`terraform_remote_state`. Where the outputs come from is the caller's business."""

from collections.abc import Callable, Mapping
from typing import Any

from shadowplan.errors import InputError
from shadowplan.lifecycle.provider import Message
from shadowplan.values.paths import path_order
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan.values.types import DYNAMIC, Path, TypeMismatch, object_of
from shadowplan.values.wire_value import Dynamic, Typed, WireUnknown, WireValue, bare, plain
from shadowplan.values.wrappers import concrete_form

# From a backend, its config as plain data and a workspace. Raises one of our errors.
ReadOutputs = Callable[[str, dict[str, Any], str], Mapping[str, Typed]]

SCHEMA = Schema(
    block=BlockSchema(
        attributes={
            "backend": AttributeSchema(notation="string", required=True),
            "config": AttributeSchema(notation="dynamic", optional=True),
            "defaults": AttributeSchema(notation="dynamic", optional=True),
            "outputs": AttributeSchema(notation="dynamic", computed=True),
            "workspace": AttributeSchema(notation="string", optional=True),
        }
    )
)
_SETTINGS = {"local": ("path", "workspace_dir"), "shadowplan": ("stack",)}


def no_states(backend: str, config: dict[str, Any], workspace: str) -> Mapping[str, Typed]:
    raise InputError("terraform_remote_state can be read only by a run of its own stack")


def validate(request: Message) -> Message:
    _check(SCHEMA.codec.decode(request["config"]))
    return {}


def read(request: Message, read_outputs: ReadOutputs) -> Message:
    given = SCHEMA.codec.decode(request["config"])
    _check(given)
    settings = {k: v for k, v in (plain(given["config"]) or {}).items() if v is not None}
    found = read_outputs(given["backend"], settings, given["workspace"] or "default")
    value, marks = with_outputs(given, found)
    response: Message = {"state": SCHEMA.codec.encode(value)}
    if marks:
        response["sensitive_paths"] = [list(path) for path in marks]
    return response


def with_outputs(given: WireValue, found: Mapping[str, Typed]) -> tuple[WireValue, list[Path]]:
    """Return the data source's value under a state's outputs, and its sensitive paths."""
    outputs = _members(given["defaults"]) | {
        name: concrete_form(one.type, one.value) for name, one in found.items()
    }
    whole = Dynamic(
        object_of({name: one.type for name, one in outputs.items()}),
        {name: one.value for name, one in outputs.items()},
    )
    marks = [("outputs", name, *path) for name, one in found.items() for path in one.sensitive]
    return given | {"outputs": whole}, sorted(marks, key=path_order)


def _check(given: WireValue) -> None:
    for name in ("config", "defaults"):
        if isinstance(given[name], Dynamic) and given[name].type.kind not in ("object", "map"):
            raise TypeMismatch(f'"{name}" must be an object', (name,))
    backend, config = given["backend"], bare(given["config"])
    if isinstance(backend, WireUnknown):
        return
    if backend not in _SETTINGS:
        raise TypeMismatch(
            'Only the backends "local" and "shadowplan" can be read. Move that state in with '
            '`shadowplan state push`, then use backend = "shadowplan" and config = { stack = … }',
            ("backend",),
        )
    if isinstance(config, WireUnknown):
        return
    settings = {name: one for name, one in (config or {}).items() if one is not None}
    allowed = _SETTINGS[backend]
    if any(k not in allowed or not isinstance(v, str | WireUnknown) for k, v in settings.items()):
        names = " and ".join(f'"{name}"' for name in allowed)
        raise TypeMismatch(f'The backend "{backend}" takes only {names}, as text', ("config",))
    if backend == "shadowplan" and not settings:
        raise TypeMismatch('Name the stack to read: config = { stack = "network" }', ("config",))


def _members(value: WireValue) -> dict[str, Dynamic]:
    members = bare(value) or {}
    return {name: Dynamic(value.type.child(name) or DYNAMIC, one) for name, one in members.items()}
