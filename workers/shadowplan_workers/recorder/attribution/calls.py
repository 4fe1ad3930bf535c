"""A run's traffic as decoded calls, sorted by the type that they are about."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import msgpack

from shadowplan.addresses import Mode
from shadowplan.lifecycle import provider
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.lifecycle.provider import VALUE_FIELDS, Message
from shadowplan.providers import wire
from shadowplan.providers.schemas import ProviderSchemas
from shadowplan.records.events import Call
from shadowplan.values import exact_json
from shadowplan.values.schema import Schema
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import WireValue
from shadowplan_workers.recorder.matching import likeness
from shadowplan_workers.recorder.proxy.traffic import Connection, RawCall, Traffic, message_in

NO_ANSWER = "The provider gave no answer."

_ABOUT_DATA = (provider.VALIDATE_DATA, provider.READ_DATA)


class TypeCalls:
    """One type of one provider, with its calls. Each value is decoded only once."""

    def __init__(self, source: str, mode: Mode, name: str, schema: Schema) -> None:
        self.source, self.mode, self.name, self.schema = source, mode, name, schema
        self.calls: dict[str, list[SeenCall]] = {}
        self._values: dict[bytes | str | None, tuple[WireValue, Hashable]] = {}

    def made(self, method: str, *, applying: bool | None = None) -> list["SeenCall"]:
        return [seen for seen in self.calls.get(method, ()) if applying in (None, seen.applying)]

    def value(self, data: bytes | str | None) -> WireValue:
        """Decode a value. One that does not fit the schema is null."""
        return self._read(data)[0]

    def likeness(self, data: bytes | str | None) -> Hashable:
        return self._read(data)[1]

    def canonical(self, data: bytes | str) -> bytes | str:
        value = self.value(data)
        return data if value is None else self.schema.codec.encode(value)

    def validation(self, config: bytes) -> "SeenCall | None":
        return self._validations.get(config)

    def first_upgrade(self, stored: StoredObject) -> "SeenCall | None":
        """Find a stored object's upgrade. It depends only on its request, so twins share it."""
        raw = {"json": stored.attributes} if stored.attributes else {"flatmap": stored.flatmap}
        return self._first_upgrades.get(self._stored_key(stored.schema_version, raw))

    def upgrade_to(self, state: bytes) -> "SeenCall | None":
        """Find the last upgrade that gave this value."""
        return self._upgrades_to.get(self.schema.codec.encode(self.value(state)))

    @cached_property
    def upgraded_again(self) -> dict[Hashable, Hashable]:
        """Map each refreshed object to what it became when the apply upgraded it once more."""
        return {
            self.likeness(_json_in(seen.raw("raw_state") or {})): seen.likeness("upgraded_state")
            for seen in self.made(provider.UPGRADE, applying=True)
        }

    @cached_property
    def _validations(self) -> dict[bytes, "SeenCall"]:
        method = provider.VALIDATE_DATA if self.mode == "data" else provider.VALIDATE
        return {seen.raw("config"): seen for seen in self.made(method)}

    @cached_property
    def _first_upgrades(self) -> dict[Hashable, "SeenCall"]:
        return {
            self._stored_key(seen.raw("version") or 0, seen.raw("raw_state") or {}): seen
            for seen in reversed(self.made(provider.UPGRADE, applying=False))
        }

    @cached_property
    def _upgrades_to(self) -> dict[bytes, "SeenCall"]:
        encode = self.schema.codec.encode
        return {encode(seen.value("upgraded_state")): seen for seen in self.made(provider.UPGRADE)}

    def _stored_key(self, version: int, raw: Message) -> Hashable:
        """Return a key for a stored object. Like the tool, it drops undeclared attributes."""
        written = _json_in(raw)
        if version == self.schema.version and (value := self.value(written)):
            return self.schema.codec.encode(value)
        tree = exact_json.loads(written) if written else raw.get("flatmap")
        return version, json.dumps(tree, sort_keys=True, default=str)

    def _read(self, data: bytes | str | None) -> tuple[WireValue, Hashable]:
        if data not in self._values:
            try:
                value = self.schema.codec.decode(data)
            except TypeMismatch:
                value = None
            self._values[data] = value, likeness(value)
        return self._values[data]


