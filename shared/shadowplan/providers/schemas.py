"""A provider's schemas: their protobuf form, and their copy in the cache.

They are kept as the provider sent them, and a type is parsed when it is first used. So a large
provider costs little time or memory.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from shadowplan.errors import ProviderError
from shadowplan.lifecycle.functions import Parameter, Signature
from shadowplan.lifecycle.provider import Message, ProviderProtocol
from shadowplan.providers import wire
from shadowplan.providers.cache import remember
from shadowplan.providers.environment import telling_variables
from shadowplan.providers.proto import calls_pb2
from shadowplan.values import exact_json
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested, Nesting, Schema
from shadowplan.values.types import TypeMismatch, type_from_json, type_to_json

_NESTINGS: dict[int, Nesting] = {1: "single", 2: "list", 3: "set", 4: "map", 5: "group"}
_FLAGS = ("required", "optional", "computed", "sensitive", "write_only")
_KEPT_ENVIRONMENTS = 4


class _Sent(msgspec.Struct, frozen=True):
    protocol: int
    provider: memoryview
    resources: dict[str, memoryview]
    data_sources: dict[str, memoryview]
    identities: dict[str, memoryview]
    ephemerals: dict[str, memoryview]
    functions: dict[str, memoryview]
    provider_meta: memoryview | None
    plan_destroy: bool
    schema_call_optional: bool


class ProviderSchemas:
    """One provider's schemas. A type always gives the same object, so its codecs compile once."""

    def __init__(self, sent: _Sent) -> None:
        self._sent = sent
        self._resources: dict[str, Schema] = {}
        self._data_sources: dict[str, Schema] = {}
        self._ephemerals: dict[str, Schema] = {}
        self._functions: dict[str, Signature] = {}
        self.resource_names = tuple(sent.resources)
        self.data_source_names = tuple(sent.data_sources)
        self.ephemeral_names = tuple(sent.ephemerals)
        # If not, a new process must be asked for its schemas before anything else.
        self.schema_call_optional = sent.schema_call_optional

    @classmethod
    def from_responses(
        cls, protocol: int, schemas: Message, identities: Message | None = None
    ) -> "ProviderSchemas":
        def views(response: Message, field: str) -> dict[str, memoryview]:
            return {name: memoryview(data) for name, data in response.get(field, {}).items()}

        capabilities = schemas.get("server_capabilities", {})
        meta = schemas.get("provider_meta")
        return cls(
            _Sent(
                protocol=protocol,
                provider=memoryview(schemas.get("provider", b"")),
                resources=views(schemas, "resource_schemas"),
                data_sources=views(schemas, "data_source_schemas"),
                identities=views(identities or {}, "identity_schemas"),
                ephemerals=views(schemas, "ephemeral_resource_schemas"),
                functions=views(schemas, "functions"),
                provider_meta=None if meta is None else memoryview(meta),
                plan_destroy=capabilities.get("plan_destroy", False),
                schema_call_optional=capabilities.get("get_provider_schema_optional", False),
            )
        )

    @classmethod
    def fetch(cls, provider: ProviderProtocol, protocol: int, name: str) -> "ProviderSchemas":
        responses = [
            provider.call(method, {}) for method in (wire.GET_SCHEMA, wire.GET_IDENTITY_SCHEMAS)
        ]
        for diagnostic in (found for each in responses for found in each.get("diagnostics", ())):
            if diagnostic["severity"] == "error":
                raise ProviderError(
                    f"Provider {name} could not give its schemas: {diagnostic['summary']!r}. "
                    "Try another version of it."
                )
        return cls.from_responses(protocol, *responses)

    @classmethod
    def load(cls, path: Path) -> "ProviderSchemas | None":
        try:
            return cls(msgspec.msgpack.decode(path.read_bytes(), type=_Sent))
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def save(self, path: Path) -> None:
        remember(path, msgspec.msgpack.encode(self._sent))
        with suppress(OSError):
            siblings = path.parent.glob(f"{path.name.partition('-')[0]}-*")
            for old in sorted(siblings, key=lambda file: file.stat().st_mtime)[
                :-_KEPT_ENVIRONMENTS
            ]:
                old.unlink()

    @cached_property
    def provider(self) -> Schema:
        return decode_schema(self._sent.protocol, bytes(self._sent.provider))

    @cached_property
    def provider_meta(self) -> Schema | None:
        sent = self._sent.provider_meta
        return None if sent is None else decode_schema(self._sent.protocol, bytes(sent))

    def resource(self, name: str) -> Schema | None:
        if name not in self._resources and name in self._sent.resources:
            schema = self._decode(self._sent.resources[name], plan_destroy=self._sent.plan_destroy)
            if name in self._sent.identities:
                with _well_formed():
                    schema = _with_identity(schema, bytes(self._sent.identities[name]))
            self._resources.setdefault(name, schema)
        return self._resources.get(name)

    def data_source(self, name: str) -> Schema | None:
        if name not in self._data_sources and name in self._sent.data_sources:
            self._data_sources.setdefault(name, self._decode(self._sent.data_sources[name]))
        return self._data_sources.get(name)

    def ephemeral(self, name: str) -> Schema | None:
        if name not in self._ephemerals and name in self._sent.ephemerals:
            self._ephemerals.setdefault(name, self._decode(self._sent.ephemerals[name]))
        return self._ephemerals.get(name)

    def function(self, name: str) -> Signature | None:
        if name not in self._functions and name in self._sent.functions:
            self._functions.setdefault(name, decode_function(bytes(self._sent.functions[name])))
        return self._functions.get(name)

    def _decode(self, data: memoryview, *, plan_destroy: bool = False) -> Schema:
        return msgspec.structs.replace(
            decode_schema(self._sent.protocol, bytes(data)),
            provider_meta=self._sent.provider_meta is not None,
            plan_destroy=plan_destroy,
        )


