"""Answering the provider protocol's calls from a Python provider's declarations.

Whatever the author's code raises becomes an error diagnostic, with sensitive values scrubbed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shadowplan.errors import InputError, ProviderError
from shadowplan.lifecycle import provider as calls
from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff
from shadowplan.lifecycle.objects import to_state_path
from shadowplan.lifecycle.provider import Message
from shadowplan.lifecycle.sensitivity import scrub
from shadowplan.lifecycle.steps.customizing import refusal
from shadowplan.lifecycle.steps.normalize import normalize_blocks, unknown_as_null
from shadowplan.providers import wire
from shadowplan.providers.schemas import schema_response
from shadowplan.sdk.declarations import ID, Members, export
from shadowplan.sdk.diffing import forced_paths, ordinary_plan
from shadowplan.sdk.provider import Provider
from shadowplan.sdk.resource_data import ResourceData
from shadowplan.sdk.validation import config_problems
from shadowplan.values import exact_json
from shadowplan.values.blocks import empty_object
from shadowplan.values.codec import NULL
from shadowplan.values.paths import format_path
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Typed, WireValue, plain

_UNCONFIGURED = object()


@dataclass(frozen=True, slots=True)
class _Served:
    code: Any  # The author's class.
    members: Members
    schema: Schema


@dataclass(slots=True)
class _Call:
    """One call. Its response is filled in as it goes, so a failure still returns partial state."""

    served: _Served
    request: Message
    response: Message = field(default_factory=dict)
    seen: list[WireValue] = field(default_factory=list)

    def value(self, name: str) -> WireValue:
        self.seen.append(self.served.schema.codec.decode(self.request.get(name)))
        return self.seen[-1]

    def data(self, *, prior: WireValue, planned: WireValue) -> ResourceData:
        block, name = self.served.schema.block, self.request["type_name"]
        data = ResourceData(block, prior=prior, planned=planned, resource_type=name)
        self.seen.append(data)
        return data

    def state(self, base: WireValue, data: ResourceData) -> bytes:
        block = self.served.schema.block
        return block.codec.encode(normalize_blocks(block, unknown_as_null(base | data.written)))

    def path(self, path: Path) -> list[str | int]:
        steps = to_state_path(path, self.served.schema.block.type)
        return [
            wire.MapKey(step) if kind == "index" and isinstance(step, str) else step
            for kind, step in steps
        ]


class ProviderAdapter:
    """Makes a Python provider answer calls as the engine makes them, from any thread."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._client: Any = _UNCONFIGURED
        self._own = _Served(None, provider.schema, Schema(block=export(provider.schema)))
        self._resources = {
            name: _serve(code, code.version) for name, code in provider.resources.items()
        }
        self._data_sources = {name: _serve(code, 0) for name, code in provider.data_sources.items()}
        self.resource_schemas = {name: served.schema for name, served in self._resources.items()}
        self.data_source_schemas = {
            name: served.schema for name, served in self._data_sources.items()
        }
        self._handlers: dict[str, tuple[Callable[[_Call], None], dict[str, _Served]]] = {
            calls.VALIDATE_PROVIDER: (self._validate, {"": self._own}),
            calls.CONFIGURE: (self._configure, {"": self._own}),
            calls.VALIDATE: (self._validate, self._resources),
            calls.UPGRADE: (self._upgrade, self._resources),
            calls.READ: (self._read, self._resources),
            calls.PLAN: (self._plan, self._resources),
            calls.APPLY: (self._apply, self._resources),
            calls.IMPORT: (self._import, self._resources),
            calls.VALIDATE_DATA: (self._validate, self._data_sources),
            calls.READ_DATA: (self._read_data, self._data_sources),
        }

    def call(self, method: str, request: Message) -> Message:
        if method == wire.GET_SCHEMA:
            return schema_response(
                self._own.schema, self.resource_schemas, self.data_source_schemas
            )
        if method not in self._handlers:
            return {}  # There are no identities, and calls in flight are left to finish.
        handle, types = self._handlers[method]
        name = request.get("type_name", "")
        if name not in types:
            return {"diagnostics": [{"severity": "error", "summary": f"There is no type {name}"}]}
        call = _Call(types[name], request)
        try:
            handle(call)
        except (Exception, SystemExit) as error:
            _add_error(call, refusal(error))
        return call.response

    def _code(self, call: _Call) -> Any:
        if self._client is _UNCONFIGURED:
            raise ProviderError("The provider has not been configured.")
        return call.served.code(self._client)

    def _validate(self, call: _Call) -> None:
        for problem in config_problems(call.served.members, call.value("config")):
            place = format_path(problem.path, call.served.schema.block.type)
            _add_error(call, f"Invalid {place}: {problem.reason}", problem.path)

    def _configure(self, call: _Call) -> None:
        config = call.value("config") or empty_object(call.served.schema.block)
        settings = ordinary_plan(call.served.members, prior=None, config=config)
        call.seen.append(settings)
        self._client = self._provider.configure(plain(settings))

    def _upgrade(self, call: _Call) -> None:
        code, schema = call.served.code, call.served.schema
        if "json" not in call.request.get("raw_state", {}):
            raise InputError("The state is in the flat form of Terraform 0.11, which is not read.")
        attributes = exact_json.loads(call.request["raw_state"]["json"])
        for version in range(call.request.get("version", 0), schema.version):
            if version not in code.upgraders:
                raise InputError(f"There is no upgrader from schema version {version}.")
            attributes = code.upgraders[version](attributes)
        value = schema.codec.from_json(exact_json.dumps(attributes))
        call.response["upgraded_state"] = schema.codec.encode(normalize_blocks(schema.block, value))

    def _read(self, call: _Call) -> None:
        state = call.value("current_state")
        data = call.data(prior=state, planned=state)
        self._code(call).read(data)
        gone = "id" in data.written and not data.id
        call.response["new_state"] = NULL if gone else call.state(state, data)

    def _read_data(self, call: _Call) -> None:
        config = ordinary_plan(call.served.members, prior=None, config=call.value("config"))
        data = call.data(prior=None, planned=unknown_as_null(config))
        self._code(call).read(data)
        call.response["state"] = call.state(config, data)

    def _plan(self, call: _Call) -> None:
        served, prior, config = call.served, call.value("prior_state"), call.value("config")
        if config is None:
            call.response["planned_state"] = NULL
            return
        diff = ResourceDiff(
            served.schema.block,
            prior=prior,
            planned=ordinary_plan(served.members, prior=prior, config=config),
            resource_type=call.request["type_name"],
        )
        self._code(call).customize_diff(diff)
        planned, paths, _ = diff.edits()
        call.response["planned_state"] = served.schema.codec.encode(planned)
        if prior is not None:
            forced = [*paths, *forced_paths(served.members, prior=prior, planned=planned)]
            call.response["requires_replace"] = list(map(call.path, dict.fromkeys(forced)))

    def _apply(self, call: _Call) -> None:
        prior, planned = call.value("prior_state"), call.value("planned_state")
        data = call.data(prior=prior, planned=unknown_as_null(planned or prior))
        code = self._code(call)
        if prior is None:
            operation = code.create
        elif planned:
            operation = code.update
        else:
            operation = code.delete
        try:
            operation(data)
        except BaseException:
            # Without an id of its own making, a failed create may have met someone else's object.
            if prior is not None or data.written.get("id"):
                call.response["new_state"] = call.state(prior or planned, data)
            raise
        call.response["new_state"] = NULL if planned is None else call.state(planned, data)
        if prior is None and not data.id:
            raise ProviderError("create returned without setting data.id.")

    def _import(self, call: _Call) -> None:
        empty = empty_object(call.served.schema.block)
        base = unknown_as_null(ordinary_plan(call.served.members, prior=None, config=empty))
        base["id"] = call.request.get("id", "")
        data = call.data(prior=None, planned=base)
        self._code(call).import_state(data)
        imported = {"type_name": call.request["type_name"], "state": call.state(base, data)}
        call.response["imported_resources"] = [imported]


def _serve(code: Any, version: int) -> _Served:
    members = {"id": ID, **code.schema}
    return _Served(code, members, Schema(block=export(members), version=version))


def _add_error(call: _Call, message: str, path: Path = ()) -> None:
    block = call.served.schema.block
    blank = empty_object(block)
    values = [
        blank | seen.written if isinstance(seen, ResourceData) else seen for seen in call.seen
    ]
    summary = scrub(message, block, [Typed(block.type, value) for value in values])
    diagnostic = {"severity": "error", "summary": summary, "path": call.path(path)}
    call.response.setdefault("diagnostics", []).append(diagnostic)
