"""From a stack's two plans to verdicts.

A change that follows from another instance's is reported under that one's cause.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from shadowplan.addresses import ConfigResource, parse_address, parse_config_resource
from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import problem_of
from shadowplan.config.model import ResourceBlock
from shadowplan.formats.plan_view import OutputValue
from shadowplan.language.decode import span_at
from shadowplan.language.problems import NOWHERE, Problem, Span, render
from shadowplan.lifecycle.jobs import Result
from shadowplan.lifecycle.sensitivity import HIDDEN, hide
from shadowplan.planning.model import JobId
from shadowplan.planning.selection import Ancestry
from shadowplan.records.events import InstanceState
from shadowplan.replay.filters import type_of
from shadowplan.replay.findings.verdicts import (
    CONTROL_FAILED,
    MAX_SIDES,
    Cause,
    Finding,
    Outcome,
    Sides,
    Verdict,
)
from shadowplan.replay.preview.bench import Bench
from shadowplan.replay.preview.configs import written
from shadowplan.replay.preview.impacts import CONTROL_TOO, Impact, beyond, impact_of, not_ignored
from shadowplan.replay.preview.questions import ProviderAnswer
from shadowplan.replay.preview.sides import SidePlan, Tried, Version
from shadowplan.replay.preview.upgrade_findings import error_text, notes, upgrade_finding
from shadowplan.secrets.mask import Mask
from shadowplan.values import exact_json
from shadowplan.values.paths import differences, format_path, touches
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import Typed, WireValue, plain

BLOCKED = "its stack's plan fails before it"

_ABSENT = OutputValue(Typed(DYNAMIC, None), False)
NO_ACCESS = "its config changes, and its provider cannot be configured here"


def shows_something(tried: Tried) -> bool:
    """Or may hand something new to what refers to it."""
    result = tried.answer and tried.answer.result
    read = tried.question.reads or (result and (result.drift or result.diagnostics))
    return bool(read or _impact(tried).kind)


def _impact(tried: Tried | None) -> Impact:
    if tried is None:
        return Impact()
    question, managed = tried.question, tried.question.applied.subject.mode == "managed"
    if tried.answer:
        return impact_of(tried.answer, question)
    if not (managed and question.applied.config is None and question.job and question.stored):
        return Impact()
    return Impact("forget" if question.job.forget else "delete")


class Judging:
    """`old` is None if the candidate showed nothing."""

    def __init__(
        self,
        bench: Bench,
        stack: str,
        states: Mapping[str, InstanceState],
        versions: tuple[Version, Version],
        outcomes: tuple[SidePlan | None, SidePlan],
        on_trial: set[str],
    ) -> None:
        self._bench = bench
        self._stack = stack
        self._states = states
        self._control, self._candidate = versions
        self._old, self._new = outcomes[0] or SidePlan(outputs=outcomes[1].outputs), outcomes[1]
        self._on_trial = on_trial
        self._config = self._candidate.config
        self._ancestry = Ancestry(self._config.resources)
        self._started: dict[ConfigResource, list[tuple[str, Finding]]] = {}
        self._reached: set[str] = set()

    def verdicts(self, *, everything: bool) -> Iterator[Verdict]:
        """Unless `everything` counts, only what was put to a provider does."""
        order = {name: position for position, name in enumerate(self._config.resources)}
        jobs = sorted(
            self._new.tried,
            key=lambda job: (order.get(parse_config_resource(job.address), -1), job),
        )
        found = {job: self._judge(job, self._new.tried[job], everything) for job in jobs}
        outputs = list(self._outputs())
        by_address: dict[str, Verdict] = {}
        for job, verdict in found.items():
            if verdict and (not job.slot or verdict.findings):
                by_address[job.address] = self._if_reached(verdict, self._new.tried[job])
        for verdict in self._errors(by_address):
            by_address[verdict.address] = _joined(by_address.get(verdict.address), verdict)
        yield from self._untried(by_address, everything)
        yield from (
            replace(one, warnings=(*one.warnings, *self._warnings)) for one in by_address.values()
        )
        yield from outputs

    def _verdict(self, address: str, outcome: Outcome, source: str = "", **fields: Any) -> Verdict:
        return Verdict(
            outcome=outcome,
            stack=self._stack,
            address=address,
            source=source,
            **fields,
        )

    def _judge(self, job: JobId, new: Tried, everything: bool) -> Verdict | None:
        before = JobId(job.operation, job.slot, self._new.moved_from.get(job.address, job.address))
        old = self._old.tried.get(job) or self._old.tried.get(before)
        subject, impact = new.question.applied.subject, _impact(new)
        applied = self._states.get(before.address, InstanceState()).applied
        named = self._bench.candidates.get(subject.source)
        shown = (impact.kind, *impact.names) if impact.kind else ()
        verdict = partial(self._verdict, job.address, source=subject.source, shown=shown)
        if (
            named
            and applied
            and applied.subject.version == named.version
            and not everything
            and not impact.kind
        ):
            return verdict("already")
        failed = old and old.answer and old.answer.result.errors
        if (
            old
            and old.answer
            and failed
            and (impact.kind == "error" or not self._is_edited(old, new))
        ):
            control = self._control.builds[old.question.applied.subject.source]
            detail = f"{control}: {error_text(old.question, old.answer)}"
            lacking = (
                f" The shadow has no {', '.join(old.withheld)}; see shadow.providers."
                if old.withheld
                else ""
            )
            return verdict("skipped", reason=CONTROL_FAILED, detail=self._hidden(detail) + lacking)
        reachable = subject.source in self._on_trial or (old and old.answer)
        if new.answer and new.answer.refused and not reachable:
            return verdict(
                "skipped",
                reason=NO_ACCESS,
                detail=self._hidden(error_text(new.question, new.answer)),
            )
        own, rule = not_ignored(self._bench.filters, subject, self._beyond(impact, new, old))
        said = tuple(notes(new.question, new.answer, applied, new.withheld)) if new.answer else ()
        if before != job:
            said += (f"{before.address} would move to {job.address}.",)
        if own.kind:
            return verdict(
                "mismatched", findings=(self._finding(job, new, old, own),), warnings=said
            )
        if new.uncovered:
            rule = self._bench.filters.ignoring(subject, ("*",))
            return verdict("ignored" if rule else "skipped", reason=rule or new.uncovered)
        if impact.kind:
            return verdict("ignored", reason=rule or CONTROL_TOO, warnings=said)
        return verdict("matched", warnings=said) if new.answer or everything else None

    def _beyond(self, impact: Impact, new: Tried, old: Tried | None) -> Impact:
        """Where the two configs differ, the same action on the same path is not the same change."""
        own = beyond(impact, [_impact(old)])
        if own.kind or not old or impact.kind not in ("update", "replace", "create"):
            return own
        edited = list(differences(*self._configs(old, new)))
        paths = tuple(path for path in impact.paths if touches(edited, path))
        return (
            impact._replace(paths=paths) if paths or (edited and impact.kind == "create") else own
        )

    def _configs(self, old: Tried, new: Tried) -> list[WireValue]:
        return [
            written(
                one.question.applied.config,
                one.answer.schema if one.answer and one.answer.schema else one.question.schema,
            )
            for one in (old, new)
        ]

    def _is_edited(self, old: Tried, new: Tried) -> bool:
        before, after = self._configs(old, new)
        return (
            bool(before != after)
            and self._control.config is not self._config
            and not (old.answer and old.answer.refused)
        )

    def _finding(self, job: JobId, new: Tried, old: Tried | None, impact: Impact) -> Finding:
        subject, address = new.question.applied.subject, parse_address(job.address)
        answer = new.answer or ProviderAnswer(Result(), new.question.schema)
        control = self._control.builds.get(subject.source)
        question = new.question._replace(
            refresh=self._bench.settings.refresh,  # A provider that is not on trial needs none.
            applied=replace(
                new.question.applied,
                subject=replace(subject, version=control.version if control else ""),
            ),
        )
        users = self._users(address.config) if impact.kind == "replace" else []
        finding = upgrade_finding(
            question,
            answer,
            impact,
            self._candidate.builds[subject.source],
            users,
            self._new.secrets,
        )
        resource = self._config.resources.get(address.config)
        paths = [one.path for one in answer.result.errors] or impact.paths or [()]
        span = span_at(resource.body, question.schema.block, paths[0]) if resource else NOWHERE
        if answer.refused and (
            block := self._config.providers.get(resource.provider.block) if resource else None
        ):
            span = block.span
        finding = _placed(finding, span)
        moved_config = old is None or self._configs(old, new)[0] != self._configs(old, new)[1]
        triggered = new.question.job and new.question.job.replace_reason
        if resource and (moved_config or triggered or not new.unchanged):
            finding = self._under_its_start(finding, resource.dependencies, job.address)
        self._started.setdefault(address.config, []).append(
            (finding.because or job.address, finding)
        )
        return finding

    def _under_its_start(
        self, finding: Finding, needs: frozenset[ConfigResource], address: str
    ) -> Finding:
        """The nearest change behind it, in its own module instance if there is one."""
        module = address.rpartition("].")[0]
        behind = self._open_to(needs)
        starts = [pair for name in behind for pair in self._started.get(name, ())]
        if start := min(
            starts,
            key=lambda pair: (not pair[0].startswith(module), _key(pair[0]) != _key(address)),
            default=None,
        ):
            because, cause = start[0], start[1].cause
        elif shifted := next(
            (self._shifted[name] for name in behind if name in self._shifted), None
        ):
            because, cause = shifted
        else:
            return finding
        self._reached.add(because)
        message = f"{finding.message} It follows from {because}."
        return replace(finding, cause=cause, action=finding.kind, because=because, message=message)

    def _open_to(self, needs: frozenset[ConfigResource]) -> list[ConfigResource]:
        """The nearest first. Nothing gets through a block whose instances are all as they were."""
        found, seen = sorted(needs), set(needs)
        for name in found:
            if name in self._disturbed or name.mode == "ephemeral":
                more = self._config.resources[name].dependencies - seen
                found += sorted(more)
                seen |= more
        return found

    @cached_property
    def _disturbed(self) -> set[ConfigResource]:
        return {
            parse_config_resource(job.address)
            for job, one in self._new.tried.items()
            if not one.unchanged or (one.question.job and one.question.job.dependency_pending)
        }

    @cached_property
    def _shifted(self) -> dict[ConfigResource, tuple[str, Cause]]:
        """Instances with no change of their own, whose attributes now read differently."""
        found = {}
        for job, new in self._new.tried.items():
            result, stored = new.answer and new.answer.result, new.question.stored
            subject = new.question.applied.subject
            if not (result and result.object and stored and subject.source in self._control.builds):
                continue
            before, after = (
                exact_json.loads(one.attributes or b"{}") for one in (stored, result.object)
            )
            if names := tuple(sorted(k for k, v in before.items() if v and after.get(k) != v)):
                versions = {
                    "version": self._control.builds[subject.source].version,
                    "candidate": subject.version,
                }
                cause = Cause(
                    source=subject.source,
                    type=subject.type,
                    kind="differs",
                    paths=names,
                    **versions,
                )
                found[parse_config_resource(job.address)] = job.address, cause
        return found

    def _if_reached(self, verdict: Verdict, tried: Tried) -> Verdict:
        """A data source's changed answer counts if it reaches something, or was asked for."""
        differs = verdict.findings and verdict.findings[0].kind == "differs"
        if differs and verdict.address not in self._reached and not tried.question.read_data:
            return replace(verdict, outcome="matched", findings=())
        return verdict

    def _users(self, block: ConfigResource) -> list[str]:
        return [address for address, name in self._blocks if block in self._ancestry.of(name)]

    @cached_property
    def _blocks(self) -> list[tuple[str, ConfigResource]]:
        addresses = sorted(map(parse_address, self._states), key=lambda one: one.order)
        return [(str(one), one.config) for one in addresses]

    def _errors(self, known: Mapping[str, Verdict]) -> Iterator[Verdict]:
        def identity(one: Problem) -> object:
            return one.file, one.address and _block_of(one.address), one.message

        usual = set(map(identity, self._old.problems))
        told = {
            (f.file, f.line) for one in known.values() for f in one.findings if f.kind == "error"
        }
        source = min(self._on_trial, default="")
        for problem in self._new.problems:
            place = problem.file, problem.line
            if identity(problem) in usual or (problem.file and place in told):
                continue
            told.add(place)
            address, resource = problem.address, self._resource(problem.address)
            own = short_source(resource.provider.source) if resource else source
            own = own if own in self._on_trial else source
            old, new = self._control.builds.get(own), self._candidate.builds.get(own)
            names = tuple(
                re.findall(
                    r'^Unsupported [a-z ]+ "(\w+)"|There is no attribute "(\w+)"', problem.message
                )[:1]
            )
            paths = tuple(filter(None, names[0])) if names else ()
            cause = Cause(
                source=own,
                version=old.version if old else "",
                candidate=new.version if new else "files",
                type=type_of(address) or "the configuration",
                kind="error",
                paths=paths,
            )
            message = render([problem], self._new.secrets, quote=False)
            finding = _placed(Finding(cause=cause, message=message), problem.span)
            yield self._verdict(
                address, "mismatched", own, findings=(finding,), counted=address in self._states
            )

    def _resource(self, address: str) -> ResourceBlock | None:
        return (
            self._config.resources.get(parse_config_resource(address)) if type_of(address) else None
        )

    def _untried(self, known: Mapping[str, Verdict], everything: bool) -> Iterator[Verdict]:
        reached = {self._new.moved_from.get(job.address, job.address) for job in self._new.tried}
        failed = any(f.kind == "error" for one in known.values() for f in one.findings)
        problem = render(self._new.problems[:1], self._new.secrets, quote=False)
        for address, state in self._states.items():
            source = short_source(state.provider.source) if state.provider else ""
            if (
                address not in reached
                and address not in known
                and (everything or source in self._on_trial)
            ):
                yield self._verdict(
                    address,
                    "skipped",
                    source,
                    reason=BLOCKED if failed else CONTROL_FAILED,
                    detail=problem,
                )
        if self._new.problems and not failed and reached >= self._states.keys():
            yield self._verdict("", "skipped", reason=CONTROL_FAILED, detail=problem)

    @cached_property
    def _warnings(self) -> tuple[str, ...]:
        usual = {
            (one.summary, _block_of(one.address)) for one in self._heard(self._old, self._control)
        }
        return tuple(
            dict.fromkeys(
                self._hidden(
                    f"{one.summary}: {one.address}" + f", at {one.file}:{one.line}" * bool(one.file)
                )
                for one in self._heard(self._new, self._candidate)
                if one.summary and (one.summary, _block_of(one.address)) not in usual
            )
        )

    def _heard(self, outcome: SidePlan, version: Version) -> Iterator[Problem]:
        yield from outcome.warnings
        for job, tried in outcome.tried.items():
            answer, resource = (
                tried.answer,
                version.config.resources.get(parse_config_resource(job.address)),
            )
            for one in answer.result.diagnostics if answer and answer.schema and resource else ():
                if one.severity == "warning":
                    yield problem_of(one, resource.body, answer.schema.block, str(resource.address))  # type: ignore[union-attr]

    def _outputs(self) -> Iterator[Verdict]:
        old, new, declared = self._old.outputs, self._new.outputs, self._config.root.outputs
        added = new.keys() - self._control.config.root.outputs.keys()
        for name in sorted(old.keys() & new.keys() | (old.keys() - declared.keys()) | added):
            before, after = old.get(name) or _ABSENT, new.get(name)
            values = [plain(one.value.value) for one in (before, after or _ABSENT)]
            if (
                after
                and values[0] == values[1]
                and (name in added or before.sensitive == after.sensitive)
            ):
                continue
            source = min(self._on_trial, default="")
            builds = [side.builds.get(source) for side in (self._control, self._candidate)]
            cause = Cause(
                source=source,
                version=builds[0].version if builds[0] else "",
                candidate=builds[1].version if builds[1] else "files",
                type="an output",
                kind="output",
            )
            readers = self._bench.readers(self._stack)
            read = f" It is read by {', '.join(readers)}." if readers else ""
            finding = Finding(
                cause=cause,
                message=f"The output {name} would {'change' if after else 'be removed'}.{read}",
                sides=tuple(_output_sides(before, after, self._new.secrets))[:MAX_SIDES],
                readers=readers,
            )
            if after:
                finding = self._under_its_start(
                    _placed(finding, declared[name].span), declared[name].dependencies, ""
                )
            yield self._verdict(f"output.{name}", "mismatched", findings=(finding,), counted=False)

    def _hidden(self, text: str) -> str:
        return hide(text, self._new.secrets)


