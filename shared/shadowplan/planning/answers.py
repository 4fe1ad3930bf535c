"""A provider's functions, as answers of the run: so a replay needs no provider."""

import base64
import hashlib

import msgspec

from shadowplan.addresses.sources import short_source
from shadowplan.lifecycle.provider import CallFailed, Message, Provider
from shadowplan.planning.world import World


class Answering:
    def __init__(self, world: World, source: str, live: Provider | None) -> None:
        self._world = world
        self._source = short_source(source)
        self._live = live

    def call(self, method: str, request: Message) -> Message:
        def make() -> str:
            assert self._live
            return base64.b64encode(
                msgspec.msgpack.encode(self._live.call(method, request))
            ).decode()

        digest = hashlib.sha256(msgspec.msgpack.encode(request)).hexdigest()[:32]
        answer = self._world.answer(f"function {self._source} {digest}", make)
        if answer is None:
            raise CallFailed(f"The run never called {request['name']} with these arguments.")
        response: Message = msgspec.msgpack.decode(base64.b64decode(answer))
        return response
