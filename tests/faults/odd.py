"""A provider that answers a create with whatever bytes its config gives it."""

import base64
import os
import sys
from decimal import Decimal

import msgpack

from shadowplan.lifecycle.provider import APPLY
from shadowplan.sdk import Attribute, Provider, Resource, plugin


class Thing(Resource):
    schema = {
        "answer": Attribute(str, required=True),
        "text": Attribute(str, computed=True, sensitive=True),
        "number": Attribute(Decimal, computed=True),
    }

    def create(self, data):
        data.id = "made"

    def read(self, data):
        pass

    update = delete = read


class Odd(plugin.ProviderAdapter):
    """The SDK would refuse such answers, so this goes around it."""

    def call(self, method, request):
        codec = self.resource_schemas["odd_thing"].codec
        if method == APPLY and (config := codec.decode(request["config"])):
            # A map of four, in msgpack. The config has its last two members.
            known = msgpack.packb({"id": "made", "answer": config["answer"]})
            return {"new_state": b"\x84" + known[1:] + base64.b64decode(config["answer"])}
        return super().call(method, request)


if "TF_PLUGIN_MAGIC_COOKIE" in os.environ:
    sys.modules["__main__"].ProviderAdapter = Odd

provider = Provider(resources={"odd_thing": Thing})