def _joined(earlier: Verdict | None, failed: Verdict) -> Verdict:
    """An address has one error, which says all that is wrong with it."""
    findings, (error,) = list(earlier.findings if earlier else ()), failed.findings
    first = next((one for one in findings if one.kind == "error" and failed.address), None)
    if first:
        findings.remove(first)
        known = first if first.file else replace(first, file=error.file, line=error.line)
        is_said = error.message.rpartition(": ")[2] in first.message
        error = known if is_said else replace(known, message=f"{first.message}\n{error.message}")
    return replace(failed, findings=(*findings, error))


def _output_sides(
    before: OutputValue, after: OutputValue | None, secrets: set[str]
) -> Iterator[Sides]:
    if before.sensitive or (after and after.sensitive):
        yield Sides(path="value", real=HIDDEN, shadow=HIDDEN)
        return
    old, new = plain(before.value.value), plain(after.value.value) if after else None
    mask = Mask(BlockSchema(), secrets=secrets)
    for path in differences(old, new):
        yield Sides(
            path=format_path(("value", *path)),
            real=mask.show(old, path),
            shadow=mask.show(new, path),
        )


def _placed(finding: Finding, span: Span) -> Finding:
    return replace(finding, file=span.file, line=span.line) if span.file else finding


def _key(address: str) -> str:
    return address.rpartition("[")[2].partition("]")[0]


def _block_of(address: str) -> str:
    return str(parse_config_resource(address)) if type_of(address) else address
