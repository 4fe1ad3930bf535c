"""A commit that only adds a README is no alarm: `python -m tests.modules.unchanged FOLDER [ROOT…]`.

Each public root is applied on moto, once on the fleet and once recorded from tofu, and is then
previewed from a fresh clone. FOLDER is as for `tests.modules.public`.
"""

import shutil
import sys
import tempfile
import traceback
import urllib.request
from pathlib import Path

from tests.modules.public import ONLY_PLANNED, ROOTS
from tests.support import parts
from tests.support.aws import NEW, Moto
from tests.support.checkouts import Repository
from tests.support.git import commit
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer


def check(fleet, moto, modules, root, *, recorded):
    urllib.request.urlopen(f"{moto.url}/moto-api/reset", data=b"").close()
    repository = Repository(fleet, {}, recorded=recorded)
    repository.env = moto.environment({})
    shutil.copytree(ROOTS / root, repository.folder / "roots" / root)
    calls = (ROOTS / root / "main.tf").read_text()
    for module in modules.iterdir():
        if f"../../modules/{module.name}" in calls:
            target = repository.folder / "modules" / module.name
            shutil.copytree(module, target, ignore=shutil.ignore_patterns(".git"))
    commit(repository.folder, {})
    repository.apply(f"roots/{root}")
    checkout = repository.pull_request({"README.md": "Hello\n", f"roots/{root}/README.md": "Hi\n"})
    report = repository.preview(checkout / "roots" / root)
    assert (report.code, report["findings"]) == (0, []), report.text
    return f"{report['matched']} matched, {report['skipped']} not covered"


def main(modules, *roots):
    every_root = sorted({path.name for path in ROOTS.iterdir() if path.is_dir()} - ONLY_PLANNED)
    mirror = parts.plugin_dir(aws=NEW, external="2.3.5", **parts.CURRENT)
    failed = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Moto() as moto,
        RedisServer(Path(scratch, "redis")) as server,
    ):
        fleet = Fleet(Path(scratch, "ci"), server.url, mirror)
        fleet.env = moto.environment(fleet.env)
        try:
            fleet.worker(env={"SHADOWPLAN_ALLOW_PROVISIONERS": "true"})
            for root in roots or every_root:
                for way in ("managed", "recorded"):
                    try:
                        outcome = check(
                            fleet, moto, Path(modules), root, recorded=way == "recorded"
                        )
                    except AssertionError:
                        failed.append(f"{root} ({way})")
                        outcome = traceback.format_exc(-1)[-4000:]
                    print(f"{root}, {way}: {outcome}", flush=True)
        finally:
            fleet.close()
    print(f"Failed: {', '.join(failed)}" if failed else "None raises an alarm.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
