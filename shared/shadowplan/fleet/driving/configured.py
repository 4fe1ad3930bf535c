"""A provider build with one configuration."""

import pathlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from shadowplan.addresses import ProviderRef
from shadowplan.errors import ProviderError
from shadowplan.fleet.driving.grants import in_folder
from shadowplan.journal.recording import RecordingProvider, record_provider_setup
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.engine import configure
from shadowplan.lifecycle.jobs import Diagnostic
from shadowplan.lifecycle.provider import ProviderProtocol
from shadowplan.planning.tasks.messages import describe_all
from shadowplan.providers.catalog import Build
from shadowplan.providers.credential_files import texts_in
from shadowplan.providers.grants import Grant
from shadowplan.providers.pool import ProviderPool
from shadowplan.records.events import Call
from shadowplan.secrets.digests import credential_paths, texts_at
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Typed

_Configuring = tuple[list[Call], tuple[Diagnostic, ...]]


class ConfiguredProvider:
    def __init__(
        self,
        journal: Journal,
        pool: ProviderPool,
        ref: ProviderRef,
        build: Build,
        encoded: bytes,
        sensitive: frozenset[Path],
        folder: pathlib.Path | None,
        grant: Grant,
    ) -> None:
        self.grant = grant
        self.ref = ref
        self.build = build
        self.setup = ""  # Its digest in the journal, once a process has been leased.
        self.warnings: tuple[Diagnostic, ...] = ()  # Of its own configuration, likewise.
        self.folder = folder  # Where it works, unless a job needs the stack's folder.
        self._journal = journal
        self._pool = pool
        self.schema = schema = pool.schemas(build, grant).provider
        self._encoded = encoded
        self._config = config = Typed(schema.block.type, schema.codec.decode(encoded), sensitive)
        self._texts = tuple(texts_in(config.value))
        self.key = journal.keyring.digest(self._encoded)
        # Stacks with the same settings and other credentials work in other accounts.
        self.account_key = journal.keyring.digest(encoded + grant.account.encode())
        self.credentials = texts_at(config.value, credential_paths(self.schema.block, config))
        self.own_credentials = frozenset(self.credentials)
        self.credentials |= grant.secrets

    @contextmanager
    def lease(self, run: str, folder: pathlib.Path | None = None) -> Iterator[ProviderProtocol]:
        build, folder = self.build, folder or self.folder
        grant = in_folder(self.grant, folder)
        held = self._pool.lease(
            build, self.key, self._configure, folder, settings=self._texts, run=run, grant=grant
        )
        with held as (provider, configuring):
            self.warnings = configuring[1]
            if not self._journal.remembers(self.setup):
                named = build.source, build.version, build.digest
                self.setup = record_provider_setup(
                    self._journal, named, self.schema, self._config, *configuring
                )
            yield provider

    def _configure(self, provider: ProviderProtocol) -> _Configuring:
        recording = RecordingProvider(provider, lambda: self.credentials)
        diagnostics = configure(self.schema, self._encoded, recording)
        if errors := [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]:
            raise ProviderError(describe_all(f"provider {self.ref}", errors, self.schema))
        return recording.calls, diagnostics


def configured(
    journal: Journal,
    pool: ProviderPool,
    ref: ProviderRef,
    build: Build,
    config: Typed,
    folder: pathlib.Path | None,
    grant: Grant,
) -> ConfiguredProvider:
    """Return a provider with its settings. Each distinct one is searched for credentials once."""
    encoded = pool.schemas(build, grant).provider.codec.encode(config.value)
    return _remembered(journal, pool, ref, build, encoded, config.sensitive, folder, grant)


_remembered = lru_cache(maxsize=256)(ConfiguredProvider)
