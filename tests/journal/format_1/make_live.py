"""Made `live/`: a Redis as a release left it, with a saved plan, an open run, and an export.

python -m tests.journal.format_1.make_live FOLDER
"""

import shutil
import sys
import tempfile
from pathlib import Path

from shadowplan import Client
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer

KEY = (Path(__file__).parent / "test.key").read_text().strip()


def pets(count):
    resources = {"random_pet": {"a": {"count": count}}, "random_password": {"b": {"length": 20}}}
    return {"resource": resources, "output": {"names": {"value": "${random_pet.a[*].id}"}}}


def main(folder):
    with tempfile.TemporaryDirectory() as scratch, RedisServer(scratch) as server:
        fleet = Fleet(Path(scratch, "fleet"), server.url)
        fleet.env["SHADOWPLAN_KEY"], client = KEY, Client(journal_url=server.url, key=KEY)
        worker = fleet.worker()
        client.apply(pets(1), stack="planned").wait()
        (folder / "plan").write_text(client.plan(pets(2), stack="planned").wait().plan.id)
        fleet.run("export", folder / "journal.export")
        worker.terminate()
        worker.wait()
        worker = fleet.worker("--queues", "diff")
        half = client.apply(pets(3), stack="half")
        while not half.plan:
            pass
        worker.terminate()
        worker.wait()
        queued = client.apply(pets(2), stack="queued")
        (folder / "runs").write_text(f"{half.id} {queued.id}")
        server.client.save()
        shutil.copy(Path(scratch, "dump.rdb"), folder)
        fleet.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
