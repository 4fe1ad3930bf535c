"""Starts shadowplan's processes by forking an interpreter that has already imported the code.

Importing takes most of the time of a short command. After `install()`, `subprocess.Popen` hands
`python -P -m shadowplan_workers…` to a server, which forks and runs the module. The result is a
real process with its own id, folder, environment and streams, so a test can signal it. A forked
command starts its embedded fleet or its relay in the same way.

A fork differs from a new interpreter in three ways: its parent is the server, /proc shows the
server's command line and environment for it, and it cannot show a missing import. A test that
depends on one of these takes the `new_interpreters` fixture.

This file is also the server's program, so it imports nothing from the tests.
"""

import atexit
import fcntl
import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress

PACKAGES = ("shadowplan", "shadowplan_workers")
# What these libraries import only once a worker starts.
LATE_IMPORTS = (
    "celery.app.amqp",
    "celery.app.control",
    "celery.app.trace",
    "celery.backends.base",
    "celery.worker.consumer",
    "celery.worker.strategy",
    "grpc._channel",
    "kombu.transport.redis",
)
FORKED_MODULES = (
    "shadowplan_workers",
    "shadowplan_workers.local",
    "shadowplan_workers.recorder.proxy.relay",
)
UNDERSTOOD_OPTIONS = {
    *("stdin", "stdout", "stderr", "pass_fds", "text"),
    *("cwd", "env", "start_new_session"),
}
# An interpreter or a library reads these once, as it starts, so a fork would miss a change.
READ_AT_START = ("PYTHON", "LANG", "LC_", "GRPC_")
MESSAGE_BYTES = 1 << 18

NewProcess = subprocess.Popen


def install():
    """Make this process fork its commands. The server starts when the first one is needed."""
    Popen.server = Server()
    subprocess.Popen = Popen


def start_variables(environment):
    """Return the variables in which a command must agree with the server to be forked."""
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(READ_AT_START) and name != "PYTHONPATH"
    }


