"""Engine replay: each job runs through this build's engine, against its own recorded calls."""

from collections.abc import Iterator
from typing import Literal

from shadowplan.addresses.sources import short_source
from shadowplan.errors import RecordError, WrongKeyError, raised_at
from shadowplan.journal.failures import RedisError
from shadowplan.journal.keys import split_instance_id
from shadowplan.journal.stack_secrets import SecretHistory
from shadowplan.journal.store import Entry
from shadowplan.lifecycle.engine import configure, run_job
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.jobs import Result, Subject
from shadowplan.records.events import RUNS, JobEvent, RunEvent
from shadowplan.replay.engine.comparison import Comparison, Difference
from shadowplan.replay.engine.recorded_provider import RecordedProvider
from shadowplan.replay.engine.runs import RunReplay
from shadowplan.replay.engine.tool_jobs import replay_recorded
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.hiding import without_secrets
from shadowplan.replay.findings.verdicts import (
    MAX_SIDES,
    UNFINISHED,
    UNREADABLE,
    Cause,
    Finding,
    Sides,
    Verdict,
    shadow_failed,
    skipped,
)
from shadowplan.replay.records import Records, open_job
from shadowplan.secrets.stored import job_values
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed

PASSED_OVER = (
    "Some runs had only their jobs replayed, since their files or records are out of reach."
)


class EngineReplay:
    def __init__(self, records: Records, rules: Rules, filters: Filters) -> None:
        self._records = records
        self._rules = rules
        self._filters = filters
        self._runs = RunReplay(records, rules)
        self._secrets = SecretHistory(records)
        self._setups: dict[str, list[Difference]] = {}

    def verdict(self, entry: Entry) -> Verdict | None:
        """Replay one journal entry. A run with no finding gives None.

        Only a failure of Redis is raised. Any other failure is a verdict.
        """
        try:
            is_run = split_instance_id(entry.instance)[1] == RUNS
            verdict = self._replay_run(entry) if is_run else self._replay(entry)
            if not (verdict and verdict.findings):
                return verdict
            return without_secrets(verdict, self._secrets.up_to(entry))
        except (RecordError, WrongKeyError) as error:
            return skipped(entry.instance, entry.number, UNREADABLE, str(error))
        except RedisError:
            raise
        except Exception as error:  # Raised, it would end each shadow that reclaims the job.
            return shadow_failed(entry.instance, entry.number, error)

    def _replay_run(self, entry: Entry) -> Verdict | None:
        event = open_job(self._records, entry)
        findings = self._runs.findings(event) if isinstance(event, RunEvent) else []
        stack = split_instance_id(entry.instance)[0]
        if findings is None:
            return Verdict(
                outcome="matched", stack=stack, address=RUNS, counted=False, warnings=(PASSED_OVER,)
            )
        findings = [
            finding
            for finding in findings
            if not self._filters.ignores_all(stack, finding.cause.type, finding.paths)
        ]
        verdict = Verdict(
            outcome="mismatched",
            stack=stack,
            address=RUNS,
            number=entry.number,
            findings=tuple(findings),
            counted=False,
        )
        return verdict if findings else None

    def _replay(self, entry: Entry) -> Verdict:
        event = open_job(self._records, entry)
        if not isinstance(event, JobEvent):
            raise RecordError("It is not a job's end.")
        if event.job is None or event.result is None:
            return skipped(entry.instance, entry.number, UNFINISHED, event.failure)
        found = self._configuring(event) + replay_job(
            event, self._records.schema(event.schema), self._rules
        )
        stack, address = split_instance_id(entry.instance)
        kept, rule = self._not_ignored(event.job.subject, found)
        outcome: Literal["matched", "mismatched", "ignored"] = "matched"
        if found:
            outcome = "mismatched" if kept else "ignored"
        return Verdict(
            outcome=outcome,
            stack=stack,
            address=address,
            number=entry.number,
            findings=tuple(_finding(event.job.subject, difference) for difference in kept),
            reason="" if kept else rule,
        )

    def _configuring(self, event: JobEvent) -> list[Difference]:
        """Replay the configuring of a job's provider. That served many jobs, so it is done once."""
        if event.recorded or not event.provider_setup:
            return []
        if event.provider_setup not in self._setups:
            setup = self._records.provider_setup(event.provider_setup)
            schema = self._records.schema(setup.schema)
            comparison = Comparison(schema)
            provider = RecordedProvider(setup.calls, comparison)
            try:
                said = Result(diagnostics=configure(schema, setup.config, provider))
                provider.finish()
                heard = Result(diagnostics=setup.diagnostics)
                comparison.results(real=heard, shadow=said, warnings=False)
            except Exception as error:
                comparison.differences.append(_crash(error, comparison))
            self._setups[event.provider_setup] = comparison.differences if setup.calls else []
        return self._setups[event.provider_setup]

    def _not_ignored(
        self, subject: Subject, found: list[Difference]
    ) -> tuple[list[Difference], str]:
        """Drop the ignored paths from differences, and also return the first rule that
        ignored one.
        """
        kept, first_rule = [], ""
        for difference in found:
            rules = [self._filters.ignoring(subject, spot.path) for spot in difference.spots]
            spots = tuple(
                spot for spot, rule in zip(difference.spots, rules, strict=True) if not rule
            )
            if spots or difference.kind not in ("arguments", "result"):
                kept.append(difference._replace(spots=spots))
            first_rule = first_rule or next(filter(None, rules), "")
        return kept, first_rule


