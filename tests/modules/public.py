"""Public modules on moto, against OpenTofu: `python -m tests.modules.public FOLDER [ROOT…]`.

FOLDER holds a checkout of each repository that tests/cases/roots/README.md lists, by its name.
"""

import json
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.oracle.plans import plan_differences
from tests.support import parts
from tests.support.aws import NEW, Moto
from tests.support.module_registry import ModuleRegistry
from tests.support.project import Fleet, actions
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

ROOTS = Path(__file__).parents[1] / "cases" / "roots"
ONLY_PLANNED = {"eks"}


def check(root, modules, scratch):
    mirror = parts.plugin_dir(aws=NEW, external="2.3.5", **parts.CURRENT)
    (scratch / "modules").symlink_to(modules)
    ours, theirs = (shutil.copytree(ROOTS / root, scratch / "roots" / n) for n in ("a", "b"))
    with Moto() as moto, RedisServer(scratch / "redis") as server, ModuleRegistry() as registry:
        registry.publish("terraform-aws-modules/kms/aws", "4.0.0", modules / "terraform-aws-kms")
        fleet, tool = Fleet(ours, server.url, mirror), Tofu(theirs, mirror)
        fleet.env, tool.env = moto.environment(fleet.env), moto.environment(tool.env)
        try:
            fleet.worker(env={"SHADOWPLAN_ALLOW_PROVISIONERS": "true"})
            registry.serve_to(tool).init()
            shutil.copytree(theirs / ".terraform/modules", ours / ".terraform/modules")
            compare(fleet, tool, applying=root not in ONLY_PLANNED)
        finally:
            fleet.close()


def compare(fleet, tool, applying):
    def own(*arguments, stack="ours"):
        return fleet.run(*arguments, "--stack", stack).stdout

    first = tool.plan()
    assert not (found := plan_differences(json.loads(own("plan", "--json")), first)), found
    print(f"  the first plans agree on {len(actions(first))} changes", flush=True)
    if not applying:
        return
    own("apply", "--auto-approve")
    (tool.folder / "terraform.tfstate").write_text(own("state", "pull"))
    left = actions(tool.plan())
    assert actions(json.loads(own("plan", "--json"))) == left
    print(f"  applied; on our state both plan {left or 'nothing'}", flush=True)
    fleet.run("replay")
    own("destroy", "--auto-approve")
    (tool.folder / "terraform.tfstate").unlink()
    tool.apply()
    own("state", "push", tool.folder / "terraform.tfstate", stack="theirs")
    left = actions(tool.plan())
    assert actions(json.loads(own("plan", "--json", stack="theirs"))) == left
    print(f"  on OpenTofu's state both plan {left or 'nothing'}", flush=True)
    own("destroy", "--auto-approve", stack="theirs")
    assert not own("state", "list") + own("state", "list", stack="theirs")
    fleet.run("replay")


def main(modules, *roots):
    failed = []
    for root in roots or sorted(one.name for one in ROOTS.iterdir() if one.is_dir()):
        print(root, flush=True)
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            try:
                check(root, Path(modules).resolve(), Path(scratch))
            except AssertionError:
                failed.append(root)
                print(traceback.format_exc(-2)[-6000:])
        print(f"  {time.monotonic() - started:.0f} s", flush=True)
    print(f"Failed: {', '.join(failed)}" if failed else "All agree.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
