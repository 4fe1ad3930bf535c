"""Trying candidates on each instance alone, against its recorded config. This is all that can be
done for a stack whose files are lacking, and it cannot follow a change to what depends on it.

- The control is asked first, in the same place. If it fails, the instance is skipped: a candidate
  that passes where the control cannot run has shown nothing.
- What the control shows too is not the upgrade's doing. Before a finding stands, the control is
  asked again, in case the object drifted in between, and so is a candidate that failed.
- Nothing here writes to the journal.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace
from redis import RedisError

from shadowplan.addresses.sources import short_source
from shadowplan.errors import InputError, ProviderError, RecordError, WrongKeyError
from shadowplan.journal.keys import split_instance_id
from shadowplan.journal.store import pages
from shadowplan.lifecycle.jobs import Subject
from shadowplan.providers.catalog import Build
from shadowplan.providers.mirror import provider_name
from shadowplan.records.events import InstanceState
from shadowplan.replay.filters import type_of
from shadowplan.replay.findings.verdicts import (
    CONTROL_FAILED,
    UNREADABLE,
    Verdict,
    shadow_failed,
    skipped,
)
from shadowplan.replay.preview.bench import Bench
from shadowplan.replay.preview.dependents import Dependents
from shadowplan.replay.preview.impacts import CONTROL_TOO, Impact, beyond, impact_of, not_ignored
from shadowplan.replay.preview.questions import Asker, ProviderAnswer, Question, failure
from shadowplan.replay.preview.staging import Staging, staged_config
from shadowplan.replay.preview.upgrade_findings import error_text, notes, upgrade_finding
from shadowplan.replay.records import open_state
from shadowplan.values.globs import matches
from shadowplan.values.paths import format_path
from shadowplan.values.types import TypeMismatch
from shadowplan.values.value import is_known

NO_CONFIG = "no config is recorded for it; apply its stack once"
UNKNOWN_CONFIG = "its recorded config is not wholly known; apply its stack once"
BAD_OVERRIDE = "the settings in shadow.providers do not fit the provider"

_ALSO = "The current version would do so too, but for other attributes."
_PAGE = 500


class _Candidate(NamedTuple):
    build: Build
    staging: Staging
    asker: Asker


class _Versions(NamedTuple):
    candidate: _Candidate
    control: Build
    control_config: bytes
    candidate_config: bytes | ProviderAnswer  # An answer, if the settings no longer fit.
    withheld: list[str]


class _SkipError(Exception):
    """Its arguments are the reason and the detail."""


class InstanceTrial:
    def __init__(self, bench: Bench) -> None:
        self._records, self._settings, self._filters = bench.records, bench.settings, bench.filters
        self._catalog, self._pool, self._threads = bench.catalog, bench.pool, bench.threads
        self._candidates = {
            source: _Candidate(build, bench.staging(source), bench.asker)
            for source, build in bench.candidates.items()
        }
        self._dependents = Dependents(bench.records)
        self._versions: dict[tuple[str, str, str, tuple[int, ...]], _Versions] = {}
        schemas = {source: bench.pool.schemas(build) for source, build in bench.candidates.items()}
        self._types = {
            name: source
            for source, one in schemas.items()
            for name in (*one.resource_names, *one.data_source_names)
        }

    def verdicts(self, states: Iterable[tuple[str, bytes]]) -> Iterator[Verdict | None]:
        """One for each instance id and sealed state. None if its provider is not on trial."""
        for page in pages(states, _PAGE):
            yield from self._threads.map(self._verdict, *zip(*page, strict=True))

    def _verdict(self, instance: str, sealed: bytes) -> Verdict | None:
        # Until the state says whose it is, its type has to.
        source = self._source_of_type(type_of(split_instance_id(instance)[1]))
        try:
            state = open_state(self._records, instance, sealed)
            served = state.applied.subject if state.applied else state.provider
            source = short_source(served.source) if served and state.current else ""
            if source not in self._candidates:
                return None
            verdict = self._try(instance, state)
        except _SkipError as skip:
            verdict = skipped(instance, 0, *skip.args)
        except (RecordError, WrongKeyError, TypeMismatch) as error:
            verdict = skipped(instance, 0, UNREADABLE, str(error))
        except RedisError:
            raise
        except Exception as error:
            return replace(shadow_failed(instance, 0, error), source=source)
        return replace(verdict, source=source) if source else None

    def _source_of_type(self, type_name: str) -> str:
        prefix = type_name.partition("_")[0]
        alike = (source for source in self._candidates if provider_name(source) == prefix)
        return self._types.get(type_name) or next(alike, "")

    def _try(self, instance: str, state: InstanceState) -> Verdict:
        stack, address = split_instance_id(instance)
        applied, stored = state.applied, state.current
        if applied and applied.subject.version == self._candidate_of(applied.subject).build.version:
            return Verdict(outcome="already", stack=stack, address=address)
        if not (applied and applied.config and stored):
            raise _SkipError(NO_CONFIG)
        subject = applied.subject
        question = Question(
            applied,
            stored,
            self._records.schema(applied.schema),
            self._settings.refresh,
            subject.mode == "data" and matches(subject.type, self._settings.read_data),
        )
        question = question._replace(reads=question.read_data)
        if not is_known(question.schema.codec.decode(applied.config.value)):
            raise _SkipError(UNKNOWN_CONFIG)
        versions = self._versions_for(question, state.provider.alias if state.provider else "")
        controls = [self._control(versions, question)]
        answer = self._candidate(versions, question)
        if answer.result.errors and not answer.crashed:
            answer = self._candidate(versions, question)
        impact = impact_of(answer, question)
        if beyond(impact, controls).kind:
            controls.append(self._control(versions, question))
        own, rule = not_ignored(self._filters, subject, beyond(impact, controls))
        findings = []
        if own.kind:
            users = self._dependents.of(stack, address) if own.kind == "replace" else []
            findings.append(upgrade_finding(question, answer, own, versions.candidate.build, users))
            if any(control.kind == own.kind for control in controls):
                findings = [replace(findings[0], message=f"{findings[0].message} {_ALSO}")]
        return Verdict(
            outcome="mismatched" if findings else "ignored" if impact.kind else "matched",
            stack=stack,
            address=address,
            findings=tuple(findings),
            reason="" if findings or not impact.kind else rule or CONTROL_TOO,
            warnings=tuple(notes(question, answer, applied, versions.withheld)),
        )

    def _control(self, versions: _Versions, question: Question) -> Impact:
        answer = versions.candidate.asker.ask(versions.control, versions.control_config, question)
        impact = impact_of(answer, question)
        if impact.kind == "error":
            detail = f"{versions.control}: {error_text(question, answer)}"
            if versions.withheld:
                detail += (
                    f" The shadow has no {', '.join(versions.withheld)}; see shadow.providers."
                )
            raise _SkipError(CONTROL_FAILED, detail)
        return impact

    def _candidate(self, versions: _Versions, question: Question) -> ProviderAnswer:
        config = versions.candidate_config
        if isinstance(config, ProviderAnswer):
            return config
        return versions.candidate.asker.ask(versions.candidate.build, config, question)

    def _candidate_of(self, subject: Subject) -> _Candidate:
        return self._candidates[short_source(subject.source)]

    def _versions_for(self, question: Question, alias: str) -> _Versions:
        subject = question.applied.subject
        chosen = self._candidate_of(subject).staging.chosen(subject.stack, alias)
        key = (
            short_source(subject.source),
            question.applied.provider_setup,
            subject.version,
            chosen,
        )
        if key not in self._versions:
            self._versions[key] = self._configure(*key)
        return self._versions[key]

    def _configure(
        self, source: str, setup_digest: str, version: str, chosen: tuple[int, ...]
    ) -> _Versions:
        candidate = self._candidates[source]
        setup = self._records.provider_setup(setup_digest)
        recorded = self._records.schema(setup.schema).block
        try:
            control = self._catalog.exact(source, version)
            old, new = (
                self._pool.schemas(one).provider.block for one in (control, candidate.build)
            )
        except (InputError, ProviderError) as error:
            reason = f"the current version, {source} {version}, cannot be run here"
            raise _SkipError(reason, str(error)) from None
        staged = candidate.staging.stage(
            recorded.codec.decode(setup.config), setup.redacted, recorded, chosen
        )
        config: bytes | ProviderAnswer
        try:
            control_config = staged_config(staged, recorded=recorded, block=old, other=new)
            try:
                config = staged_config(staged, recorded=recorded, block=new, other=old)
            except TypeMismatch as error:
                place, build = format_path(error.path[:1]), candidate.build
                config = failure(f"The provider's {place} does not fit {build}", error.reason)
        except InputError as error:
            raise _SkipError(BAD_OVERRIDE, str(error)) from None
        return _Versions(candidate, control, control_config, config, staged.withheld)
