"""`terraform_remote_state`. Where the outputs come from is the caller's business."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shadowplan.errors import InputError
from shadowplan.language.problems import printable
from shadowplan.lifecycle.provider import Message
from shadowplan.providers.backends import settings
from shadowplan.values.paths import path_order
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan.values.types import DYNAMIC, Path, TypeMismatch, object_of
from shadowplan.values.wire_value import Dynamic, Typed, WireUnknown, WireValue, bare, plain
from shadowplan.values.wrappers import concrete_form


class FoundState(NamedTuple):
    outputs: Mapping[str, Typed]
    warning: str = ""


# It is given a backend, its config as plain data and a workspace. It raises one of our errors.
ReadOutputs = Callable[[str, dict[str, Any], str], FoundState]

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
_OWN_SETTINGS = {"local": ("path", "workspace_dir"), "shadowplan": ("stack",)}


def no_states(backend: str, config: dict[str, Any], workspace: str) -> FoundState:
    raise InputError("terraform_remote_state can be read only by a run of its own stack")


def abandoned_warning(stack: str, *, is_current: bool) -> str:
    """Tell a reader that its state's stack was taken over. With no `stack`, that is not named."""
    which = f"the stack {stack}" if stack else "its stack"
    answer = "The stack's current outputs are used" if is_current else "Its outputs may be stale"
    return (
        f"This state was abandoned when {which} moved in to shadowplan. {answer}. Read the stack "
        'with backend = "shadowplan", or from another tool with backend = "http"'
    )


def validate(request: Message) -> Message:
    _check(SCHEMA.codec.decode(request["config"]))
    return {}


def read(request: Message, read_outputs: ReadOutputs) -> Message:
    given = SCHEMA.codec.decode(request["config"])
    _check(given)
    config = _without_nulls(plain(given["config"]))
    found = read_outputs(given["backend"], config, given["workspace"] or "default")
    value, marks = with_outputs(given, found.outputs)
    response: Message = {"state": SCHEMA.codec.encode(value)}
    if marks:
        response["sensitive_paths"] = [list(path) for path in marks]
    if found.warning:
        response["diagnostics"] = [{"severity": "warning", "summary": found.warning}]
    return response


def with_outputs(given: WireValue, found: Mapping[str, Typed]) -> tuple[WireValue, list[Path]]:
    """Return the data source's value under a state's outputs, and its sensitive paths."""
    outputs = _members(given["defaults"])
    marks: list[Path] = []
    for name, output in found.items():
        outputs[name] = concrete_form(output.type, output.value)
        marks += [("outputs", name, *path) for path in output.sensitive]
    credentials = settings.credential_paths(_without_nulls(plain(given["config"])))
    marks += [("config", *path) for path in credentials]
    whole = Dynamic(
        object_of({name: output.type for name, output in outputs.items()}),
        {name: output.value for name, output in outputs.items()},
    )
    return given | {"outputs": whole}, sorted(marks, key=path_order)


def _check(given: WireValue) -> None:
    for name in ("config", "defaults"):
        if isinstance(given[name], Dynamic) and given[name].type.kind not in ("object", "map"):
            raise TypeMismatch(f'"{name}" must be an object', (name,))
    backend, config = given["backend"], bare(given["config"])
    if isinstance(backend, WireUnknown):
        return
    if backend not in _OWN_SETTINGS and backend not in settings.SETTINGS:
        known = ", ".join(sorted([*_OWN_SETTINGS, *settings.SETTINGS]))
        raise TypeMismatch(
            printable(
                f'The backend "{backend}" cannot be read. Those that can are {known}. Record that '
                'stack or move it in, then use backend = "shadowplan" and config = { stack = … }'
            ),
            ("backend",),
        )
    if isinstance(config, WireUnknown):
        return
    if backend in _OWN_SETTINGS:
        _check_own_settings(backend, _without_nulls(config))
    else:
        settings.check_names(backend, _without_nulls(config))


def _check_own_settings(backend: str, config: Mapping[str, WireValue]) -> None:
    allowed = _OWN_SETTINGS[backend]
    for name, value in config.items():
        if name not in allowed or not isinstance(value, str | WireUnknown):
            names = " and ".join(f'"{name}"' for name in allowed)
            raise TypeMismatch(f'The backend "{backend}" takes only {names}, as text', ("config",))
    if backend == "shadowplan" and not config:
        raise TypeMismatch('Name the stack to read: config = { stack = "network" }', ("config",))


def _without_nulls(config: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (config or {}).items() if value is not None}


def _members(value: WireValue) -> dict[str, Dynamic]:
    members = bare(value) or {}
    return {
        name: Dynamic(value.type.child(name) or DYNAMIC, member) for name, member in members.items()
    }
