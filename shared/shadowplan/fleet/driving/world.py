"""The planner's `World`, on a worker."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from shadowplan.addresses import Address, ProviderRef
from shadowplan.addresses.sources import short_source
from shadowplan.config.bundle import Bundle
from shadowplan.config.provider_paths import GivenPath, paths_in
from shadowplan.fleet.driving.configured import ConfiguredProvider, configured
from shadowplan.fleet.driving.ephemerals import Ephemerals
from shadowplan.fleet.folders.base import RunFolder
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.bundles import get_bundle, put_bundle
from shadowplan.lifecycle.jobs import Marked
from shadowplan.lifecycle.provider import Message, ProviderProtocol
from shadowplan.planning.answers import Answering
from shadowplan.planning.model import Stage
from shadowplan.planning.world import Setup
from shadowplan.providers.catalog import Build
from shadowplan.providers.grants import Grant
from shadowplan.providers.pool import Unconfigured
from shadowplan.providers.schemas import ProviderSchemas
from shadowplan.records.events import Applied
from shadowplan.secrets.known import Secrets
from shadowplan.values.paths import replace_at
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed


class _LeasedForEachCall(NamedTuple):
    provider: ConfiguredProvider
    run: str

    def call(self, method: str, request: Message) -> Message:
        with self.provider.lease(self.run) as process:
            return process.call(method, request)


class FleetWorld:
    """What the planner may ask of a worker.

    `builds` has each provider's version and digest.
    """

    def __init__(
        self,
        run: str,
        builds: Mapping[str, tuple[str, str]],
        folder: RunFolder,
        grant: Callable[[], Grant],
        runs: Runs,
        plugins: Plugins,
        secrets: Secrets,
    ) -> None:
        plugins.pool.note_run(run)
        self.has_hooks = bool(plugins.hooks)
        self.ephemerals = Ephemerals(run, lambda: runs.progress(run).is_open)
        self._run = run
        self._secrets = secrets
        self._pinned = builds
        self._folder = folder
        self._grant = grant
        self._schemas: dict[str, ProviderSchemas] = {}
        self._runs = runs
        self._plugins = plugins
        self._builds: dict[str, Build] = {}
        self._recorded_setups: dict[tuple[ProviderRef, str], Setup] = {}
        self.answers: dict[str, str] = {}  # Those that this worker has asked for.
        self._providers: dict[object, tuple[object, ConfiguredProvider]] = {}

    def use_builds(self, builds: Mapping[str, Build]) -> None:
        """Take the builds that the run's first step has just found, which spares a search."""
        self._builds |= builds

    def customizes(self, type_: str) -> bool:
        return self._plugins.rules.customizes(type_)

    def build(self, source: str) -> Build:
        short = short_source(source)
        if short not in self._builds:
            self._builds[short] = self._plugins.catalog.exact(short, *self._pinned[short])
        return self._builds[short]

    def schemas(self, source: str) -> ProviderSchemas:
        if source not in self._schemas:
            self._schemas[source] = self._plugins.pool.schemas(self.build(source), self._grant())
        return self._schemas[source]

    def digest(self, data: bytes) -> str:
        return self._runs.journal.keyring.digest(data)

    def answer(self, question: str, make: Callable[[], str], given: str = "") -> str:
        if question not in self.answers:
            self.answers[question] = self._runs.first_answer(self._run, question, make)
        return self.answers[question]

    def written(self, question: str, place: str) -> Mapping[str, bytes]:
        if not (files := self._folder.written_at(place)):
            return {}
        journal = self._runs.journal
        name = self.answer(question, lambda: put_bundle(journal, Bundle(files, {})))
        return get_bundle(journal, name).files

    def note_secrets(self, texts: Iterable[str]) -> None:
        self._secrets.add(texts)

    def functions(self, source: str, *, recorded: bool) -> ProviderProtocol:
        live = Unconfigured(self._plugins.pool, self.build(source), self._grant())
        return Answering(self, source, live) if recorded else live

    def configured_functions(
        self, setup: Setup, stage: Stage, *, recorded: bool
    ) -> ProviderProtocol:
        live = _LeasedForEachCall(self.provider(setup), self._run)
        return Answering.configured(self, setup, stage, live) if recorded else live

    def open(self, address: Address, setup: Setup, schema: Schema, config: Marked) -> Typed:
        paths = paths_in(
            schema.codec.decode(config.value), schema.block, address.mode, address.type
        )
        provider = self._configured(*setup, paths)
        return self.ephemerals.open(address, provider, schema, config)

    def provider(self, setup: Setup) -> ConfiguredProvider:
        # An evaluation gives one setup again and again. Holding it keeps its id from being reused.
        _, provider = self._providers.get(id(setup), (None, None))
        if provider is None or provider.grant != self._grant():
            provider = self._configured(*setup)
            self._providers[id(setup)] = setup, provider
        return provider

    def recorded_setup(self, ref: ProviderRef, applied: Applied) -> Setup:
        """Return the settings that the tool gave a provider, less its credentials.

        The environment must supply those.
        """
        key, journal = (ref, applied.provider_setup), self._runs.journal
        if key not in self._recorded_setups:
            setup = journal.provider_setup(applied.provider_setup)
            schema = journal.schema(setup.schema)
            value = schema.codec.decode(setup.config)
            for path in setup.redacted:
                value = replace_at(value, path, lambda _: None)
            codec = self.schemas(ref.source).provider.codec
            current = Typed(codec.type, codec.from_json(schema.codec.to_json(value)))
            self._recorded_setups[key] = Setup(ref, current)
        return self._recorded_setups[key]

    def _configured(
        self, ref: ProviderRef, config: Typed, paths: Iterable[GivenPath] = ()
    ) -> ConfiguredProvider:
        """Return a provider, in the stack's folder if its settings or `paths` need that."""
        journal, build = self._runs.journal, self.build(ref.source)
        settings = paths_in(config.value, self.schemas(ref.source).provider.block, "provider", "")
        folder = self._folder.root_for([*settings, *paths])
        return configured(journal, self._plugins.pool, ref, build, config, folder, self._grant())
