"""A provider, a customizer and hooks that say every secret that they are given."""

import json
import os
import sys
import threading
from pathlib import Path

from msgspec.structs import replace

from shadowplan.lifecycle.provider import APPLY, PLAN
from shadowplan.sdk import Attribute, Provider, Resource, plugin
from tests.support.waiting import until

_settings = {}


class Safe(Resource):
    schema = {
        "mood": Attribute(str, default="calm"),
        "note": Attribute(str, optional=True),
        "token": Attribute(str, optional=True, sensitive=True),
        "pin": Attribute(str, optional=True),
        "made": Attribute(str, computed=True, sensitive=True),
    }

    def create(self, data):
        data.id = "safe"
        if data.get("mood") == "generous":
            data.set("made", os.environ["MADE_BY_PROVIDER"])
        if told := os.environ.get("TELL_ENVIRONMENT"):
            Path(told).write_text(json.dumps(dict(os.environ)))

    def read(self, data):
        pass

    update = delete = read


class Leaky(plugin.ProviderAdapter):
    """The SDK scrubs its own errors and has no write-only attributes, so this goes around it."""

    def __init__(self, provider):
        super().__init__(provider)
        schema = self.resource_schemas["leaky_safe"]
        attributes = dict(schema.block.attributes)
        attributes["pin"] = replace(attributes["pin"], write_only=True)
        block = replace(schema.block, attributes=attributes)
        self.resource_schemas["leaky_safe"] = replace(schema, block=block)
        self._codec = schema.codec

    def call(self, method, request):
        response = super().call(method, request)
        config = method in (PLAN, APPLY) and self._codec.decode(request.get("config"))
        if not config:
            return response
        if method == PLAN:
            planned = self._codec.decode(response["planned_state"]) | {"pin": None}
            return response | {"planned_state": self._codec.encode(planned)}
        said = f"I was given {config!r} and {json.dumps(_settings)}"
        if config["mood"] == "patient" and method == APPLY:
            print(said, file=sys.stderr, flush=True)
            Path(os.environ["TELL_WAITING"]).touch()
            threading.Event().wait()
        if config["mood"] == "crash":
            if waiting := os.environ.get("TELL_WAITING"):
                until(Path(waiting).exists)
            print(said, file=sys.stderr, flush=True)
            os._exit(2)
        if config["mood"] in ("error", "warning"):
            response["diagnostics"] = [{"severity": config["mood"], "summary": said}]
        return response


def configure(settings):
    _settings.update(settings)
    if settings["region"] == "nowhere":
        raise ValueError(f"I was given {settings}")


if "TF_PLUGIN_MAGIC_COOKIE" in os.environ:
    sys.modules["__main__"].ProviderAdapter = Leaky

provider = Provider(
    resources={"leaky_safe": Safe},
    configure=configure,
    schema={
        name: Attribute(str, optional=True, sensitive=name == "marked")
        for name in ("marked", "api_key", "endpoint", "derived", "region")
    },
)


def customizer(diff):
    if diff.get("mood") == "customizer":
        raise RuntimeError(f"I was given {diff.get('token')} and {diff.get('note')}")


def hook(event):
    if event.new and event.new["mood"] == "hook":
        raise RuntimeError(f"I was given {event.new}")


def new_customizer(diff):
    """A release on trial in a shadow, which finds fault with everything."""
    raise RuntimeError(f"I was given {diff.get('token')} and {diff.get('note')}")
