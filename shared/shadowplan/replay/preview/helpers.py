"""Helper processes, which preview stacks for a command that has more work than one core can do.

A helper has its own providers, and one socket for each stack that it previews at a time. A preview
changes nothing, so a helper never reports an error: it hangs up, and the command previews that
stack itself. A helper ends when its standard input closes, as it does when the command is killed.
"""

import gc
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

import msgspec
from msgspec.structs import replace

from shadowplan.access import reach_journal
from shadowplan.cores import every_core, keep_to_one_core
from shadowplan.providers.environment import hide_private_variables
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.model import Proposal, StackResult, StackTask
from shadowplan.replay.preview.stack import preview_stack
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import Settings


class HelperGoneError(Exception):
    """The helper did not start, has stopped, or met an error."""


class _Start(msgspec.Struct):
    settings: Settings
    import_path: list[str]  # Where the command finds customizers.


class _Request(msgspec.Struct):
    task: StackTask
    # Stacks of one template share a proposal, so it is sent only when it is another one.
    has_last_proposal: bool


class HelperLine:
    """The command's end of one socket. One thread uses it at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._last_proposal: Proposal | None = None

    def preview(self, task: StackTask) -> StackResult:
        is_same = task.proposal is self._last_proposal
        self._last_proposal = task.proposal
        request = _Request(replace(task, proposal=None) if is_same else task, is_same)
        try:
            self._connection.send_bytes(msgspec.msgpack.encode(request))
            return msgspec.msgpack.decode(self._connection.recv_bytes(), type=StackResult)
        except (OSError, EOFError, UnicodeError):
            raise HelperGoneError from None


class Helper:
    """Starts a helper. `settings` must hold the journal's URL and its key."""

    def __init__(self, settings: Settings, stacks_at_once: int) -> None:
        self._settings = settings
        pairs = [Pipe() for _ in range(stacks_at_once)]
        self._connections = [ours for ours, _ in pairs]
        descriptors = [theirs.fileno() for _, theirs in pairs]
        with every_core():
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=sys.__stderr__,  # What a customizer prints must not end up in the report.
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is the command's to handle.
            )
        for _, theirs in pairs:
            theirs.close()

    def lines(self) -> list[HelperLine]:
        """Wait until the helper is ready, and return its lines. If it fails, there are none."""
        first = self._connections[0]
        try:
            first.send_bytes(msgspec.msgpack.encode(_Start(self._settings, sys.path)))
            first.recv_bytes()
        except (OSError, EOFError):
            return []
        return [HelperLine(connection) for connection in self._connections]

    def stop(self) -> None:
        """Tell the helper to end its providers and itself."""
        assert self.process.stdin
        self.process.stdin.close()


def _serve(context: PreviewContext, connection: Connection) -> None:
    proposal = None
    with connection, suppress(Exception):
        while True:
            request = msgspec.msgpack.decode(connection.recv_bytes(), type=_Request)
            if not request.has_last_proposal:
                proposal = request.task.proposal
            result = preview_stack(context, replace(request.task, proposal=proposal))
            connection.send_bytes(msgspec.msgpack.encode(result))


def _main(connections: list[Connection]) -> None:
    hide_private_variables()
    keep_to_one_core()
    gc.freeze()
    gc.set_threshold(20_000)  # As in a command.
    start = msgspec.msgpack.decode(connections[0].recv_bytes(), type=_Start)
    sys.path[:] = start.import_path
    with (
        reach_journal(start.settings, writing=False).journal as journal,
        PreviewContext(JournalRecords(journal), start.settings) as context,
    ):
        connections[0].send_bytes(b"ready")
        for connection in connections:
            threading.Thread(target=_serve, args=(context, connection), daemon=True).start()
        sys.stdin.buffer.read()


if __name__ == "__main__":
    with suppress(Exception):
        _main([Connection(int(descriptor)) for descriptor in sys.argv[1:]])
