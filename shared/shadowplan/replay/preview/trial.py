"""Previewing stacks side by side, with other providers or other files. Nothing is stored."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from msgspec.structs import replace
from redis import RedisError

from shadowplan.addresses.sources import short_source
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id
from shadowplan.journal.stack_secrets import SecretHistory
from shadowplan.journal.store import pages
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.hiding import has_text, without_secrets
from shadowplan.replay.findings.verdicts import (
    UNREADABLE,
    Verdict,
    shadow_failed,
    skipped,
)
from shadowplan.replay.preview.bench import Bench
from shadowplan.replay.preview.instances import InstanceTrial
from shadowplan.replay.preview.stacks import NO_FILES, Proposal, StackPreview, Unplannable
from shadowplan.replay.records import Records, open_state, stack_files
from shadowplan.settings import Settings

_SIDE_BY_SIDE = 4


class Trial:
    def __init__(
        self,
        records: Records,
        settings: Settings,
        rules: Rules,
        filters: Filters,
        proposal: Proposal | None = None,
    ) -> None:
        self._records = records
        self._secrets = SecretHistory(records)
        self._proposal = proposal
        self._bench = Bench(records, settings, rules, filters)
        self.builds = list(self._bench.candidates.values())
        self._stacks = ThreadPoolExecutor(_SIDE_BY_SIDE, "stack")

    def __enter__(self) -> Self:
        try:
            self._instances = InstanceTrial(self._bench)
        except BaseException:
            self._bench.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._bench.close()
        self._stacks.shutdown(cancel_futures=True)

    def start_over(self) -> None:
        """Forget what may have changed since: dependencies, installed versions, credentials."""
        self._instances = InstanceTrial(self._bench)
        self._bench.start_over()

    def verdicts(self, stacks: Iterable[str]) -> Iterator[list[Verdict]]:
        """Those of each stack."""
        for page in pages(stacks, 8 * _SIDE_BY_SIDE):
            yield from self._stacks.map(self._of_stack, page)

    def _of_stack(self, stack: str) -> list[Verdict]:
        verdicts = self._tried(stack)
        if not any(map(has_text, verdicts)):
            return verdicts
        secrets = self._secrets.of(stack)
        return [without_secrets(verdict, secrets) for verdict in verdicts]

    def _tried(self, stack: str) -> list[Verdict]:
        sealed, wanted = dict(self._records.sealed_states(stack)), self._bench.filters.has
        try:
            found = self._whole(stack, sealed)
            return [
                one for one in found if not one.counted or not one.address or wanted(one.instance)
            ]
        except Unplannable as error:
            reason, detail = error.args
        except (RecordError, WrongKeyError) as error:
            reason, detail = UNREADABLE, str(error)
        except (RedisError, InputError):
            raise
        except Exception as error:
            return [shadow_failed(instance_id(stack, ""), 0, error)]
        chosen = {
            instance_id(stack, a): one for a, one in sealed.items() if wanted(instance_id(stack, a))
        }
        if self._proposal:
            names = chosen if sealed else [instance_id(stack, "")]
            return [skipped(one, 0, reason.partition(", so only")[0], detail) for one in names]
        return [
            one
            if one.outcome not in ("matched", "ignored")
            else replace(one, outcome="skipped", reason=reason, detail=detail)
            for one in self._instances.verdicts(chosen.items())
            if one
        ]

    def _whole(self, stack: str, sealed: dict[str, bytes]) -> Iterable[Verdict]:
        states = {
            a: open_state(self._records, instance_id(stack, a), one) for a, one in sealed.items()
        }
        served = {short_source(one.provider.source) for one in states.values() if one.provider}
        files = stack_files(self._records, stack)
        if self._proposal and not states and (files is None or files.destroyed):
            return ()
        # A provider with no instance can still break a block that has none.
        used = served.union(files.versions if files and states else ())
        if not self._proposal and used.isdisjoint(self._bench.candidates):
            return ()
        if files is None:
            raise Unplannable(NO_FILES, "")
        return list(StackPreview(self._bench, stack, states, files, self._proposal).verdicts())
