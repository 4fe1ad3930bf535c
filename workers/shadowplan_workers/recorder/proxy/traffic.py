"""From the bytes of HTTP/2 connections to the provider calls in them.

Only methods that `providers/wire.py` knows are kept, so ephemeral resources, functions and newer
RPCs pass through the relay and leave nothing here. All of it stays in memory.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import hpack

from shadowplan.lifecycle import provider
from shadowplan.providers import wire
from shadowplan.providers.plugin.frames import PREFACE

_DATA, _HEADERS, _RESET, _CONTINUATION = 0, 1, 3, 9
_END_STREAM, _END_HEADERS, _PADDED, _PRIORITY = 1, 4, 8, 32
_FRAME_HEADER = 9
_MESSAGE_HEADER = 5
_SCHEMA_METHODS = (wire.GET_SCHEMA, wire.GET_IDENTITY_SCHEMAS)
# Any other method that we do not know might need its provider for the whole run.
_WITHIN_A_WALK = re.compile(r"^/plugin\.|Ephemeral|/(GetMetadata|GetFunctions|MoveResourceState)$")


@dataclass(slots=True)
class RawCall:
    method: wire.Method
    connection: "Connection"
    started: int
    ended: int = 0
    request: bytearray = field(default_factory=bytearray)
    response: bytearray = field(default_factory=bytearray)


def message_in(data: bytearray) -> bytes | None:
    """Return the one uncompressed gRPC message of a call, if it arrived whole."""
    length = int.from_bytes(data[1:_MESSAGE_HEADER])
    whole = len(data) == _MESSAGE_HEADER + length and not data[0]
    return bytes(data[_MESSAGE_HEADER:]) if whole else None


class Connection:
    """What would have been one provider process."""

    def __init__(self, source: str, opened: int) -> None:
        self.source = source
        self.opened = opened
        self.methods: set[str] = set()
        self.may_retire = True
        self._sent = _Frames(skip=len(PREFACE))
        self._answered = _Frames()
        self._decoder = hpack.Decoder()
        self._block = b""
        self._paths: dict[bytes, str] = {}
        self._open: dict[int, RawCall] = {}

    def sent(self, data: bytes, now: int) -> Iterator[RawCall]:
        """Take in what the tool has sent, and yield each call as it starts."""
        for kind, flags, stream, payload in self._sent.feed(data):
            if kind == _DATA and stream in self._open:
                self._open[stream].request += payload
            elif kind == _RESET:
                self._open.pop(stream, None)
            elif kind in (_HEADERS, _CONTINUATION):
                self._block += payload
                if flags & _END_HEADERS and (method := self._method()):
                    self.methods.add(method.name)
                    self._open[stream] = RawCall(method, self, now)
                    yield self._open[stream]

    def answered(self, data: bytes, now: int) -> None:
        for kind, flags, stream, payload in self._answered.feed(data):
            if call := self._open.get(stream):
                call.ended = now
                if kind == _DATA:
                    call.response += payload
                elif kind == _RESET or (kind == _HEADERS and flags & _END_STREAM):
                    del self._open[stream]

    def _method(self) -> wire.Method | None:
        block, self._block = self._block, b""
        path = self._paths.get(block)
        if path is None:
            path = dict(self._decoder.decode(block, raw=True)).get(b":path", b"").decode()
            # A block of one-byte references alone leaves the decoder's table as it is.
            if all(0x80 < byte < 0xFF for byte in block):
                self._paths[block] = path
            else:
                self._paths.clear()
        method = wire.method_at(path)
        if not method and not _WITHIN_A_WALK.search(path):
            self.may_retire = False
        return method


class _Frames:
    def __init__(self, skip: int = 0) -> None:
        self._skip = skip
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
        data, position = self._rest + data, self._skip
        while len(data) - position >= _FRAME_HEADER:
            start = position + _FRAME_HEADER
            end = start + int.from_bytes(data[position : position + 3])
            if end > len(data):
                break
            kind, flags = data[position + 3], data[position + 4]
            stream = int.from_bytes(data[position + 5 : start]) & 0x7FFFFFFF
            position = end
            if kind in (_DATA, _HEADERS) and flags & _PADDED:
                start, end = start + 1, end - data[start]
            if kind == _HEADERS and flags & _PRIORITY:
                start += 5
            if stream:
                yield kind, flags, stream, data[start:end]
        self._skip, self._rest = max(0, position - len(data)), data[position:]


class Traffic:
    """The calls of one run, in the order in which they started.

    The tool never says that it is done with a reattached provider, and a large one holds hundreds
    of megabytes. But it walks its graph once to validate, once to plan and once to apply, each time
    with new providers, so a call that belongs to a later walk ends those of the earlier ones.
    """

    def __init__(self) -> None:
        self.calls: list[RawCall] = []
        self.schema_calls: dict[tuple[str, str], RawCall] = {}
        self._connections: dict[int, Connection] = {}
        self._running: set[int] = set()
        self._last_validating = 0
        self._last_refreshing = 0

    def opened(self, number: int, source: str, now: int) -> None:
        self._connections[number] = Connection(source, now)
        self._running.add(number)

    def sent(self, number: int, data: bytes, now: int) -> list[int]:
        """Take in what the tool has sent, and return the connections that it is now done with."""
        connection, finished = self._connections[number], []
        for call in connection.sent(data, now):
            name = call.method.name
            if name in _SCHEMA_METHODS:
                self.schema_calls.setdefault((connection.source, name), call)
                continue
            self.calls.append(call)
            if name in (provider.READ, provider.IMPORT):
                self._last_refreshing = now
            elif name == provider.APPLY:
                finished += self._ended_by(connection, self._last_refreshing)
            elif name == provider.CONFIGURE:
                finished += self._ended_by(connection, self._last_validating)
            elif name in (provider.VALIDATE, provider.VALIDATE_DATA) and (
                provider.CONFIGURE not in connection.methods
            ):
                self._last_validating = now
        return finished

    def answered(self, number: int, data: bytes, now: int) -> None:
        self._connections[number].answered(data, now)

    def _ended_by(self, caller: Connection, moment: int) -> list[int]:
        if caller.opened < moment:
            return []  # This tool keeps its providers from one walk to the next.
        old = [number for number in self._running if self._connections[number].opened < moment]
        self._running.difference_update(old)
        return [number for number in old if self._connections[number].may_retire]
