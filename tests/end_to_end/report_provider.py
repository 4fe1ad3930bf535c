"""A provider that writes to a path whose argument's name does not suggest one."""

from pathlib import Path

from shadowplan.sdk import Attribute, Provider, Resource


class Report(Resource):
    schema = {
        "into": Attribute(str, required=True, force_new=True),
        "text": Attribute(str, required=True, force_new=True),
    }

    def create(self, data):
        data.id = "report"
        Path(data.get("into")).write_text(data.get("text"))

    def read(self, data):
        if Path(data.get("into")).exists():
            data.set("text", Path(data.get("into")).read_text())
        else:
            data.id = ""

    def delete(self, data):
        Path(data.get("into")).unlink()


provider = Provider(resources={"odd_report": Report})
