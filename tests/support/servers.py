"""The servers that the journal supports, and ones started as the deployment starts them."""

import os
import subprocess
from pathlib import Path

import redis

from tests.support import parts
from tests.support.ports import free_port
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
SERVERS = {
    "redis-7.0": {"package": "redis-server", "version": "7.0"},
    "redis-8": {"package": "redis-server", "version": "8"},
    "valkey": {"package": "valkey-server", "version": "*"},
}
PASSWORDS = {user: f"{user}-0123456789abcdef" for user in ("production", "shadow", "findings")}
PASSWORDS["retention"] = "retention-0123456789abcdef"


def path_with(folder, server="redis-8"):
    """A PATH on which `redis-server` and `redis-cli` are that server's."""
    binary, links = parts.program(**SERVERS[server]), Path(folder, "bin")
    links.mkdir(parents=True)
    (links / "redis-server").symlink_to(binary)
    (links / "redis-cli").symlink_to(binary.with_name(binary.name.replace("server", "cli")))
    return f"{links}{os.pathsep}{os.environ['PATH']}"


def asks_for_password(port):
    try:
        redis.Redis.from_url(f"redis://127.0.0.1:{port}", protocol=2).ping()
    except redis.AuthenticationError:
        return True
    except redis.ConnectionError:
        return False
    raise AssertionError("Redis answers with no password")


class GuardedRedis:
    """config/start-redis.sh, with every user of the shipped ACL."""

    def __init__(self, folder, server="redis-8"):
        self.port = free_port()
        passwords = {f"{user.upper()}_PASSWORD": word for user, word in PASSWORDS.items()}
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--logfile", "redis.log"]
        self._process = subprocess.Popen(
            ["sh", ROOT / "config/start-redis.sh", *options],
            env={"PATH": path_with(folder, server), "TMPDIR": str(folder), **passwords},
            cwd=folder,
        )

    def __enter__(self):
        until(lambda: self._process.poll() is not None or asks_for_password(self.port))
        assert self._process.poll() is None
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def url(self, user):
        return f"redis://{user}:{PASSWORDS[user]}@127.0.0.1:{self.port}/0"
