"""What all of a preview's stacks share: the providers on trial, and the means to ask them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import asdict

from shadowplan.addresses.sources import short_source
from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.bundles import Configs
from shadowplan.journal.keys import instance_id
from shadowplan.language.problems import Problems
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.objects import read_object
from shadowplan.providers.builtin.remote_state import SCHEMA
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.pool import ProviderPool
from shadowplan.recent import Recent
from shadowplan.replay.filters import Filters, parse_candidate, type_of
from shadowplan.replay.preview.questions import Asker
from shadowplan.replay.preview.staging import Staging
from shadowplan.replay.records import Records, open_state
from shadowplan.settings import Settings
from shadowplan.values.wire_value import plain


class Bench:
    def __init__(
        self, records: Records, settings: Settings, rules: Rules, filters: Filters
    ) -> None:
        self.records = records
        self.settings = settings.shadow
        self.filters = filters
        self.catalog = Catalog(settings.provider_dirs, settings.python_providers)
        builds = [self.catalog.exact(*parse_candidate(one)) for one in self.settings.candidates]
        self.candidates = {build.source: build for build in builds}
        self._stagings: dict[str, Staging] = {}
        named = {*self.candidates, *(short_source(one.source) for one in self.settings.providers)}
        secrets = set[str]().union(*(self.staging(source).secrets for source in named))
        self.pool = ProviderPool(**asdict(settings.provider_processes))
        self.asker = Asker(self.pool, rules, secrets)
        self.configs = Configs(records.bundle)
        self.checked: Recent[Problems] = Recent(64)
        self._readers: Recent[dict[str, list[str]]] = Recent(1)
        self.threads = ThreadPoolExecutor(settings.concurrency, "trial")

    def staging(self, source: str) -> Staging:
        if source not in self._stagings:
            self._stagings[source] = Staging(source, self.settings.providers, os.environ)
        return self._stagings[source]

    def readers(self, stack: str) -> tuple[str, ...]:
        """The stacks whose `terraform_remote_state` reads this one."""
        return tuple(self._readers.get("", self._find_readers).get(stack, ()))

    def start_over(self) -> None:
        self._readers.drop("")
        self.asker.forget_refusals()

    def _find_readers(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for reader in self.records.stacks():
            for address, sealed in self.records.sealed_states(reader):
                if type_of(address) == "terraform_remote_state":
                    with suppress(RecordError, WrongKeyError):
                        stored = open_state(
                            self.records, instance_id(reader, address), sealed
                        ).current
                        given = plain(read_object(stored, SCHEMA).value) if stored else {}
                        name, workspace = (
                            (given.get("config") or {}).get("stack"),
                            given.get("workspace"),
                        )
                        found.setdefault(
                            name + (f"@{workspace}" if workspace not in (None, "default") else "")
                            if name
                            else "",
                            [],
                        ).append(reader)
        return found

    def close(self) -> None:
        self.pool.close()
        # Calls are in flight only after an interruption. They change nothing, so none is awaited.
        for process in self.pool.processes():
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        self.threads.shutdown(cancel_futures=True)
