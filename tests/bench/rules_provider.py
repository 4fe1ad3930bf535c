"""A provider whose one resource has a set of blocks with a computed member."""

import hashlib

from shadowplan.sdk import Attribute, Block, Provider, Resource


class Group(Resource):
    schema = {
        "rule": Block(
            {"port": Attribute(int, required=True), "id": Attribute(str, computed=True)},
            nesting="set",
        )
    }

    def create(self, data):
        ports = [one["port"] for one in data.get("rule")]
        data.set("rule", [{"port": n, "id": hashlib.sha1(b"%d" % n).hexdigest()} for n in ports])
        data.id = "group"

    def read(self, data):
        pass

    update = delete = read


provider = Provider(resources={"rules_group": Group})
