"""Previewing one stack.

The candidate is planned first, and only as far as the change can reach. The control is then planned
only for what the candidate showed, so a change that touches nothing costs almost nothing. An edit
is first tried on a smaller part, which `nearby.py` describes.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from shadowplan.addresses import parse_config_resource
from shadowplan.addresses.sources import short_source
from shadowplan.config.merging import VariablesInDoubtError
from shadowplan.config.model import Node
from shadowplan.config.module_choice import wrong_modules
from shadowplan.errors import InfrastructureError, InputError, RecordError, WrongKeyError
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.failures import RedisError
from shadowplan.journal.keys import instance_id
from shadowplan.journal.stack_files import StackFiles
from shadowplan.language.problems import ConfigError, Problem
from shadowplan.planning.links import is_read_address
from shadowplan.providers.catalog import Build
from shadowplan.records.events import InstanceState
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.hiding import has_text, without_secrets
from shadowplan.replay.findings.verdicts import UNREADABLE, Verdict, shadow_failed, skipped
from shadowplan.replay.preview import failures
from shadowplan.replay.preview.affected import node_of, output_node
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.impacts import Gap, InstancePlan, impact_of
from shadowplan.replay.preview.judging import InstanceJudge
from shadowplan.replay.preview.lone_instances import try_alone
from shadowplan.replay.preview.model import StackChange, StackResult, StackTask
from shadowplan.replay.preview.nearby import Nearby, borders_hold
from shadowplan.replay.preview.obstacles import Obstacles, find_obstacles
from shadowplan.replay.preview.output_changes import OutputChanges, is_same_output
from shadowplan.replay.preview.reach import ChangeReach
from shadowplan.replay.preview.remote_states import abandoned_reads
from shadowplan.replay.preview.side import PreviewedStack, Side
from shadowplan.replay.preview.unit_dependencies import follow_dependencies
from shadowplan.replay.preview.versions import (
    NO_FILES,
    UNREADABLE_FILES,
    VARIABLES_IN_DOUBT,
    NotPlannableError,
    current_version,
    lazy_grant,
    proposed_version,
    with_ephemeral_values,
)
from shadowplan.replay.records import open_state, stack_files
from shadowplan.secrets.known import Secrets
from shadowplan.values import exact_json
from shadowplan.values.wire_value import plain

OTHER_MODULES = "its variables choose other modules than the proposal was gathered with"
WRONG_WITH_OWN_FILES = "the proposed files do not go with the untracked ones in its own folder"
APPLIED_IN_PART = (
    "Its last files have not been applied in full, so the findings include what they have yet "
    "to change."
)


def preview_stack(context: PreviewContext, task: StackTask) -> StackResult:
    """Preview one stack. Only a failure of Redis, or a candidate that is missing, is raised."""
    candidates = context.candidates(task.options.candidates)
    sealed = dict(context.records.sealed_states(task.stack))
    try:
        result = _preview(context, task, sealed, candidates)
    except (RecordError, WrongKeyError) as error:
        places = [instance_id(task.stack, address) for address in sealed or [""]]
        verdicts = [skipped(place, 0, UNREADABLE, str(error)) for place in places]
        result = StackResult(task.stack, verdicts)
    except (RedisError, InfrastructureError, InputError):
        raise
    except Exception as error:
        return StackResult(task.stack, [shadow_failed(instance_id(task.stack, ""), 0, error)])
    is_wanted = Filters(task.options).has
    verdicts = [
        verdict
        for verdict in result.verdicts
        if not (verdict.counted and verdict.address) or is_wanted(verdict.instance)
    ]
    if not any(map(has_text, verdicts)):
        return replace(result, verdicts=verdicts)
    known = context.secret_history.of(task.stack)
    proposed = Secrets(result.change.secrets)
    verdicts = [without_secrets(without_secrets(each, known), proposed) for each in verdicts]
    change = replace(result.change, secrets=tuple(known.texts | proposed.texts))
    return replace(result, verdicts=verdicts, change=change)


def _preview(
    context: PreviewContext,
    task: StackTask,
    sealed: Mapping[str, bytes],
    candidates: Mapping[str, Build],
) -> StackResult:
    states = {}
    for address, data in sealed.items():
        state = open_state(context.records, instance_id(task.stack, address), data)
        if state.objects:
            states[address] = state
    files = stack_files(context.records, task.stack)
    if not states and (files is None or files.destroyed):
        return StackResult(task.stack)
    if not (task.proposal or task.upstream or task.whole):
        used = {_source_of(state) for state in states.values()}
        # A provider with no instance can still break a block that has none.
        used.update(files.versions if files and states else ())
        if used.isdisjoint(candidates):
            return StackResult(task.stack)
    files = files or StackFiles()
    try:
        stack = _previewed_stack(context, task, states, files, candidates)
        return _planned(stack)
    except NotPlannableError as error:
        return StackResult(task.stack, list(_not_planned(context, task, states, files, error)))


def _planned(stack: PreviewedStack) -> StackResult:
    """Plan only what is near the edit, and all that it reaches if that was not enough."""
    preview = _StackPreview(stack)
    nearby = preview.keep_nearby()
    if nearby is None:
        return preview.result()
    with suppress(NotPlannableError):
        result = preview.result(also_in_control=map(node_of, nearby.borders))
        if preview.has_stayed_within(nearby, result):
            return result
    return _StackPreview(stack).result()


def _previewed_stack(
    context: PreviewContext,
    task: StackTask,
    states: Mapping[str, InstanceState],
    files: StackFiles,
    candidates: Mapping[str, Build],
) -> PreviewedStack:
    control = current_version(context, task, files, states, candidates)
    try:
        candidate = proposed_version(control, task, files, states, candidates)
    except VariablesInDoubtError as error:
        raise NotPlannableError(VARIABLES_IN_DOUBT, f"{error}.") from None
    except ConfigError as error:
        raise NotPlannableError(WRONG_WITH_OWN_FILES, str(error).partition("\n")[0]) from None
    unit = follow_dependencies(
        context.records.graph(), task.stack, candidate.sources, task.upstream
    )
    candidate = dataclasses.replace(candidate, sources=unit.sources)
    control = with_ephemeral_values(control, candidate.sources)
    candidate = with_ephemeral_values(candidate, candidate.sources)
    if wrong := wrong_modules(candidate.config, candidate.sources):
        raise NotPlannableError(OTHER_MODULES, f"{wrong[0].subject}: {wrong[0].message}")
    on_trial = {
        source
        for source, version in candidate.provider_versions.items()
        if version != control.provider_versions.get(source)
    }
    return PreviewedStack(
        context=context,
        task=task,
        filters=Filters(task.options),
        files=files,
        states=states,
        control=control,
        candidate=candidate,
        named_candidates=candidates,
        on_trial=frozenset(on_trial),
        unit_inputs=unit,
        planned_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


def _not_planned(
    context: PreviewContext,
    task: StackTask,
    states: Mapping[str, InstanceState],
    files: StackFiles,
    error: NotPlannableError,
) -> Iterator[Verdict]:
    """Yield the verdicts of a stack that cannot be planned as a whole."""
    candidates, filters = context.candidates(task.options.candidates), Filters(task.options)
    is_only_an_upgrade = not (task.proposal or task.upstream or task.whole)
    grant = lazy_grant(context, task, files)
    if not states:
        yield skipped(instance_id(task.stack, ""), 0, error.reason, error.detail)
    for address, state in states.items():
        instance, source = instance_id(task.stack, address), _source_of(state)
        verdict = replace(skipped(instance, 0, error.reason, error.detail), source=source)
        if is_only_an_upgrade and source not in candidates:
            continue
        lacks_files = error.reason in (NO_FILES, UNREADABLE_FILES)
        if is_only_an_upgrade and lacks_files and state.current and filters.has(instance):
            verdict = try_alone(context, task, grant(), state, candidates[source], verdict)
        yield verdict


class _StackPreview:
    def __init__(self, stack: PreviewedStack) -> None:
        self._stack = stack
        self._control = Side(stack, stack.control)
        self._candidate = Side(stack, stack.candidate)
        self._reach = ChangeReach(stack, self._control, self._candidate)
        self._static_warnings: dict[Side, list[Problem]] = {}

    def keep_nearby(self) -> Nearby | None:
        return self._reach.keep_nearby()

    def has_stayed_within(self, nearby: Nearby, result: StackResult) -> bool:
        """Return whether all was seen, and nothing gets from what is nearby to the rest."""
        control, candidate = self._control.outcome, self._candidate.outcome
        if control.problems or candidate.problems or not (control.planner and candidate.planner):
            return False
        plans = [*control.instances.values(), *candidate.instances.values()]
        if any(plan.gap or plan.has_failed for plan in plans):
            return False
        if any(verdict.outcome == "skipped" for verdict in result.verdicts):
            return False
        return borders_hold(nearby, control.planner.planned, candidate.planner.planned)

    def result(self, also_in_control: Iterable[Node] = ()) -> StackResult:
        stack, control, candidate = self._stack, self._control, self._candidate
        obstacles = find_obstacles(stack)
        # This comes first, since the plan can then take over the process that answered the check.
        self._check_statically()
        if self._reach.nodes or self._has_orphans():
            candidate.plan(self._reach.nodes, self._reach.needs_second_look)
        self._plan_control(also_in_control)
        judge = InstanceJudge(stack, self._reach, control, candidate)
        verdicts = judge.verdicts()
        outputs = OutputChanges(stack, self._reach, control, candidate, judge)
        secrets = candidate.world.secrets
        found = failures.sort_problems(
            stack, candidate.outcome.problems, control.outcome.problems, judge, secrets
        )
        errors = [*obstacles.problems, *found.errors]
        failures.add_errors(stack, verdicts, errors, judge.causes, secrets)
        self._add_unplanned(verdicts, found)
        if all(verdict.outcome != "skipped" for verdict in verdicts.values()):
            obstacles.gap = obstacles.gap or outputs.gap
        counted = [verdict for verdict in verdicts.values() if self._counts(verdict)]
        reported = self._with_notes([*counted, *outputs.verdicts], obstacles)
        if any(map(has_text, reported)):
            secrets = secrets | candidate.planned_secrets.texts
        return StackResult(
            stack.name,
            reported,
            StackChange(outputs.changed, tuple(secrets)),
            tuple(sorted(candidate.remote_states.stacks_read | stack.unit_inputs.stacks_read)),
        )

    def _has_orphans(self) -> bool:
        declared = self._stack.candidate.config.resources
        return any(parse_config_resource(address) not in declared for address in self._stack.states)

    def _check_statically(self) -> None:
        """Check blocks that have no instance too, if the files or the providers change."""
        if not (self._reach.edited or self._stack.on_trial):
            return
        for side in (self._candidate, self._control):
            problems = failures.static_problems(side, recorded=self._stack.files.recorded)
            side.outcome.problems += problems.errors
            self._static_warnings[side] = problems.warnings
            if not problems.errors and not problems.warnings:
                return

    def _plan_control(self, also: Iterable[Node]) -> None:
        """Plan the control for whatever the candidate showed, and refresh what that refreshed.

        Drift alone is no finding, so it is read again only behind something that may be one.
        """
        candidate, control = self._candidate, self._control
        in_control = {old: new for new, old in control.moved_from.items()}
        wanted = {*self._outputs_to_compare(), *also}
        looked_at, shows_something = set(), False
        for job, plan in candidate.outcome.instances.items():
            stored_at = candidate.moved_from.get(job.address, job.address)
            address = in_control.get(stored_at, stored_at)
            is_shown = _shows_something(plan)
            if is_shown:
                shows_something = True
                wanted.add(node_of(parse_config_resource(address)))
            if plan.is_looked_at_again and (is_shown or _has_drifted(plan)):
                looked_at.add(job._replace(address=address))
        if candidate.outcome.problems or candidate.outcome.failed_checks:
            wanted.update(self._reach.nodes)
        if wanted or shows_something:
            control.plan(wanted, lambda job, *_: job in looked_at)

    def _outputs_to_compare(self) -> Iterator[Node]:
        """Yield the outputs that the candidate removes, or does not leave as they are stored."""
        stack = self._stack
        for name in stack.control.config.root.outputs.keys() - stack.candidate.config.root.outputs:
            yield output_node(name)
        planned = self._candidate.outcome.outputs
        stored = exact_json.loads(stack.files.outputs) if planned else {}
        for name, output in planned.items():
            if name in stored:
                is_same = is_same_output(output_from_state(stored[name]), output)
            else:
                is_same = plain(output.value.value) is None
            if not is_same:
                yield output_node(name)

    def _add_unplanned(self, verdicts: dict[str, Verdict], found: failures.Failures) -> None:
        """Add the instances that the change cannot reach, and those that a failure held back."""
        stack, candidate = self._stack, self._candidate
        moved_from = candidate.moved_from
        judged = {moved_from.get(address, address) for address in verdicts}
        judged.update(
            moved_from.get(job.address, job.address) for job in candidate.outcome.instances
        )
        first_gap = next(iter(found.gaps.values()), None)
        held_back = Gap(failures.BLOCKED) if found.errors or not first_gap else first_gap
        has_failed = bool(candidate.outcome.problems)
        gap_is_told = False
        for address, state in stack.states.items():
            if address in judged:
                continue
            source = _source_of(state)
            verdict = Verdict(outcome="matched", stack=stack.name, address=address, source=source)
            if has_failed and self._reach.has(parse_config_resource(address)):
                gap = found.gaps.get(address, held_back)
                verdict = replace(verdict, outcome="skipped", reason=gap.reason, detail=gap.detail)
                gap_is_told |= gap is not held_back or held_back is first_gap
            elif source in stack.named_candidates and not stack.task.proposal:
                verdict = replace(verdict, outcome="already")
            verdicts[address] = verdict
        if first_gap and not gap_is_told and "" not in verdicts:
            verdicts[""] = skipped(
                instance_id(stack.name, ""), 0, first_gap.reason, first_gap.detail
            )

    def _counts(self, verdict: Verdict) -> bool:
        """Return whether a verdict is reported. An upgrade says nothing of other providers."""
        stack = self._stack
        if stack.task.proposal or stack.task.whole or verdict.outcome != "matched":
            return True
        if verdict.source in stack.on_trial:
            return True
        return self._reach.has(parse_config_resource(verdict.address)) and bool(stack.task.upstream)

    def _with_notes(self, verdicts: list[Verdict], obstacles: Obstacles) -> list[Verdict]:
        """Add what concerns the stack as a whole."""
        stack = self._stack
        place = instance_id(stack.name, "")
        if obstacles.gap and not any(verdict.address == "" for verdict in verdicts):
            verdicts.append(skipped(place, 0, obstacles.gap.reason, obstacles.gap.detail))
        if not verdicts and stack.task.proposal:  # It has only outputs, and they stay as they are.
            verdicts.append(Verdict(outcome="matched", stack=stack.name, address=""))
        warnings = failures.new_warnings(
            stack, self._control, self._candidate, self._static_warnings
        )
        warnings += obstacles.warnings
        if stack.may_have_the_proposal and any(verdict.findings for verdict in verdicts):
            warnings.append(f"{stack.name}: {APPLIED_IN_PART}")
        if any(map(is_read_address, stack.states)) and (graph := stack.context.records.graph()):
            warnings += abandoned_reads(graph, stack.task, stack.files)
        if verdicts and (warnings or obstacles.set_aside):
            verdicts[0] = replace(
                verdicts[0],
                warnings=(*verdicts[0].warnings, *warnings),
                set_aside=(*verdicts[0].set_aside, *obstacles.set_aside),
            )
        return verdicts


def _shows_something(plan: InstancePlan) -> bool:
    """Return whether an instance has a change, a doubt or a message that the control may share."""
    if plan.is_read or plan.is_deferred or plan.is_lost or plan.gap or impact_of(plan).kind:
        return True
    return bool(plan.answer and (plan.answer.result.diagnostics or plan.job.import_id))


def _has_drifted(plan: InstancePlan) -> bool:
    return bool(plan.answer and plan.answer.result.drift)


def _source_of(state: InstanceState) -> str:
    return short_source(state.provider.source) if state.provider else ""
