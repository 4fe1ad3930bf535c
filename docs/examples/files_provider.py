"""A provider that manages text files under one folder."""

import hashlib
import re
from pathlib import Path

from shadowplan.sdk import Attribute, DataSource, Provider, Resource, ResourceData, ResourceDiff


def inside_root(path: str) -> None:
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise ValueError("it must stay inside the provider's root")


def octal(mode: str) -> None:
    if not re.fullmatch("0?[0-7]{3}", mode):
        raise ValueError('write it like "0644"')


def digest(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()


class File(Resource):
    client: Path
    schema = {
        "path": Attribute(str, required=True, force_new=True, validate=inside_root),
        "content": Attribute(str, required=True),
        "mode": Attribute(
            str, default="0644", validate=octal, suppress=lambda a, b: int(a, 8) == int(b, 8)
        ),
        "sha256": Attribute(str, computed=True),
    }

    def customize_diff(self, diff: ResourceDiff) -> None:
        if diff.new_value_known("content"):
            diff.set_new("sha256", digest(diff.get("content")))
        else:
            diff.set_new_computed("sha256")

    def create(self, data: ResourceData) -> None:
        file = self.client / data.get("path")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600, exist_ok=False)
        data.id = data.get("path")
        self.update(data)

    def read(self, data: ResourceData) -> None:
        file = self.client / data.id
        if not file.exists():
            data.id = ""
            return
        data.set("content", file.read_bytes().decode())
        data.set("sha256", digest(data.get("content")))
        mode = file.stat().st_mode & 0o777
        if mode != int(data.get("mode"), 8):
            data.set("mode", f"{mode:04o}")

    def update(self, data: ResourceData) -> None:
        file = self.client / data.id
        file.chmod(0o600)
        file.write_bytes(data.get("content").encode())
        file.chmod(int(data.get("mode"), 8))

    def delete(self, data: ResourceData) -> None:
        (self.client / data.id).unlink(missing_ok=True)

    def import_state(self, data: ResourceData) -> None:
        inside_root(data.id)
        data.set("path", data.id)


class Listing(DataSource):
    client: Path
    schema = {
        "pattern": Attribute(str, default="*", validate=inside_root),
        "paths": Attribute(list[str], computed=True),
    }

    def read(self, data: ResourceData) -> None:
        found = self.client.glob(data.get("pattern"))
        data.set("paths", sorted(str(path.relative_to(self.client)) for path in found))
        data.id = data.get("pattern")


provider = Provider(
    schema={"root": Attribute(str, default=".")},
    configure=lambda settings: Path(settings["root"]),
    resources={"files_file": File},
    data_sources={"files_listing": Listing},
)
