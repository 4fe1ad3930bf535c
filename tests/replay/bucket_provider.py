"""A provider that hashes the file to upload while it plans, as a cloud's storage objects may."""

import hashlib
from pathlib import Path

from shadowplan.sdk import Attribute, Provider, Resource


class Upload(Resource):
    schema = {"source": Attribute(str, required=True), "hash": Attribute(str, computed=True)}

    def customize_diff(self, diff):
        diff.set_new("hash", hashlib.sha256(Path(diff.get("source")).read_bytes()).hexdigest())

    def create(self, data):
        data.id = data.get("source")

    def read(self, data):
        pass

    def update(self, data):
        pass

    def delete(self, data):
        pass


provider = Provider(resources={"bucket_object": Upload})
