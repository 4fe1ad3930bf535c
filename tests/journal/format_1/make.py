"""Made the backup beside it, which every later release must restore, read and replay.

    python -m tests.journal.format_1.make FOLDER

Never write over those files: a new format gets a folder of its own. The key guards nothing else.
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from shadowplan.errors import RunFailedError
from tests.support.api import Api
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer

SENSITIVE = "a-sensitive-word"


def shop(api, size, marker):
    """The second version updates one object, and replaces another, whose delete will fail."""
    stack = api.stack(plain={"size": size}, replaced={})
    stack["resource"]["restapi_object"]["replaced"] |= {
        "force_new": [marker],
        "lifecycle": {"create_before_destroy": True},
    }
    for name in ("random", "cloudinit"):
        stack["terraform"]["required_providers"][name] = {"source": f"hashicorp/{name}"}
    stack["variable"] = {"word": {"default": SENSITIVE, "sensitive": True}}
    stack["resource"]["random_pet"] = {"hidden": {"prefix": "${var.word}"}, "name": {"count": 2}}
    part = {"content": "Hello, ${random_pet.name[0].id}"}
    stack["data"] = {"cloudinit_config": {"boot": {"gzip": False, "part": [part]}}}
    stack["output"] = {"name": {"value": "${random_pet.name[0].id}"}}
    return stack


def record(fleet, api):
    worker, client = fleet.worker(), fleet.client
    client.apply(shop(api, 1, "first"), stack="shop").wait()
    fleet.run("compact", "--all")
    client.apply(shop(api, 1, "first"), stack="shop", replace=["random_pet.name[1]"]).wait()
    client.taint("random_pet.hidden", stack="shop").wait()
    api.fail("delete", "replaced")
    with suppress(RunFailedError):
        client.apply(
            shop(api, 2, "second"), stack="shop", replace=["restapi_object.replaced"]
        ).wait()
    client.refresh(stack="shop").wait()
    gate = api.hold("create", "doubted", after=True)
    run = client.apply(api.stack("doubted"), stack="lost")
    gate.wait()
    worker.kill()
    fleet.worker()
    with suppress(RunFailedError):
        run.wait()


def main(folder):
    with tempfile.TemporaryDirectory() as scratch, RedisServer(scratch) as server, Api() as api:
        fleet = Fleet(Path(scratch, "fleet"), server.url)
        fleet.env["SHADOWPLAN_LEASE_SECONDS"] = "8"
        try:
            record(fleet, api)
            fleet.run("backup", folder / "journal.backup")
            (folder / "test.key").write_text(f"{fleet.key}\n")
            state = json.dumps(fleet.client.state("shop"), indent=2)
            (folder / "shop.tfstate.json").write_text(f"{state}\n")
        finally:
            fleet.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
