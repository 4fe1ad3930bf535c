"""`acme/lab`: a provider with every kind of nesting, whose failures and drift are files.

It plans whatever core proposes, so a wrong proposal shows in the plan. An object's `label` is a
path under its mirror's parent. A file beside it changes what happens:

    LABEL.gone, LABEL.edited                        what a read finds
    LABEL.fail-create, .fail-update, .fail-delete   the call fails and does nothing
    LABEL.fail-halfway                              a create fails and leaves an object
    LABEL.fail-renew, .fail-close                   that call fails for a `lab_lease`

A `lab_lease` is ephemeral, and asks to be renewed at once. A lookup with the key `await:PATH`, and
the create of a thing with that note, wait for that file. A renewal writes LABEL.renewed.

A `lab_named` is a thing that can be imported by its identity. Once the provider is configured with
a `greeting`, it offers the function `greet`.

Each apply call adds a line to `operations` in the label's folder.
"""

import os
import shlex
import sys
import time
import uuid
from pathlib import Path

from shadowplan.lifecycle import provider as calls
from shadowplan.lifecycle.functions import Parameter, Signature
from shadowplan.providers import wire
from shadowplan.providers.mirror import PLATFORM
from shadowplan.providers.proto import calls_pb2
from shadowplan.providers.schemas import schema_response
from shadowplan.sdk import serve
from shadowplan.values.blocks import empty_object, map_objects
from shadowplan.values.codec import Codec
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested, Schema
from shadowplan.values.types import STRING
from shadowplan.values.wire_value import UNKNOWN, WireUnknown
from tests.support.waiting import until

REQUIRED = {"lab": {"source": "acme/lab"}}


def _given(notation="string", **flags):
    return AttributeSchema(notation=notation, optional=True, **flags)


def _nested(nesting, blocks=None, **attributes):
    return Nested(nesting=nesting, block=BlockSchema(attributes=attributes, blocks=blocks or {}))


_NEEDED = AttributeSchema(notation="string", required=True)
_COMPUTED = AttributeSchema(notation="string", computed=True)
_EITHER = _given(computed=True)

THING = BlockSchema(
    attributes={
        "id": _COMPUTED,
        "revision": _COMPUTED,
        "label": _NEEDED,
        "zone": _given(),  # It forces replacement, as do tags["pin"] and route[*].via.
        "size": _given("number"),
        "note": _EITHER,
        "secret": _given(sensitive=True),
        "password": _given(write_only=True),
        "tags": _given(["map", "string"]),
        "groups": _given(["set", "string"]),
        "aliases": _given(["list", "string"]),
        "extra": _given("dynamic"),
        "mounts": AttributeSchema(
            nested=_nested("list", path=_NEEDED, mode=_EITHER), optional=True
        ),
        "grants": AttributeSchema(nested=_nested("set", who=_NEEDED, key=_COMPUTED), optional=True),
        "limits": AttributeSchema(
            nested=_nested("single", cpu=_given(), used=_COMPUTED), optional=True, computed=True
        ),
    },
    blocks={
        "rule": _nested(
            "set",
            {"peer": _nested("set", cidr=_NEEDED, tag=_EITHER)},
            port=_NEEDED,
            remark=_EITHER,
            handle=_COMPUTED,
        ),
        "route": _nested("list", via=_NEEDED, weight=_EITHER),
        "disk": _nested("map", kind=_given(), serial=_COMPUTED),
        "log": _nested("single", level=_EITHER, token=_given(sensitive=True)),
    },
)
LOOKUP = BlockSchema(
    attributes={"key": _given(), "tags": _given(["map", "string"]), "answer": _COMPUTED},
    blocks={"filter": _nested("set", name=_NEEDED, hits=_COMPUTED)},
)
SETTINGS = BlockSchema(attributes={"greeting": _given()})
IDENTITY = BlockSchema(attributes={"label": _NEEDED, "zone": _given()})
LEASE = BlockSchema(attributes={"label": _NEEDED, "token": _COMPUTED})


