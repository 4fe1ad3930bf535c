"""Keeping the results of a provider's functions as answers of the run, so a replay needs none."""

import base64
import hashlib

import msgspec

from shadowplan.addresses.sources import short_source
from shadowplan.lifecycle.provider import CallFailed, Message, ProviderProtocol
from shadowplan.planning.model import Stage
from shadowplan.planning.world import Setup, World


class Answering:
    """A provider that gives the run's first answer to each call. A replay has no `live` one."""

    def __init__(self, world: World, source: str, live: ProviderProtocol | None) -> None:
        self._world = world
        self._name = short_source(source)
        self._live = live

    @classmethod
    def configured(
        cls, world: World, setup: Setup, stage: Stage, live: ProviderProtocol | None
    ) -> "Answering":
        """Keep the answers apart for each configuration, which may differ from stage to stage."""
        answering = cls(world, setup.ref.source, live)
        answering._name = f"{setup.ref} {stage}"
        return answering

    def call(self, method: str, request: Message) -> Message:
        def ask_live() -> str:
            assert self._live
            encoded = msgspec.msgpack.encode(self._live.call(method, request))
            return base64.b64encode(encoded).decode()

        digest = hashlib.sha256(msgspec.msgpack.encode(request)).hexdigest()[:32]
        answer = self._world.answer(f"function {self._name} {digest}", ask_live)
        if answer is None:
            name = request.get("name", method)
            raise CallFailed(f"The run never called {name} with these arguments.")
        response: Message = msgspec.msgpack.decode(base64.b64decode(answer))
        return response
