"""`terraform_data`: an object that exists only in the state."""

import uuid

import msgpack

from shadowplan.errors import InputError
from shadowplan.lifecycle.provider import Message
from shadowplan.values.codec import NULL, Codec
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan.values.types import STRING, TypeMismatch, map_of, object_of
from shadowplan.values.wire_value import UNKNOWN, Dynamic, WireUnknown, WireValue, bare

SCHEMA = Schema(
    block=BlockSchema(
        attributes={
            "id": AttributeSchema(notation="string", computed=True),
            "input": AttributeSchema(notation="dynamic", optional=True),
            "output": AttributeSchema(notation="dynamic", computed=True),
            "triggers_replace": AttributeSchema(notation="dynamic", optional=True),
        }
    )
)
_CODEC = SCHEMA.codec
_BLANK = dict.fromkeys(SCHEMA.block.attributes)
_NULL_RESOURCE = Codec(object_of({"id": STRING, "triggers": map_of(STRING)}))
_NEVER_NULL = WireUnknown(msgpack.packb({1: False}))


def validate(request: Message) -> Message:
    config = _CODEC.decode(request["config"])
    for name in ("id", "output"):
        if bare(config[name]) is not None:
            raise TypeMismatch(f'"{name}" is read-only, so leave it out', (name,))
    return {}


def upgrade(request: Message) -> Message:
    state = _CODEC.from_json(request["raw_state"].get("json", b""))
    return {"upgraded_state": _CODEC.encode(state)}


def move(request: Message) -> Message:
    if request["source_type_name"] != "null_resource":
        raise InputError(
            f"A {request['source_type_name']} cannot become a terraform_data: "
            "only a null_resource can. Use a removed block instead"
        )
    old = _NULL_RESOURCE.from_json(request["source_state"].get("json", b""))
    state = _BLANK | {"id": old["id"]}
    if (triggers := old["triggers"]) is not None:
        state["triggers_replace"] = Dynamic(object_of(dict.fromkeys(triggers, STRING)), triggers)
    return {"target_state": _CODEC.encode(state)}


def read(request: Message) -> Message:
    return {"new_state": request["current_state"]}


def plan(request: Message) -> Message:
    prior = _CODEC.decode(request["prior_state"])
    wanted = _CODEC.decode(request["proposed_new_state"])
    if wanted is None:
        return {"planned_state": NULL}
    given, response = wanted["input"], Message()
    if prior is None or prior["triggers_replace"] != wanted["triggers_replace"]:
        output = given if bare(given) is None else _unknown_like(given)
        wanted |= {"id": _NEVER_NULL, "output": output}
        if prior is not None:
            response["requires_replace"] = [["triggers_replace"]]
    elif prior["input"] != given:
        wanted["output"] = _unknown_like(given)
    return response | {"planned_state": _CODEC.encode(wanted)}


def apply(request: Message) -> Message:
    state = _CODEC.decode(request["planned_state"])
    if state is not None:
        if isinstance(bare(state["output"]), WireUnknown):
            state["output"] = state["input"]
        state["id"] = state["id"] or str(uuid.uuid4())
    return {"new_state": _CODEC.encode(state)}


def import_(request: Message) -> Message:
    state = _CODEC.encode(_BLANK | {"id": request.get("id", "")})
    return {"imported_resources": [{"type_name": request["type_name"], "state": state}]}


def _unknown_like(value: WireValue) -> WireValue:
    return Dynamic(value.type, UNKNOWN) if isinstance(value, Dynamic) else UNKNOWN