def replay_job(event: JobEvent, schema: Schema, rules: Rules) -> list[Difference]:
    """List every difference between a job as it was recorded and as this build runs it."""

    def values() -> Iterator[Typed]:
        for value, paths in job_values(event, schema):
            yield Typed(schema.block.type, value, paths)

    comparison = Comparison(schema, values)
    try:
        if event.recorded:
            replay_recorded(event, schema, rules, comparison)
            return comparison.differences
        assert event.job and event.result
        provider = RecordedProvider(event.calls, comparison, event.job)
        result = run_job(event.job, schema, provider, rules)
        provider.finish()
        comparison.results(real=event.result, shadow=result, warnings=provider.paired)
    except (Exception, SystemExit) as error:
        comparison.differences.append(_crash(error, comparison))
    return comparison.differences


def _crash(error: BaseException, comparison: Comparison) -> Difference:
    """Describe a crash. An exception's text could quote a job's secret in any spelling."""
    note = raised_at(error)
    if str(error) and not comparison.mask.holds_secret:
        note += f": {comparison.mask.text(str(error))}"
    return Difference("crash", note.partition(" (")[0], "", note=note)


def _finding(subject: Subject, difference: Difference) -> Finding:
    kind, method, name, spots, _ = difference
    return Finding(
        cause=Cause(
            source=short_source(subject.source),
            version=subject.version,
            type=subject.type,
            kind=kind,
            method=method,
            paths=tuple(spot.anonymous for spot in spots[:1]),
        ),
        paths=tuple(dict.fromkeys(spot.shown for spot in spots)),
        input=name,
        message=_message(subject, difference),
        sides=tuple(
            Sides(path=spot.shown, real=spot.real, shadow=spot.shadow) for spot in spots[:MAX_SIDES]
        ),
    )


def _message(subject: Subject, difference: Difference) -> str:
    kind, method, name, spots, note = difference
    lead = {
        "arguments": f"{method} of {subject.address} has a different {name}",
        "result": f"The result of {subject.address} has a different {name}",
        "unexpected-call": f"The shadow called {method} for {subject.address}; production did not",
        "unreplayed-call": f"Production called {method} for {subject.address}; the shadow did not",
        "crash": f"Replaying {subject.address} raised {note}",
    }[kind]
    if not spots:
        return f"{lead}."
    first, more = spots[0], f", and {len(spots) - 1} more" if len(spots) > 1 else ""
    return f"{lead}: {first.shown} is {first.real} in production, {first.shadow} here{more}."