def cache_name(digest: str, environment: Mapping[str, str]) -> str:
    """Name the cached schemas. SDKv2 makes a setting optional once its variable is set."""
    telling = sorted(telling_variables(environment).items())
    return f"{digest}-{hashlib.sha256(json.dumps(telling).encode()).hexdigest()[:16]}"


def decode_schema(protocol: int, data: bytes) -> Schema:
    with _well_formed():
        message = wire.PROTOCOLS[protocol].Schema.FromString(data)
        return Schema(version=message.version, block=_read_block(message.block))


def decode_function(data: bytes) -> Signature:
    with _well_formed():
        return _read_function(data)


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (DecodeError, KeyError, ValueError, TypeMismatch):
        raise ProviderError(
            "A provider declared a malformed schema. Try another version of it."
        ) from None


def schema_response(
    provider: Schema,
    resources: Mapping[str, Schema],
    data_sources: Mapping[str, Schema],
    functions: Mapping[str, Signature] = MappingProxyType({}),
) -> Message:
    """Return what a protocol 6 server answers to GetProviderSchema."""
    return {
        "provider": _write_schema(provider),
        "resource_schemas": {name: _write_schema(schema) for name, schema in resources.items()},
        "data_source_schemas": {
            name: _write_schema(schema) for name, schema in data_sources.items()
        },
        "functions": {name: _write_function(signature) for name, signature in functions.items()},
        "server_capabilities": {
            "plan_destroy": any(schema.plan_destroy for schema in resources.values()),
            "get_provider_schema_optional": True,
        },
    }


def _with_identity(schema: Schema, data: bytes) -> Schema:
    message = calls_pb2.IdentitySchema.FromString(data)
    attributes = {
        declared.name: AttributeSchema(
            notation=json.loads(declared.type),
            required=declared.required_for_import,
            optional=declared.optional_for_import,
        )
        for declared in sorted(message.identity_attributes, key=lambda declared: declared.name)
    }
    identity = BlockSchema(attributes=attributes)
    return msgspec.structs.replace(schema, identity=identity, identity_version=message.version)


def _read_function(data: bytes) -> Signature:
    def parameter(declared: calls_pb2.Parameter) -> Parameter:
        type_ = type_from_json(json.loads(declared.type))
        return Parameter(
            declared.name, type_, declared.allow_null_value, declared.allow_unknown_values
        )

    message = calls_pb2.Function.FromString(data)
    variadic = message.HasField("variadic_parameter")
    return Signature(
        tuple(map(parameter, message.parameters)),
        type_from_json(json.loads(getattr(message, "return").type)),
        parameter(message.variadic_parameter) if variadic else None,
    )


def _write_function(signature: Signature) -> bytes:
    def parameter(declared: Parameter) -> Message:
        return {
            "name": declared.name,
            "type": exact_json.dumps(type_to_json(declared.type)),
            "allow_null_value": declared.allows_null,
            "allow_unknown_values": declared.allows_unknown,
        }

    fields: Message = {
        "parameters": list(map(parameter, signature.parameters)),
        "variadic_parameter": signature.variadic and parameter(signature.variadic),
        "return": {"type": exact_json.dumps(type_to_json(signature.returns))},
    }
    return calls_pb2.Function(**fields).SerializeToString()


def _read_block(block: Any) -> BlockSchema:
    blocks = {
        nested.type_name: Nested(
            nesting=_NESTINGS[nested.nesting],
            block=_read_block(nested.block),
            min_items=nested.min_items,
            max_items=nested.max_items,
        )
        for nested in sorted(block.block_types, key=lambda nested: nested.type_name)
    }
    return BlockSchema(attributes=_read_attributes(block), blocks=blocks)


def _read_attributes(owner: Any) -> dict[str, AttributeSchema]:
    declared = sorted(owner.attributes, key=lambda declared: declared.name)
    return {attribute.name: _read_attribute(attribute) for attribute in declared}


def _read_attribute(declared: Any) -> AttributeSchema:
    flags = {flag: getattr(declared, flag) for flag in _FLAGS}
    if declared.type or not hasattr(declared, "nested_type"):
        return AttributeSchema(notation=json.loads(declared.type), **flags)
    members = BlockSchema(attributes=_read_attributes(declared.nested_type))
    nested = Nested(nesting=_NESTINGS[declared.nested_type.nesting], block=members)
    return AttributeSchema(nested=nested, **flags)


def _write_schema(schema: Schema) -> bytes:
    message = wire.PROTOCOLS[6].Schema(version=schema.version, block=_write_block(schema.block))
    return bytes(message.SerializeToString())


def _write_block(block: BlockSchema) -> Message:
    block_types = [
        {
            "type_name": name,
            "block": _write_block(nested.block),
            "nesting": nested.nesting.upper(),
            "min_items": nested.min_items,
            "max_items": nested.max_items,
        }
        for name, nested in block.blocks.items()
    ]
    return {"attributes": _write_attributes(block), "block_types": block_types}


def _write_attributes(block: BlockSchema) -> list[Message]:
    return [_write_attribute(name, attribute) for name, attribute in block.attributes.items()]


def _write_attribute(name: str, attribute: AttributeSchema) -> Message:
    common = {"name": name} | {flag: getattr(attribute, flag) for flag in _FLAGS}
    if not attribute.nested:
        return common | {"type": exact_json.dumps(attribute.notation)}
    members = _write_attributes(attribute.nested.block)
    return common | {
        "nested_type": {"attributes": members, "nesting": attribute.nested.nesting.upper()}
    }
