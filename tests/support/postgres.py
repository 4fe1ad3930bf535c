"""A real PostgreSQL on loopback."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import parts
from tests.support.ports import free_port
from tests.support.waiting import until

# It refuses to run as root, so root runs it under another id, in a user namespace.
_AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []


class Postgres:
    def __enter__(self):
        self.port, self.password = free_port(), os.urandom(12).hex()
        self._scratch = TemporaryDirectory()
        folder, programs = Path(self._scratch.name), parts.program("postgresql", "postgres").parent
        (folder / "password").write_text(self.password)
        making = ["-D", "data", "-U", "postgres", "-A", "password", "--pwfile=password", "-N"]
        subprocess.run([*_AS_USER, programs / "initdb", *making], cwd=folder, check=True)
        serving = ["-D", "data", "-F", "-h", "127.0.0.1", "-k", "", "-p", str(self.port)]
        self._process = subprocess.Popen([*_AS_USER, programs / "postgres", *serving], cwd=folder)
        asking = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        until(lambda: subprocess.call(asking) == 0, what="PostgreSQL to start")
        return self

    def __exit__(self, *_):
        self._process.send_signal(2)
        self._process.wait()
        self._scratch.cleanup()