class Server:
    """The way to a fork server."""

    def __init__(self, address=None):
        self.environment = dict(os.environ)
        self._address = address
        self._starting = threading.Lock()

    def connect(self):
        with self._starting:
            if self._address is None:
                self._start()
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect(self._address)
        return connection

    def _start(self):
        self._address = os.path.join(tempfile.mkdtemp(prefix="forks-", dir="/tmp"), "socket")
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(self._address)
            listener.listen(128)
            # The server ends when its input closes, which is when this process ends.
            self._process = NewProcess(
                [sys.executable, "-P", __file__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=self.environment,
                pass_fds=[listener.fileno()],
            )


class Popen(NewProcess):
    """A `subprocess.Popen` that has the server fork the commands that it can."""

    server = None
    _connection = None

    def __init__(self, args, *positional, **options):
        self._options = options
        self._is_fork = not positional and self._can_fork(args, options)
        super().__init__(args, *positional, **options)

    def _can_fork(self, args, options):
        if self.server is None or not isinstance(args, list | tuple) or len(args) < 4:
            return False
        if list(args[:3]) != [sys.executable, "-P", "-m"] or args[3] not in FORKED_MODULES:
            return False
        wanted = start_variables(options.get("env") or os.environ)
        starts_alike = wanted == start_variables(self.server.environment)
        return starts_alike and options.keys() <= UNDERSTOOD_OPTIONS

    def _execute_child(self, args, *rest):
        if not self._is_fork:
            super()._execute_child(args, *rest)
            return
        pipes = rest[9:15]
        child_ends = (pipes[0], pipes[3], pipes[5])
        streams = [number if end == -1 else end for number, end in enumerate(child_ends)]
        passed = list(self._options.get("pass_fds", ()))
        request = {
            "descriptors": [0, 1, 2, *passed],
            "module": args[3],
            "arguments": [os.fsdecode(argument) for argument in args[4:]],
            "folder": os.path.abspath(self._options.get("cwd") or "."),
            "environment": {
                name: os.fsdecode(value)
                for name, value in (self._options.get("env") or os.environ).items()
            },
            "new_session": self._options.get("start_new_session", False),
        }
        self._connection = self.server.connect()
        socket.send_fds(self._connection, [json.dumps(request).encode()], streams + passed)
        self.pid = int(self._connection.recv(32))
        self._close_pipe_fds(*pipes)

    def poll(self):
        if not self._is_fork:
            return super().poll()
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._is_fork:
            return super().wait(timeout)
        if self.returncode is None:
            answer = select.poll()
            answer.register(self._connection, select.POLLIN)
            if not answer.poll(None if timeout is None else max(timeout, 0) * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            # Peeking leaves the exit code for any other thread that waits.
            self.returncode = int(self._connection.recv(32, socket.MSG_PEEK))
        return self.returncode

    def __del__(self):
        if self._connection is not None:
            self._connection.close()
        super().__del__()


def serve(listener):
    """Fork for each request, and answer with the process's id and later with its exit code."""
    Popen.server = Server(listener.getsockname())
    import_everything()
    added_by_imports = dict(os.environ.items() - Popen.server.environment.items())
    subprocess.Popen = Popen
    gc.freeze()  # A collection in a fork would copy every page.
    running = {}
    while True:
        ready, _, _ = select.select([sys.stdin, listener, *running], [], [])
        if sys.stdin in ready:
            for pid, _ in running.values():  # An interrupted test run leaves its workers.
                os.kill(pid, signal.SIGKILL)
            shutil.rmtree(os.path.dirname(listener.getsockname()))
            os._exit(0)
        for process in running.keys() & ready:
            report_exit(*running.pop(process))
            os.close(process)
        if listener in ready:
            connection, _ = listener.accept()
            message, streams, _, _ = socket.recv_fds(connection, MESSAGE_BYTES, 16)
            if not message:
                continue
            pid = os.fork()
            if pid == 0:
                become(json.loads(message), streams, added_by_imports)
            for stream in streams:
                os.close(stream)
            running[os.pidfd_open(pid)] = (pid, connection)
            with suppress(OSError):
                connection.send(b"%d" % pid)


def report_exit(pid, connection):
    _, status = os.waitpid(pid, 0)
    with connection, suppress(OSError):
        connection.send(b"%d" % os.waitstatus_to_exitcode(status))


def import_everything():
    gc.disable()
    for name in PACKAGES:
        package = importlib.import_module(name)
        for module in pkgutil.walk_packages(package.__path__, f"{name}.", onerror=lambda _: None):
            if not module.name.endswith("__main__"):
                with suppress(Exception):  # The command that needs the module will report it.
                    importlib.import_module(module.name)
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    gc.enable()
    assert threading.active_count() == 1, "An import started a thread, which a fork would lose."


def become(request, streams, added_by_imports):
    """Take on the requested surroundings, run the module, and exit as an interpreter would."""
    code = 1
    try:
        if request["new_session"]:
            os.setsid()
        take_descriptors(streams, request["descriptors"])
        os.chdir(request["folder"])
        take_environment(added_by_imports | request["environment"])
        sys.argv = ["-m", *request["arguments"]]
        code = run_module(request["module"])
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def take_descriptors(received, numbers):
    """Give the received descriptors the numbers that they should have, and close all others."""
    spare = max(*received, *numbers) + 1
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, spare) for descriptor in received]
    os.closerange(0, spare)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
    os.closerange(spare, os.sysconf("SC_OPEN_MAX"))
    sys.stdin = sys.__stdin__ = reopened(sys.stdin, "rb")
    sys.stdout = sys.__stdout__ = reopened(sys.stdout, "wb")
    sys.stderr = sys.__stderr__ = reopened(sys.stderr, "wb")


def reopened(stream, mode):
    """Open a standard stream again, since its buffering depends on the kind of file behind it."""
    unbuffered = mode == "wb" and stream.write_through
    number = stream.fileno()
    return io.TextIOWrapper(
        open(number, mode, buffering=0 if unbuffered else -1, closefd=False),
        encoding=stream.encoding,
        errors=stream.errors,
        newline="\n",
        line_buffering=number == 2 or os.isatty(number),
        write_through=unbuffered,
    )


def take_environment(environment):
    inherited_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    wanted_path = environment.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:] = [
        *(os.path.abspath(folder) for folder in wanted_path if folder),
        *(folder for folder in sys.path if folder not in inherited_path),
    ]
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    time.tzset()


def run_module(name):
    """Run a module as `python -m` does, and return the exit code."""
    if "__path__" not in vars(sys.modules[name]):
        del sys.modules[name]  # Or runpy would warn that it runs a module for the second time.
    try:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    except SystemExit as exiting:
        if exiting.code is None or isinstance(exiting.code, int):
            return exiting.code or 0
        print(exiting.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
