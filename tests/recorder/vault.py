"""A provider with an identity, a write-only attribute that it quotes, and a way to crash."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import grpc

from shadowplan.providers import wire
from shadowplan.providers.proto import calls_pb2
from shadowplan.providers.schemas import schema_response
from shadowplan.values import exact_json
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema

NAME = AttributeSchema(notation="string", required=True)
SECRET = AttributeSchema(notation="string", optional=True, write_only=True)
IDENTITY = BlockSchema(attributes={"name": NAME})
ENTRY = Schema(block=BlockSchema(attributes={"name": NAME, "secret": SECRET}), identity=IDENTITY)


def identity_response(resources):
    encoded = {}
    for name, schema in resources.items():
        if schema.identity:
            message = calls_pb2.IdentitySchema(version=schema.identity_version)
            for member, attribute in schema.identity.attributes.items():
                message.identity_attributes.add(
                    name=member,
                    type=exact_json.dumps(attribute.notation),
                    required_for_import=attribute.required,
                    optional_for_import=attribute.optional,
                )
            encoded[name] = message.SerializeToString()
    return {"identity_schemas": encoded}


def answer(method, request):
    if method == wire.GET_SCHEMA:
        return schema_response(Schema(block=BlockSchema()), {"vault_entry": ENTRY}, {})
    if method == wire.GET_IDENTITY_SCHEMAS:
        return identity_response({"vault_entry": ENTRY})
    if method == "UpgradeResourceState":
        return {"upgraded_state": request["raw_state"]["json"].decode()}
    if method == "ReadResource":
        return {
            "new_state": request["current_state"],
            "new_identity": request.get("current_identity"),
        }
    if method not in ("PlanResourceChange", "ApplyResourceChange"):
        return {}
    config = ENTRY.codec.decode(request["config"])
    if config is None:
        return {"new_state": request["config"]}
    if config["name"] == "crash":
        print("panic: told to crash", file=sys.stderr, flush=True)
        os._exit(2)
    kept = ENTRY.codec.encode(config | {"secret": None})
    warning = {"severity": "warning", "summary": f"Weak: {config['secret']}"}
    identity = IDENTITY.codec.encode({"name": config["name"]})
    planned = {"planned_state": kept, "planned_identity": identity}
    return planned | {"new_state": kept, "new_identity": identity, "diagnostics": [warning]}


def handler(method):
    return grpc.unary_unary_rpc_method_handler(
        lambda data, _: method.response.encode(answer(method.name, method.request.decode(data)))
    )


if __name__ == "__main__":
    ended = Event()
    shutdown = grpc.unary_unary_rpc_method_handler(lambda *_: ended.set() or b"")
    handlers = {name: handler(method) for name, method in wire.methods(6).items()}
    services = [
        grpc.method_handlers_generic_handler("tfplugin6.Provider", handlers),
        grpc.method_handlers_generic_handler("plugin.GRPCController", {"Shutdown": shutdown}),
    ]
    server = grpc.server(ThreadPoolExecutor(4), services)
    path = f"{os.environ['PLUGIN_UNIX_SOCKET_DIR']}/vault{os.getpid()}"
    server.add_insecure_port(f"unix:{path}")
    server.start()
    print(f"1|6|unix|{path}|grpc|", flush=True)
    ended.wait()
    server.stop(0)
