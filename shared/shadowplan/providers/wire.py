"""Between protobuf and the dict messages that `lifecycle/provider.py` describes.

Converters are compiled from the descriptors, so a field added to a .proto file needs no code.
Both directions work for requests and responses: a server and a proxy use them too.

- A key that the message lacks is dropped, and so are fields that our .proto files leave out.
- A dict path does not tell attribute names from map keys. Writing takes text as a name, unless
  it is a `MapKey`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from shadowplan.lifecycle import provider
from shadowplan.lifecycle.provider import Message
from shadowplan.providers.proto import calls_pb2, tfplugin5_pb2, tfplugin6_pb2

GET_SCHEMA = "GetProviderSchema"
GET_IDENTITY_SCHEMAS = "GetResourceIdentitySchemas"
STOP = "StopProvider"

PROTOCOLS = {5: tfplugin5_pb2, 6: tfplugin6_pb2}
_RENAMED_IN_6 = {
    "GetSchema": GET_SCHEMA,
    "PrepareProviderConfig": provider.VALIDATE_PROVIDER,
    "ValidateResourceTypeConfig": provider.VALIDATE,
    "ValidateDataSourceConfig": provider.VALIDATE_DATA,
    "Configure": provider.CONFIGURE,
    "Stop": STOP,
}
_NOT_RECORDED = {
    provider.MOVE,
    provider.GET_FUNCTIONS,
    provider.CALL_FUNCTION,
    provider.VALIDATE_EPHEMERAL,
    provider.OPEN,
    provider.RENEW,
    provider.CLOSE,
}

Convert = Callable[[Any], Any]


class MapKey(str):
    """A path step into a map. OpenTofu and Terraform resolve names in objects only."""


class MessageCodec:
    """One protobuf message type."""

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self._class = GetMessageClass(descriptor)
        self._read, self._write = _converters(descriptor)

    def encode(self, message: Message) -> bytes:
        return self._class(**self._write(message)).SerializeToString()

    def decode(self, data: bytes) -> Message:
        """Decode a message, or raise protobuf's DecodeError."""
        message: Message = self._read(self._class.FromString(data))
        return message


@dataclass(frozen=True, slots=True)
class Method:
    name: str  # As protocol 6 has it.
    path: str  # Such as /tfplugin5.Provider/Configure.
    request: MessageCodec
    response: MessageCodec


@cache
def methods(protocol: int) -> dict[str, Method]:
    """Return a protocol's methods, by the names that protocol 6 gives them."""
    found = [
        Method(
            _RENAMED_IN_6.get(rpc.name, rpc.name),
            f"/tfplugin{protocol}.Provider/{rpc.name}",
            MessageCodec(rpc.input_type),
            MessageCodec(rpc.output_type),
        )
        for rpc in PROTOCOLS[protocol].DESCRIPTOR.services_by_name["Provider"].methods
    ]
    return {method.name: method for method in found}


def method_at(path: str) -> Method | None:
    """Return the method at a gRPC path, if it is one that the recorder follows."""
    return _by_path().get(path)


@cache
def _by_path() -> dict[str, Method]:
    every = (method for protocol in PROTOCOLS for method in methods(protocol).values())
    return {method.path: method for method in every if method.name not in _NOT_RECORDED}


@cache
def _converters(descriptor: Descriptor) -> tuple[Convert, Convert]:
    """Return a reader of protobuf messages, and a writer of their constructor's arguments."""
    if descriptor.name in _SPECIAL:
        return _SPECIAL[descriptor.name]
    pairs = {field: _field_converters(field) for field in descriptor.fields}
    readers = {field: (field.name, pair[0]) for field, pair in pairs.items()}
    writers = {field.name: pair[1] for field, pair in pairs.items()}

    def read(message: Any) -> Message:
        plain = {}
        for field, value in message.ListFields():
            name, convert = readers[field]
            plain[name] = convert(value) if convert else value
        return plain

    def write(message: Message) -> Message:
        return {
            name: convert(value) if (convert := writers[name]) else value
            for name, value in message.items()
            if value is not None and name in writers
        }

    return read, write


def _field_converters(field: FieldDescriptor) -> tuple[Convert | None, Convert | None]:
    if field.message_type is None:
        return (list if field.is_repeated else None), None
    if field.message_type.GetOptions().map_entry:
        # Protobuf's maps come in no fixed order.
        return (lambda entries: dict(sorted(entries.items()))), None
    read, write = _converters(field.message_type)
    if field.is_repeated:
        return (lambda items: list(map(read, items))), (lambda items: list(map(write, items)))
    return read, write


def _read_value(value: calls_pb2.DynamicValue) -> bytes | str:
    return value.msgpack or value.json.decode(errors="replace") or b""


def _write_value(value: bytes | str) -> Message:
    return {"json": value.encode()} if isinstance(value, str) else {"msgpack": value}


def _read_path(path: calls_pb2.Path) -> list[str | int]:
    return [getattr(step, step.WhichOneof("kind") or "attribute_name") for step in path.steps]


def _write_path(path: list[str | int]) -> Message:
    return {"steps": [{_step_kind(step): step} for step in path]}


def _step_kind(step: str | int) -> str:
    if isinstance(step, int):
        return "element_key_int"
    return "element_key_string" if isinstance(step, MapKey) else "attribute_name"


def _read_diagnostic(diagnostic: calls_pb2.Diagnostic) -> Message:
    return {
        "severity": "warning" if diagnostic.severity == diagnostic.WARNING else "error",
        "summary": diagnostic.summary,
        "detail": diagnostic.detail,
        "path": _read_path(diagnostic.attribute),
    }


def _write_diagnostic(diagnostic: Message) -> Message:
    return {
        "severity": diagnostic.get("severity", "error").upper(),
        "summary": diagnostic.get("summary"),
        "detail": diagnostic.get("detail"),
        "attribute": _write_path(diagnostic["path"]) if diagnostic.get("path") else None,
    }


_SPECIAL: dict[str, tuple[Convert, Convert]] = {
    "DynamicValue": (_read_value, _write_value),
    "Identity": (
        lambda identity: _read_value(identity.identity_data),
        lambda value: {"identity_data": _write_value(value)},
    ),
    "Path": (_read_path, _write_path),
    "Diagnostic": (_read_diagnostic, _write_diagnostic),
    # Its presence is what counts, so it is never an empty dict.
    "Deferred": (lambda deferred: {"reason": deferred.reason}, dict),
}