@dataclass(eq=False)
class SeenCall:
    call: Call
    kind: TypeCalls
    settings: bytes  # The provider's config, credentials and all.
    started: int
    applying: bool  # It was made while applying, not while planning.

    @cached_property
    def signature(self) -> Hashable:
        """A key that equal calls share, whichever order Go wrote their maps and lists in."""
        answer = dict(self.response)
        for name in VALUE_FIELDS & answer.keys():
            answer[name] = self.kind.canonical(answer[name])
        for name in {"requires_replace", "diagnostics"} & answer.keys():
            answer[name] = sorted(map(repr, answer[name]))
        packed: bytes = msgpack.packb((self.settings, self.call.request, answer))
        return packed

    @property
    def response(self) -> Message:
        return self.call.response or {}

    @property
    def failed(self) -> bool:
        said = self.response.get("diagnostics", ())
        return self.call.response is None or any(
            diagnostic["severity"] == "error" for diagnostic in said
        )

    def raw(self, name: str) -> Any:
        """Return a field of the request, or else of the response."""
        return self.call.request.get(name) or self.response.get(name)

    def value(self, name: str) -> WireValue:
        return self.kind.value(self.raw(name))

    def likeness(self, name: str) -> Hashable:
        return self.kind.likeness(self.raw(name))


@dataclass
class Calls:
    schemas: dict[str, ProviderSchemas] = field(default_factory=dict)
    settings: dict[str, set[bytes]] = field(default_factory=dict)  # By source.
    kinds: dict[tuple[str, Mode, str], TypeCalls] = field(default_factory=dict)

    def kind(self, source: str, mode: Mode, name: str) -> TypeCalls | None:
        """Return a type's calls, or None if its provider did not go through the proxy."""
        key = (source, mode, name)
        if key not in self.kinds and (schemas := self.schemas.get(source)):
            schema = schemas.data_source(name) if mode == "data" else schemas.resource(name)
            if schema:
                self.kinds[key] = TypeCalls(source, mode, name, schema)
        return self.kinds.get(key)


def read_calls(traffic: Traffic, *, only_applies: bool) -> Calls:
    """Decode a run's traffic. `only_applies` is for a saved plan, whose run plans nothing first."""
    calls = Calls(_schemas(traffic))
    applies = (raw.connection.opened for raw in traffic.calls if raw.method.name == provider.APPLY)
    applying_from = 0 if only_applies else min(applies, default=float("inf"))
    settings: dict[Connection, bytes] = {}
    decode = cache(_decode)
    for raw in traffic.calls:
        name, connection = raw.method.name, raw.connection
        # The walk that only validates has no values yet, and so belongs to no instance.
        if name != provider.CONFIGURE and connection not in settings:
            continue
        request = decode(raw.method.request, message_in(raw.request))
        if request is None:
            continue
        mode: Mode = "data" if name in _ABOUT_DATA else "managed"
        if name == provider.CONFIGURE:
            settings[connection] = request.get("config", b"")
            calls.settings.setdefault(connection.source, set()).add(settings[connection])
        elif kind := calls.kind(connection.source, mode, request.get("type_name", "")):
            call = _call(raw, request, decode(raw.method.response, message_in(raw.response)))
            applying = raw.started >= applying_from
            seen = SeenCall(call, kind, settings[connection], raw.started, applying)
            kind.calls.setdefault(name, []).append(seen)
    return calls


def _json_in(raw_state: Message) -> str:
    return bytes(raw_state.get("json", b"")).decode(errors="replace")


def _call(raw: RawCall, request: Message, response: Message | None) -> Call:
    return Call(
        method=raw.method.name,
        request=request,
        response=response,
        failure=NO_ANSWER if response is None else "",
        micros=max(0, raw.ended - raw.started) // 1000,
    )


def _schemas(traffic: Traffic) -> dict[str, ProviderSchemas]:
    def answer(call: RawCall | None) -> Message | None:
        return _decode(call.method.response, message_in(call.response)) if call else None

    found = {}
    for (source, name), call in traffic.schema_calls.items():
        if name == wire.GET_SCHEMA and (schemas := answer(call)):
            protocol = 5 if call.method.path.startswith("/tfplugin5") else 6
            identities = answer(traffic.schema_calls.get((source, wire.GET_IDENTITY_SCHEMAS)))
            found[source] = ProviderSchemas.from_responses(protocol, schemas, identities)
    return found


def _decode(form: wire.MessageCodec, data: bytes | None) -> Message | None:
    if data is None:
        return None
    message = form.decode(data)
    return message | {name: _unrefined(message[name]) for name in VALUE_FIELDS & message.keys()}


def _unrefined(value: bytes | str) -> bytes | str:
    """Drop the refinements of unknown values, since plan JSON has none to match them by."""
    if isinstance(value, str) or b"\x0c" not in value:
        return value
    refined = []

    def plain(code: int, _: bytes) -> msgpack.ExtType:
        refined.append(code)
        return msgpack.ExtType(0, b"\x00")

    try:
        tree = msgpack.unpackb(value, ext_hook=plain)
    except (ValueError, TypeError, msgpack.UnpackException):
        return value
    return bytes(msgpack.packb(tree)) if any(refined) else value