def _computing(block, value, fill):
    """`value`, with `fill(name)` for each computed string that is null or unknown."""
    filled = dict(value)
    for name, nested in block.nested.items():
        filled[name] = map_objects(
            nested, value[name], lambda _, one, inner=nested.block: _computing(inner, one, fill)
        )
    for name, attribute in block.attributes.items():
        if attribute.computed and not attribute.nested and not value[name]:
            filled[name] = fill(name)
    return filled


def _failure(what):
    return {"diagnostics": [{"severity": "error", "summary": f"Told to fail the {what}"}]}


def _told(thing, what):
    return os.path.exists(f"{thing['label']}.{what}")


def _await(text):
    if isinstance(text, str) and text.startswith("await:"):
        until(Path(text.removeprefix("await:")).exists)


class Lab:
    greeting = None

    def call(self, method, request):
        handlers = {
            wire.GET_SCHEMA: self._schemas,
            calls.UPGRADE: self._upgrade,
            calls.READ: self._read,
            calls.PLAN: self._plan,
            calls.APPLY: self._apply,
            calls.IMPORT: self._import,
            calls.READ_DATA: self._look_up,
            calls.CONFIGURE: self._configure,
            calls.GET_FUNCTIONS: self._functions,
            calls.CALL_FUNCTION: self._greet,
            wire.GET_IDENTITY_SCHEMAS: self._identities,
            calls.UPGRADE_IDENTITY: self._upgrade_identity,
            calls.OPEN: self._open,
            calls.RENEW: self._renew,
            calls.CLOSE: self._close,
        }
        return handlers[method](request) if method in handlers else {}

    def _schemas(self, _):
        own = Schema(block=SETTINGS)
        things = {"lab_thing": Schema(block=THING), "lab_legacy": Schema(block=THING)}
        things["lab_named"] = Schema(block=THING)
        leases = schema_response(own, {"lab_lease": Schema(block=LEASE)}, {})["resource_schemas"]
        response = schema_response(own, things, {"lab_lookup": Schema(block=LOOKUP)})
        return response | {"ephemeral_resource_schemas": leases}

    def _configure(self, request):
        self.greeting = SETTINGS.codec.decode(request["config"])["greeting"]
        return {}

    def _functions(self, _):
        offered = {"greet": Signature((Parameter("name", STRING),), STRING)}
        response = schema_response(Schema(block=SETTINGS), {}, {}, offered)
        return {"functions": response["functions"]} if self.greeting else {}

    def _greet(self, request):
        name = Codec(STRING).decode(request["arguments"][0])
        return {"result": Codec(STRING).encode(f"{self.greeting}, {name}")}

    def _identities(self, _):
        attributes = [
            {"name": "label", "type": b'"string"', "required_for_import": True},
            {"name": "zone", "type": b'"string"', "optional_for_import": True},
        ]
        schema = calls_pb2.IdentitySchema(identity_attributes=attributes)
        return {"identity_schemas": {"lab_named": schema.SerializeToString()}}

    def _upgrade_identity(self, request):
        identity = IDENTITY.codec.from_json(request["raw_identity"]["json"])
        return {"upgraded_identity": IDENTITY.codec.encode(identity)}

    def _open(self, request):
        lease = LEASE.codec.decode(request["config"])
        Path(f"{lease['label']}.renewed").unlink(missing_ok=True)
        return {
            "result": LEASE.codec.encode(lease | {"token": "token"}),
            "private": lease["label"].encode(),
            "renew_at": {"seconds": int(time.time())},
        }

    def _renew(self, request):
        lease = {"label": request["private"].decode()}
        Path(f"{lease['label']}.renewed").touch()
        answer = {"private": request["private"]}
        return answer | _failure("renewal") if _told(lease, "fail-renew") else answer

    def _close(self, request):
        lease = {"label": request["private"].decode()}
        return _failure("close") if _told(lease, "fail-close") else {}

    def _upgrade(self, request):
        value = THING.codec.from_json(request["raw_state"]["json"])
        return {"upgraded_state": THING.codec.encode(value)}

    def _read(self, request):
        thing = THING.codec.decode(request["current_state"])
        if _told(thing, "edited"):
            thing |= {"size": 99, "tags": (thing["tags"] or {}) | {"edited": "outside"}}
        answer = {"new_state": THING.codec.encode(None if _told(thing, "gone") else thing)}
        if identity := request.get("current_identity"):
            answer["new_identity"] = identity
        return answer

    def _plan(self, request):
        prior = THING.codec.decode(request["prior_state"])
        proposed = THING.codec.decode(request["proposed_new_state"])
        planned = _computing(THING, proposed, lambda _: UNKNOWN) | {"password": None}
        if planned != prior:
            planned["revision"] = UNKNOWN
        forcing = [["zone"]]
        for one in (prior, planned) if prior else ():
            if isinstance(one["tags"], dict) and "pin" in one["tags"]:
                forcing.append(["tags", wire.MapKey("pin")])
            forcing += [["route", index, "via"] for index in range(len(one["route"]))]
        return {
            "planned_state": THING.codec.encode(planned),
            "requires_replace": [one for n, one in enumerate(forcing) if one not in forcing[:n]],
            "legacy_type_system": request["type_name"] == "lab_legacy",
        }

    def _apply(self, request):
        prior, planned, config = (
            THING.codec.decode(request[name]) for name in ("prior_state", "planned_state", "config")
        )
        step = "create" if prior is None else "update" if planned else "delete"
        thing = planned or prior
        _await(thing["note"])
        password = f" with {config['password']}" if config and config["password"] else ""
        with Path(thing["label"]).with_name("operations").open("a") as log:
            log.write(f"{step} {Path(thing['label']).name}{password}\n")
        if _told(thing, f"fail-{step}"):
            return _failure(step) | {"new_state": request["prior_state"]}
        if planned:
            revision = str(int(prior["revision"]) + 1 if prior else 1)
            fresh = {"id": uuid.uuid4().hex, "revision": revision}
            planned = _computing(THING, planned, lambda n: fresh.get(n, f"{n}-{revision}"))
            assert not any(isinstance(one, WireUnknown) for one in planned.values())
        halfway = _failure(step) if step == "create" and _told(thing, "fail-halfway") else {}
        return halfway | {"new_state": THING.codec.encode(planned)}

    def _import(self, request):
        identity = request.get("identity")
        named = IDENTITY.codec.decode(identity) if identity else {"label": request["id"]}
        known = named | {"id": "imported", "revision": "1", "note": "found"}
        imported = {
            "type_name": request["type_name"],
            "state": THING.codec.encode(empty_object(THING) | known),
        }
        return {"imported_resources": [imported | ({"identity": identity} if identity else {})]}

    def _look_up(self, request):
        config = LOOKUP.codec.decode(request["config"])
        _await(config["key"])
        answer = _computing(LOOKUP, config, lambda name: f"{name} to {config['key']}")
        return {"state": LOOKUP.codec.encode(answer)}


def install(mirror):
    root = shlex.quote(str(Path(__file__).parents[2]))
    script = Path(
        mirror, "registry.opentofu.org/acme/lab/1.0.0", PLATFORM, "terraform-provider-lab"
    )
    script.parent.mkdir(parents=True)
    script.write_text(
        f"#!/bin/sh\ncd {shlex.quote(str(Path(mirror).parent))}\n"
        f"PYTHONPATH={root} exec {shlex.quote(sys.executable)} -m tests.oracle.lab\n"
    )
    script.chmod(0o755)
    return script


if __name__ == "__main__":
    serve._serve(Lab(), serve._take_stdout())
