import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from shadowplan.errors import ProviderError
from shadowplan.lifecycle import provider as calls
from shadowplan.providers import proto, schemas, wire
from shadowplan.providers.plugin.process import PluginProcess
from shadowplan.providers.proto import calls_pb2
from shadowplan.providers.surroundings import plugin_environment
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested, Schema
from tests.recorder.vault import identity_response

PROTO = Path(proto.__file__).parent
ERROR = {"severity": "error", "summary": "no", "detail": "", "path": ["rule", 0, ""]}
WARNING = {"severity": "warning", "summary": "", "detail": "é", "path": []}


def test_the_generated_code_is_current(tmp_path):
    options = [f"-I{PROTO.parents[2]}", f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]
    command = [sys.executable, "-m", "grpc_tools.protoc", *options, *PROTO.glob("*.proto")]
    subprocess.run(command, check=True)

    def descriptors(folder):
        # The rest of each file changes with the generator's version.
        return {
            path.name: next(line for line in path.read_text().splitlines() if "AddSerial" in line)
            for path in folder.rglob("*_pb2.py")
        }

    assert len(descriptors(PROTO)) == 3
    assert descriptors(tmp_path) == descriptors(PROTO)


def disagreements(ours, theirs, seen):
    if (ours, theirs) in seen:
        return
    seen.add((ours, theirs))
    for field in ours.fields:
        real = theirs.fields_by_name.get(field.name)
        if not real or (real.number, real.is_repeated) != (field.number, field.is_repeated):
            yield field.full_name
        elif field.type != real.type:
            alike = [
                (FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_MESSAGE),
                (FieldDescriptor.TYPE_INT32, FieldDescriptor.TYPE_ENUM),
            ]
            if (field.type, real.type) not in alike:
                yield field.full_name
        elif field.message_type:
            yield from disagreements(field.message_type, real.message_type, seen)
        elif field.enum_type:
            named = {value.name: value.number for value in field.enum_type.values}
            yield from (v.name for v in real.enum_type.values if named.get(v.name) != v.number)


@pytest.mark.parametrize(("name", "protocol"), [("random", 5), ("restapi", 6)])
def test_our_messages_agree_with_a_real_providers_reflection(builds, name, protocol):
    process = PluginProcess(builds[name].command, plugin_environment(None, name), name)
    try:
        real = DescriptorPool(ProtoReflectionDescriptorDatabase(process.channel))
        service = real.FindServiceByName(f"tfplugin{protocol}.Provider")
        pairs = [
            (ours.DESCRIPTOR, real.FindMessageTypeByName(theirs))
            for ours, theirs in [
                (wire.PROTOCOLS[protocol].Schema, f"tfplugin{protocol}.Schema"),
                (calls_pb2.IdentitySchema, f"tfplugin{protocol}.ResourceIdentitySchema"),
                (calls_pb2.Printed, "plugin.StdioData"),
            ]
        ]
    finally:
        process.stop()
    for method in wire.methods(protocol).values():
        rpc = service.methods_by_name[method.path.rpartition("/")[2]]
        pairs += [(method.request.descriptor, rpc.input_type)]
        pairs += [(method.response.descriptor, rpc.output_type)]
    seen = set()
    assert [name for pair in pairs for name in disagreements(*pair, seen)] == []
    assert process.protocol == protocol and len(seen) > 40


@pytest.mark.parametrize("protocol", [5, 6])
@pytest.mark.parametrize(
    ("method", "side", "message"),
    [
        (calls.CONFIGURE, "request", {"terraform_version": "1.11.5", "config": b"\x80"}),
        (calls.VALIDATE, "request", {"client_capabilities": {"deferral_allowed": True}}),
        (calls.VALIDATE_PROVIDER, "response", {"diagnostics": [ERROR, WARNING]}),
        (calls.UPGRADE, "request", {"version": 2, "raw_state": {"json": b"{}"}}),
        (calls.UPGRADE, "request", {"raw_state": {"flatmap": {"a.#": "0", "id": "x"}}}),
        (calls.UPGRADE_IDENTITY, "response", {"upgraded_identity": '{"id":"é"}'}),
        (calls.READ, "request", {"current_state": b"\xc0", "current_identity": b"\x80"}),
        (calls.READ, "response", {"private": b"\xff", "deferred": {"reason": 0}}),
        (calls.PLAN, "response", {"requires_replace": [["a", 0], []], "legacy_type_system": True}),
        (calls.APPLY, "response", {"new_state": "null", "diagnostics": [ERROR]}),
        (calls.IMPORT, "response", {"imported_resources": [{"type_name": "a", "state": b"\x80"}]}),
    ],
)
def test_a_message_survives_the_wire(protocol, method, side, message):
    form = getattr(wire.methods(protocol)[method], side)
    assert form.decode(form.encode(message)) == message


def test_empty_fields_and_those_that_a_call_lacks_are_left_out():
    form = wire.methods(5)[calls.APPLY].request
    message = {"type_name": "a", "planned_private": b"", "config": None, "client_capabilities": {}}
    assert form.decode(form.encode(message)) == {"type_name": "a"}


def test_a_map_key_is_written_as_a_key_and_not_as_a_name():
    form = wire.methods(6)[calls.PLAN].response
    encoded = form.encode({"requires_replace": [["tags", wire.MapKey("k"), 0]]})
    steps = calls_pb2.PlanResponse.FromString(encoded).requires_replace[0].steps
    kinds = [step.WhichOneof("kind") for step in steps]
    assert kinds == ["attribute_name", "element_key_string", "element_key_int"]


def test_a_path_gives_the_method_under_its_protocol_6_name():
    assert wire.method_at("/tfplugin5.Provider/Configure").name == calls.CONFIGURE
    assert wire.method_at("/tfplugin6.Provider/Configure") is None
    assert wire.methods(5).keys() == wire.methods(6).keys()


def test_schemas_survive_the_wire_and_the_cache(tmp_path):
    secret = AttributeSchema(
        notation=["map", "string"], optional=True, sensitive=True, write_only=True
    )
    inner = BlockSchema(attributes={"secret": secret})
    block = BlockSchema(
        attributes={
            "rules": AttributeSchema(nested=Nested(nesting="set", block=inner), required=True)
        },
        blocks={"disk": Nested(nesting="list", block=inner, min_items=1, max_items=2)},
    )
    identity = BlockSchema(attributes={"id": AttributeSchema(notation="string", required=True)})
    thing = Schema(block=block, version=3, identity=identity, identity_version=1, plan_destroy=True)
    plain = Schema(block=inner)
    form = wire.methods(6)[wire.GET_SCHEMA].response
    response = form.decode(form.encode(schemas.schema_response(plain, {"a": thing}, {"a": plain})))
    sent = schemas.ProviderSchemas.from_responses(6, response, identity_response({"a": thing}))
    sent.save(tmp_path / "saved")
    loaded = schemas.ProviderSchemas.load(tmp_path / "saved")
    assert (loaded.provider, loaded.resource("a"), loaded.data_source("a")) == (plain, thing, plain)
    assert loaded.resource("a") is loaded.resource("a") and loaded.resource("b") is None


def test_a_malformed_schema_is_the_providers_fault():
    with pytest.raises(ProviderError, match="malformed schema"):
        schemas.decode_schema(6, b"\xff")
    sent = {"resource_schemas": {"a": b""}}, {"identity_schemas": {"a": b"\xff"}}
    with pytest.raises(ProviderError, match="malformed schema"):
        schemas.ProviderSchemas.from_responses(6, *sent).resource("a")
