"""A real Redis or Valkey on a loopback port, which a test may kill and start again."""

import subprocess
from pathlib import Path

import redis

from tests.support import parts
from tests.support.ports import free_port
from tests.support.waiting import until


class RedisServer:
    def __init__(self, folder, *options, package="redis-server", version="8", durable=False):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        persistence = ("--appendonly", "yes", "--appendfsync", "always") if durable else ()
        self._command = [
            parts.program(package, version=version),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--save", ""),
            *("--stream-node-max-bytes", "512", "--logfile", "redis.log"),
            *persistence,
            *map(str, options),
        ]
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self.folder, stdin=subprocess.DEVNULL)
        until(self._answers, what="Redis to start")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False
