"""The planner's `World` in a preview."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from shadowplan.addresses import Address
from shadowplan.lifecycle.jobs import Marked
from shadowplan.lifecycle.provider import Message, ProviderProtocol
from shadowplan.planning.model import Stage
from shadowplan.planning.world import Setup
from shadowplan.providers.pool import Unconfigured
from shadowplan.replay.preview.provider_client import ConfiguredBuild, ProviderClient
from shadowplan.replay.preview.scratch import ScratchFolder
from shadowplan.replay.preview.versions import PreviewedVersion
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import UNKNOWN, Typed

# What `timestamp()` and the like give where a preview needs a value that is equal on both sides.
_ANY_MOMENT = "2000-01-01T00:00:00Z"


class _Functions(NamedTuple):
    client: ProviderClient
    configured: ConfiguredBuild

    def call(self, method: str, request: Message) -> Message:
        return self.client.call_function(self.configured, method, request)


class PreviewWorld:
    """Runs no hook, and opens no ephemeral resource, since that may mint something."""

    has_hooks = False

    def __init__(
        self,
        version: PreviewedVersion,
        folder: ScratchFolder,
        settings_for: Callable[[Setup], bytes],
    ) -> None:
        self.secrets: set[str] = set()
        self.build = version.build
        self.schemas = version.schemas
        self._version = version
        self._settings_for = settings_for
        self._folder = folder

    def customizes(self, type_: str) -> bool:
        return False

    def digest(self, data: bytes) -> str:
        return hashlib.sha256(data).hexdigest()

    def answer(self, question: str, make: Callable[[], str], given: str = "") -> str:
        """Answer alike on both sides, unless the arguments differ, as those of `bcrypt` may."""
        return self.digest(given.encode(errors="replace")) if given else _ANY_MOMENT

    def written(self, question: str, place: str) -> Mapping[str, bytes]:
        return self._folder.written_at(place)

    def note_secrets(self, texts: Iterable[str]) -> None:
        self.secrets.update(texts)

    def functions(self, source: str, *, recorded: bool) -> ProviderProtocol:
        return Unconfigured(self._version.context.pool, self.build(source), self._version.grant())

    def configured_functions(
        self, setup: Setup, stage: Stage, *, recorded: bool
    ) -> ProviderProtocol:
        version = self._version
        build = version.build(setup.ref.source)
        configured = ConfiguredBuild(build, self._settings_for(setup), version.grant())
        return _Functions(version.context.providers, configured)

    def open(self, address: Address, setup: Setup, schema: Schema, config: Marked) -> Typed:
        return Typed(schema.block.type, UNKNOWN)
