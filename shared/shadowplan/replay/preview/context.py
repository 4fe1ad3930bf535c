"""What previews share within a process: warm providers, parsed files and the results of checks."""

import os
import signal
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from msgspec.structs import asdict

from shadowplan.config.bundle import Bundle
from shadowplan.config.load import load_config
from shadowplan.config.model import Config
from shadowplan.journal.bundles import Configs
from shadowplan.journal.stack_secrets import SecretHistory
from shadowplan.language.problems import Problems
from shadowplan.lifecycle.extensions.rules import load_rules
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.grants import Grant
from shadowplan.providers.pool import ProviderPool
from shadowplan.recent import Recent
from shadowplan.replay.filters import parse_candidate
from shadowplan.replay.preview.affected import ConfigGraph
from shadowplan.replay.preview.nearby import AttributeGraph
from shadowplan.replay.preview.provider_client import ProviderClient
from shadowplan.replay.preview.provider_settings import ProviderOverrides
from shadowplan.replay.records import Records
from shadowplan.settings import Settings


class PreviewContext:
    """Threads share one. Mistakes in the settings are raised when it is made."""

    def __init__(self, records: Records, settings: Settings) -> None:
        self.records = records
        self.settings = settings
        self.catalog = Catalog(settings.provider_dirs, settings.python_providers)
        self.credentials = settings.stack_credentials()
        self.overrides = ProviderOverrides(settings.shadow.providers, os.environ)
        rules = load_rules(settings.customizers, settings.policies)
        self.pool = ProviderPool(**asdict(settings.provider_processes))
        self.providers = ProviderClient(self.pool, rules, self.overrides.secrets)
        self.threads = ThreadPoolExecutor(settings.concurrency, "preview")
        self.secret_history = SecretHistory(records)
        self.configs = Configs(records.bundle)
        self.static_checks: Recent[Problems] = Recent(64)
        self.builds: Recent[Build] = Recent(256)
        self.proposed_bundles: Recent[Bundle] = Recent(32)
        self._proposed_configs: Recent[Config] = Recent(32)
        self._graphs: Recent[ConfigGraph] = Recent(64)
        self._attribute_graphs: Recent[AttributeGraph] = Recent(64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def build(self, source: str, version: str) -> Build:
        return self.builds.get((source, version), lambda: self.catalog.exact(source, version))

    def candidates(self, written: Iterable[str]) -> dict[str, Build]:
        """Return the builds that `--candidate` names, by source. Raise if one is not installed."""
        builds = [self.build(*parse_candidate(candidate)) for candidate in written]
        return {build.source: build for build in builds}

    def grant(self, stack: str, *, confined: bool) -> Grant:
        """Return the credentials that a stack's providers get. A preview only ever reads."""
        return self.credentials.grant(stack, "plan", confined=confined)

    def proposed_config(self, bundle: Bundle, folder: str) -> Config:
        key = bundle.digest, folder
        return self._proposed_configs.get(key, lambda: load_config(bundle, folder))

    def graph(self, config: Config) -> ConfigGraph:
        return self._graphs.get(config, lambda: ConfigGraph(config))

    def attribute_graph(self, config: Config) -> AttributeGraph:
        return self._attribute_graphs.get(config, lambda: AttributeGraph(config))

    def forget(self) -> None:
        """Forget what may have changed since it was found: installed builds, and credentials."""
        self.builds = Recent(256)
        self.providers.forget_refusals()

    def close(self) -> None:
        self.pool.close()
        # Calls are in flight only after an interruption. They change nothing, so none is awaited.
        for process in self.pool.processes():
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        self.threads.shutdown(cancel_futures=True)
