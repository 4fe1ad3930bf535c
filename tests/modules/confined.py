"""The VPC root runs confined, by token, on moto: `python -m tests.modules.confined FOLDER`.

FOLDER is as for `tests.modules.public`.
"""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from shadowplan.journal.stacks import read_stack_record
from tests.modules.public import ROOTS
from tests.support import parts
from tests.support.aws import NEW, Moto
from tests.support.project import Fleet, actions
from tests.support.redis_server import RedisServer
from tests.support.served import Served

MODULE = "terraform-aws-vpc"


def check(fleet, moto, modules):
    variables = ", ".join(
        f"{name} = {json.dumps(value)}" for name, value in moto.environment({}).items()
    )
    entry = f'[[credentials]]\nstacks = "vpc"\nenvironment = {{ {variables} }}'
    fleet.write(entry, "shadowplan.toml")
    fleet.env = moto.environment(fleet.env)
    fleet.worker()
    holder = Served(fleet).holder("vpc", "apply,files")
    without_git = shutil.ignore_patterns(".git")
    shutil.copytree(modules / MODULE, holder.folder / "modules" / MODULE, ignore=without_git)
    holder.folder = shutil.copytree(ROOTS / "vpc", holder.folder / "roots" / "vpc")

    def run(*arguments):
        return holder.run(*arguments, "--stack", "vpc").stdout

    run("apply", "--auto-approve")
    created = len(run("state", "list").split())
    with fleet.journal() as journal:
        assert read_stack_record(journal, "vpc").confined
    assert created and moto.inventory()["vpcs"] == 1
    assert not actions(json.loads(run("plan", "--json")))
    run("destroy", "--auto-approve")
    assert not run("state", "list") and not moto.inventory()
    fleet.check_replay()
    return created


def main(modules):
    with (
        tempfile.TemporaryDirectory() as scratch,
        Moto() as moto,
        RedisServer(Path(scratch, "redis")) as server,
        closing(Fleet(Path(scratch, "fleet"), server.url, parts.plugin_dir(aws=NEW))) as fleet,
    ):
        created = check(fleet, moto, Path(modules))
    print(f"Confined, the VPC root applied {created} instances, converged and was destroyed.")


if __name__ == "__main__":
    main(*sys.argv[1:])
