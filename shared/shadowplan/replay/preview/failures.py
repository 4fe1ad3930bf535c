"""The errors and warnings that the candidate's plan has and the control's does not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from msgspec.structs import replace

from shadowplan.addresses import parse_config_resource
from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import check, problem_of
from shadowplan.config.model import ResourceBlock
from shadowplan.language.problems import Problem, Problems, render
from shadowplan.lifecycle.validation import validate
from shadowplan.replay.filters import type_of
from shadowplan.replay.findings.verdicts import CONTROL_FAILED, Cause, Finding, Verdict
from shadowplan.replay.preview.causes import Causes
from shadowplan.replay.preview.impacts import OUT_OF_REACH, Gap
from shadowplan.replay.preview.judging import InstanceJudge, placed
from shadowplan.replay.preview.side import PreviewedStack, Side

BLOCKED = "its stack's plan fails before it"
KNOWN_AFTER_UPSTREAM = "its instances are known only once the stack that it reads is applied"


def static_problems(side: Side, *, recorded: bool) -> Problems:
    """Check a version's files against its providers. Stacks of one template share the answer."""
    version = side.version

    def run() -> Problems:
        return check(
            version.config,
            version.schemas,
            lambda source, kind, type_, schema, config: validate(
                schema, side.world.functions(source, recorded=False), kind, type_, config
            ),
            every=True,
            recorded=recorded,
        )

    key = version.config, recorded, *version.provider_versions.items()
    return version.context.static_checks.get(key, run)


@dataclass(slots=True)
class Failures:
    """The problems of one side's plan.

    `gaps` are problems that say nothing about the change, by the address that has them.
    """

    errors: list[Problem] = field(default_factory=list)
    gaps: dict[str, Gap] = field(default_factory=dict)


def sort_problems(
    stack: PreviewedStack,
    candidate: Sequence[Problem],
    control: Sequence[Problem],
    judge: InstanceJudge,
    secrets: set[str],
) -> Failures:
    """Tell the candidate's own errors from those that only show what could not be seen."""
    usual, found = set(map(_identity, control)), Failures()
    for problem in candidate:
        detail = render([problem], secrets, quote=False)
        if problem.code == "out-of-reach":
            found.gaps.setdefault(problem.address, Gap(OUT_OF_REACH, detail))
        elif _identity(problem) in usual:
            found.gaps.setdefault(problem.address, Gap(CONTROL_FAILED, detail))
        elif problem.code == "unknown-instances" and (gap := _why_unknown(stack, problem, judge)):
            found.gaps.setdefault(problem.address, gap)
        else:
            found.errors.append(problem)
    return found


def _why_unknown(stack: PreviewedStack, problem: Problem, judge: InstanceJudge) -> Gap | None:
    """Return a gap if a count or for_each is unknown here, and need not be in the real plan."""
    resource = _resource(stack, problem.address)
    if resource is None:
        return None
    first = judge.causes.behind(resource.dependencies, problem.address)
    if first and first.stack != stack.name:
        return Gap(KNOWN_AFTER_UPSTREAM, f"That is so for {problem.address}.")
    return judge.gaps.behind(resource.dependencies, has_unknowns=True)


def add_errors(
    stack: PreviewedStack,
    verdicts: dict[str, Verdict],
    errors: Sequence[Problem],
    causes: Causes,
    secrets: set[str],
) -> None:
    """Give each address one error finding, which says all that is wrong with it."""
    told = {
        (finding.file, finding.line)
        for verdict in verdicts.values()
        for finding in verdict.findings
        if finding.kind == "error"
    }
    for problem in errors:
        if problem.file and (problem.file, problem.line) in told:
            continue
        told.add((problem.file, problem.line))
        address, resource = problem.address, _resource(stack, problem.address)
        cause = _error_cause(stack, problem, resource)
        finding = Finding(cause=cause, message=render([problem], secrets, quote=False))
        finding = placed(finding, problem.span)
        if resource and stack.task.upstream:
            finding = causes.as_follower(finding, resource.dependencies, address)
        earlier = verdicts[address].findings if address in verdicts else ()
        verdicts[address] = Verdict(
            outcome="mismatched",
            stack=stack.name,
            address=address,
            source=cause.source,
            counted=address in stack.states,
            findings=_joined(earlier, finding, problem),
        )


def new_warnings(
    stack: PreviewedStack, control: Side, candidate: Side, static: Mapping[Side, Sequence[Problem]]
) -> list[str]:
    """Return what only the candidate warns of: deprecations, and checks that newly fail."""
    usual = {_warning_key(warning) for warning in _warnings(control, static)}
    stacks_secrets = cache(lambda: stack.context.secret_history.of(stack.name))

    def masked(text: str) -> str:
        text = stacks_secrets().hidden(text, candidate.world.secrets)
        return candidate.planned_secrets.hidden(text)

    found = []
    for warning in _warnings(candidate, static):
        if warning.summary and _warning_key(warning) not in usual:
            place = f", at {warning.file}:{warning.line}" if warning.file else ""
            found.append(f"{masked(warning.summary)}: {warning.address}{place}")
    for owner, message in candidate.outcome.failed_checks.items():
        if owner not in control.outcome.failed_checks:
            text = masked(message).partition("\n")[0]
            found.append(f"A check would newly fail. {text}")
    return list(dict.fromkeys(found))


def _warnings(side: Side, static: Mapping[Side, Sequence[Problem]]) -> Iterator[Problem]:
    yield from static.get(side, ())
    for job, plan in side.outcome.instances.items():
        if plan.answer is None or not plan.answer.result.diagnostics:
            continue
        resource = side.version.config.resources.get(parse_config_resource(job.address))
        for diagnostic in plan.answer.result.diagnostics:
            if resource and diagnostic.severity == "warning":
                address = str(resource.address)
                yield problem_of(diagnostic, resource.body, plan.schema.block, address)


def _warning_key(warning: Problem) -> tuple[str, str]:
    return warning.summary, _block_of(warning.address)


def _identity(problem: Problem) -> tuple[str, str, str]:
    """Return what makes two problems the same one. An edit may have moved its line."""
    return problem.file, _block_of(problem.address), problem.message


def _block_of(address: str) -> str:
    return str(parse_config_resource(address)) if type_of(address) else address


def _resource(stack: PreviewedStack, address: str) -> ResourceBlock | None:
    if not type_of(address):
        return None
    return stack.candidate.config.resources.get(parse_config_resource(address))


def _error_cause(stack: PreviewedStack, problem: Problem, resource: ResourceBlock | None) -> Cause:
    source = short_source(resource.provider.source) if resource else ""
    if source not in stack.on_trial:
        source = stack.first_upgraded
    return Cause(
        source=source,
        version=stack.control.provider_versions.get(source, ""),
        candidate=stack.candidate.provider_versions.get(source, "files"),
        type=type_of(problem.address) or "the configuration",
        kind="error",
        paths=(problem.name,) if problem.code == "unknown-name" else (),
    )


def _joined(earlier: Sequence[Finding], error: Finding, problem: Problem) -> tuple[Finding, ...]:
    first = next((finding for finding in earlier if finding.kind == "error"), None)
    if first is None or not problem.address:
        return (*earlier, error)
    joined = first if first.file else replace(first, file=error.file, line=error.line)
    # A provider's validation speaks twice: in the static check, and when the instance is planned.
    if not (problem.summary and first.cause.method):
        joined = replace(joined, message=f"{first.message}\n{error.message}")
    return (*(finding for finding in earlier if finding is not first), joined)
