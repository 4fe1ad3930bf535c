"""Made `destroyed.backup` under release 0.1, which kept no mark of a stack's destroy.

python -m tests.journal.format_1.make_destroyed FOLDER
"""

import sys
import tempfile
from pathlib import Path

from shadowplan import Client
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer


def main(folder):
    key = (folder / "test.key").read_text().strip()
    required = {"required_providers": {"random": {"source": "hashicorp/random"}}}
    files = {"terraform": required, "resource": {"random_pet": {"a": {}}}}
    with tempfile.TemporaryDirectory() as scratch, RedisServer(scratch) as server:
        fleet = Fleet(Path(scratch, "fleet"), server.url)
        fleet.env["SHADOWPLAN_KEY"] = key
        try:
            fleet.worker()
            with Client(journal_url=server.url, key=key) as client:
                for stack in ("tenant-kept", "tenant-destroyed"):
                    client.apply(files, stack=stack).wait()
                client.destroy(stack="tenant-destroyed").wait()
            fleet.run("backup", folder / "destroyed.backup")
        finally:
            fleet.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
