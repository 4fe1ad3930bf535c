"""From an instance's two plans to its verdict.

- A finding is what the candidate would do and the control would not.
- The control cancels only what it really saw. Where it failed, could not find the object, or had
  only unknown values, the instance is not covered, and nor is what depends on it.
- Nor does it cancel what a failed or partial apply left undone, since its files may be the
  proposal's own.
- What the change cannot reach is the same in both plans, whatever they say of it.
"""

from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from shadowplan.addresses import Address, ConfigResource, parse_address, parse_config_resource
from shadowplan.config.model import Needs
from shadowplan.config.remote_outputs import REMOTE_STATE
from shadowplan.language.decode import span_at
from shadowplan.language.problems import NOWHERE, Span
from shadowplan.lifecycle.secret_maps import is_fingerprint
from shadowplan.planning.evaluation.bodies import config_of
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.model import JobId
from shadowplan.planning.selection import Ancestry
from shadowplan.replay.findings.verdicts import CONTROL_FAILED, Finding, Verdict
from shadowplan.replay.preview import data_sources, describing
from shadowplan.replay.preview.affected import node_of
from shadowplan.replay.preview.causes import Causes, Gaps
from shadowplan.replay.preview.configs import as_written, known_differences
from shadowplan.replay.preview.impacts import (
    CONTROL_TOO,
    Gap,
    Impact,
    InstancePlan,
    beyond,
    impact_of,
    not_ignored,
)
from shadowplan.replay.preview.named_files import ABSOLUTE_PATH
from shadowplan.replay.preview.reach import ChangeReach
from shadowplan.replay.preview.remote_states import worst_cause
from shadowplan.replay.preview.side import PreviewedStack, Side
from shadowplan.replay.preview.unknowns import (
    UNKNOWN_IN_BOTH,
    HiddenEdits,
    ValueInPlan,
    hidden_edits,
)
from shadowplan.values.paths import differences, touches
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue, is_known

NO_ACCESS = "its config changes, and its provider cannot be configured here"
NOT_FOUND = "the current version does not find its object here, which production last saw"
IMPORT_ELSEWHERE = "its import fails here, where the provider lacks some of production's settings"
OTHER_IDENTITY = "its provider's credentials or identity change, and a preview runs without them"
NOT_REPRODUCED = "its stack's files do not give what was applied"

# Their objects exist only in state, so one that a refresh drops has expired.
_WITHOUT_A_REMOTE = ("hashicorp/time", "hashicorp/tls", "hashicorp/random", "hashicorp/null")
# These only pass on a change that was made elsewhere, so they get no finding of their own.
_CARRIERS = (data_sources.ARCHIVE, REMOTE_STATE)


class InstanceJudge:
    """Judges the instances of one stack, in dependency order."""

    def __init__(
        self, stack: PreviewedStack, reach: ChangeReach, control: Side, candidate: Side
    ) -> None:
        self._resources = stack.candidate.config.resources
        self._ancestry = Ancestry(self._resources)
        self.causes = Causes(stack, candidate)
        self.gaps = Gaps(self._ancestry)
        self._stack = stack
        self._reach = reach
        self._control = control
        self._candidate = candidate
        self._edited_reads: set[ConfigResource] = set()  # Deferred ones, whose config changes.

    def verdicts(self) -> dict[str, Verdict]:
        """Return the verdict of each instance that the candidate's plan came to, by address."""
        instances = self._candidate.outcome.instances
        order = {block: position for position, block in enumerate(self._resources)}
        jobs = sorted(
            instances, key=lambda job: (order.get(parse_config_resource(job.address), -1), job)
        )
        judged = {job: self._judge(job, instances[job]) for job in jobs}
        verdicts = {}
        for job, verdict in judged.items():
            if not job.slot or verdict.findings:
                verdicts[job.address] = self._unless_it_goes_nowhere(verdict, instances[job])
        return verdicts

    def _judge(self, job: JobId, new: InstancePlan) -> Verdict:
        stack, subject, impact = self._stack, new.subject, impact_of(new)
        verdict = Verdict(
            outcome="matched",
            stack=stack.name,
            address=job.address,
            source=subject.source,
            shown=(impact.kind, *impact.names) if impact.kind else (),
        )
        if self._is_on_candidate(new) and not impact.kind and not stack.task.proposal:
            return replace(verdict, outcome="already")
        if (new.has_failed or new.gap) and self._is_in_a_check(job):
            return self._as_only_a_check(verdict, job, new)
        old = self._control_of(job)
        own, gap = Impact(), self._blind_spot(new, old)
        if gap is None:
            own, gap = self._own_impact(job, new, old, impact)
        if own.kind == "differs" and job.address in self._candidate.renamed_reads:
            own = Impact()  # It may be another data source altogether.
        own, rule = not_ignored(stack.filters, subject, own)
        accepted = stack.filters.ignoring(subject, ("*",)) if gap and gap is new.gap else ""
        is_reached = self._reach.has(parse_config_resource(job.address))
        if gap and (gap.is_unknown or (is_reached and not accepted)):
            self.gaps.note(job.address, gap)
        if not is_reached:
            return verdict
        verdict = replace(
            verdict, warnings=tuple(self._warnings(job, new)), set_aside=self._set_aside(new)
        )
        if findings := tuple(self._findings(job, new, old, own)):
            return replace(verdict, outcome="mismatched", findings=findings)
        if gap and not accepted:
            return replace(verdict, outcome="skipped", reason=gap.reason, detail=gap.detail)
        if accepted or (impact.kind and not self._is_carrier(new)):
            return replace(verdict, outcome="ignored", reason=accepted or rule or CONTROL_TOO)
        return verdict

    def _is_in_a_check(self, job: JobId) -> bool:
        resource = self._resources.get(parse_config_resource(job.address))
        return bool(resource and resource.check)

    def _as_only_a_check(self, verdict: Verdict, job: JobId, new: InstancePlan) -> Verdict:
        """Pass a check's own data source that fails or is not read, since it cannot stop a plan."""
        if not new.has_failed:
            return replace(verdict, set_aside=(f"{job.address}, of a check, was not read.",))
        old = self._control_of(job)
        if old and old.has_failed:
            return verdict
        return replace(verdict, warnings=(f"A check would newly fail to read {job.address}.",))

    def _is_on_candidate(self, plan: InstancePlan) -> bool:
        named = self._stack.named_candidates.get(plan.subject.source)
        return bool(named and plan.applied and plan.applied.subject.version == named.version)

    def _control_of(self, job: JobId) -> InstancePlan | None:
        """Return the control's plan of the same object, wherever either side moves it."""
        stored_at = self._candidate.moved_from.get(job.address, job.address)
        address = self._control_moves.get(stored_at, stored_at)
        return self._control.outcome.instances.get(job._replace(address=address))

    @cached_property
    def _control_moves(self) -> dict[str, str]:
        return {old: new for new, old in self._control.moved_from.items()}

    def _blind_spot(self, new: InstancePlan, old: InstancePlan | None) -> Gap | None:
        """Return why nothing that the candidate shows for the instance can be trusted, if so."""
        if old and old.has_failed and (new.has_failed or not self._mends(old, new)):
            return Gap(CONTROL_FAILED, describing.control_failure(old))
        if new.answer and new.answer.refused and not (old and old.answer):
            return Gap(NO_ACCESS, describing.error_text(new), is_unknown=new.job.stored is None)
        if new.has_failed and new.job.import_id and new.withheld:
            return Gap(IMPORT_ELSEWHERE, describing.control_failure(new), is_unknown=True)
        is_remote = new.subject.source not in _WITHOUT_A_REMOTE
        if old and old.is_lost and is_remote and not new.has_failed:
            detail = f"It may be looking in another place.{describing.withheld_hint(old)}"
            return Gap(NOT_FOUND, detail, is_unknown=True)
        return None

    def _mends(self, old: InstancePlan, new: InstancePlan) -> bool:
        """Return whether an edit to its config could be why only the control fails."""
        if self._stack.task.proposal is None or (old.answer and old.answer.refused):
            return False
        return bool(_config(old) != _config(new))

    def _own_impact(
        self, job: JobId, new: InstancePlan, old: InstancePlan | None, impact: Impact
    ) -> tuple[Impact, Gap | None]:
        """Return the part of the impact that is the change's doing, and what else is not seen."""
        gap = new.gap or self._other_identity(job, new) or self._not_reproduced(old)
        if gap is None and new.is_unchanged and job in self._reach.unseen_files:
            gap = Gap(ABSOLUTE_PATH)
        if new.is_read and self._is_carrier(new):
            return self._carried(new, old), gap
        if impact.kind in ("replace", "delete") and _is_newly_protected(new, old):
            return impact, gap  # The control has this change too, but now it would fail the plan.
        if self._is_left_undone(job, new, impact):
            return impact, gap
        config = new.job.config
        if config is None or (new.is_unchanged and new.answer is None and not new.is_deferred):
            inherited = self.gaps.behind(self._needs(job), has_unknowns=False) if config else None
            return beyond(impact, [impact_of(old)]), gap or inherited
        has_unknowns = not is_known(new.schema.codec.decode(config.value))
        is_forced = new.is_deferred or bool(new.job.replace_reason)
        inherited = self.gaps.behind(self._needs(job), has_unknowns=has_unknowns or is_forced)
        if old is None:
            return impact, gap or inherited
        hidden = self._hidden_edits(new, old) if has_unknowns else HiddenEdits()
        if hidden.in_doubt:
            inherited = inherited or Gap(UNKNOWN_IN_BOTH, is_unknown=True)
        known_edits = [*known_differences(_config(old), _config(new)), *hidden.paths]
        if new.is_deferred:
            return self._edited_read(new, old, known_edits), gap or inherited
        own = beyond(impact, [impact_of(old)])
        is_doubtful = inherited and (has_unknowns or is_forced) and own.kind != "error"
        if is_doubtful and not self.causes.behind(self._needs(job), job.address):
            # Its unknown values may come only from what was not read.
            return _at_paths(impact, known_edits), gap or inherited
        if own.kind:
            return own, gap or inherited
        if has_unknowns and self._edited_reads & self._ancestry.behind(self._needs(job)):
            return impact, gap
        # Where the two configs differ, the same action on the same path is not the same change.
        edits = [*differences(_config(old), _config(new)), *hidden.paths]
        return _at_paths(impact, edits), gap or inherited

    def _is_left_undone(self, job: JobId, new: InstancePlan, impact: Impact) -> bool:
        """Return whether a failed or partial apply left this change, or one that it follows."""
        if not self._stack.may_have_the_proposal or new.subject.mode != "managed":
            return False
        if impact.kind in ("", "error"):
            return False
        if _was_never_applied(new):
            return True
        is_follower = bool(new.job.replace_reason) or not is_known(_config(new))
        return is_follower and self.causes.behind(self._needs(job), job.address) is not None

    def _carried(self, new: InstancePlan, old: InstancePlan | None) -> Impact:
        """Return how the two answers of a data source differ, if it gives the same each time."""
        if old is None or old.change is None or new.change is None or not old.is_read:
            return impact_of(new)
        before = old.schema.codec.decode(old.change.after.value)
        after = new.schema.codec.decode(new.change.after.value)
        paths = [path for path in differences(before, after) if path and path[0] in before]
        return Impact("differs", tuple(paths), before, after) if paths else Impact()

    def _edited_read(self, new: InstancePlan, old: InstancePlan, edits: list[Path]) -> Impact:
        """Compare two reads that are both deferred to the apply, by their configs."""
        if not (old.is_deferred and edits):
            return Impact()
        self._edited_reads.add(parse_config_resource(new.subject.address))
        assert old.job.config and new.job.config
        before = old.schema.codec.decode(old.job.config.value)
        return Impact(
            "differs", tuple(edits), before, new.schema.codec.decode(new.job.config.value)
        )

    def _hidden_edits(self, new: InstancePlan, old: InstancePlan) -> HiddenEdits:
        address = parse_address(new.subject.address)
        if node_of(address.config) not in self._reach.by_inputs or old.job.config is None:
            return HiddenEdits()
        return hidden_edits(
            _planned_config(old, self._control), _planned_config(new, self._candidate)
        )

    def _other_identity(self, job: JobId, new: InstancePlan) -> Gap | None:
        changed = self._reach.changed_settings.get(job, set())
        return Gap(OTHER_IDENTITY) if changed.intersection(new.withheld) else None

    def _not_reproduced(self, old: InstancePlan | None) -> Gap | None:
        """Return a gap if our evaluation of a recorded stack is not what its tool sent."""
        if not (self._stack.files.recorded and old and old.applied and old.applied.config):
            return None
        if (
            old.is_unchanged
            or old.subject.type == REMOTE_STATE
            or self._stack.may_have_the_proposal
        ):
            return None
        block = parse_config_resource(old.subject.address)
        applied = as_written(old.applied.config, old.applied_schema)
        if node_of(block) in self._varying_in_control:
            return None
        if not known_differences(applied, _config(old)):
            return None
        return Gap(NOT_REPRODUCED, f"{old.subject.address} differs.")

    @cached_property
    def _varying_in_control(self) -> frozenset[object]:
        """The nodes that may rightly evaluate to something else than when they were applied."""
        graph = self._control.graph
        starts = graph.callers(lambda function: function == "plantimestamp")
        for job, plan in self._control.outcome.instances.items():
            if plan.answer and (impact_of(plan).kind or plan.answer.result.drift):
                starts.update(graph.users_of(node_of(parse_config_resource(job.address))))
        return graph.downstream(starts)

    def _findings(
        self, job: JobId, new: InstancePlan, old: InstancePlan | None, impact: Impact
    ) -> Iterator[Finding]:
        if impact.kind:
            finding = self._described(new, impact)
            is_edited = old is None or _config(old) != _config(new)
            if is_edited or new.job.replace_reason or not new.is_unchanged:
                finding = self.causes.as_follower(finding, self._needs(job), job.address)
            upstream = worst_cause(self._candidate.remote_states.changes.get(job.address, {}))
            first = upstream or self.causes.first_cause_of(finding, job.address)
            self.causes.note(job.address, first)
            yield finding
        importing = new.change.importing if new.change else ""
        is_usual = old and old.change and old.change.importing == importing
        if importing and (self._stack.may_have_the_proposal or not is_usual):
            yield self._described(new, Impact("import"))

    def secrets(self) -> set[str]:
        """Return what a finding's values are masked by, before they are turned into text."""
        return self._candidate.world.secrets | self._sensitive_maps

    @cached_property
    def _sensitive_maps(self) -> set[str]:
        known = self._stack.context.secret_history.of(self._stack.name)
        return set(filter(is_fingerprint, known.texts.copy()))

    def _described(self, plan: InstancePlan, impact: Impact) -> Finding:
        stack, address = self._stack, parse_address(plan.subject.address)
        finding = describing.finding_of(
            plan,
            impact,
            current_version=stack.control.provider_versions.get(plan.subject.source, ""),
            refreshes=stack.task.options.refresh and not plan.could_not_refresh,
            dependents=self._dependents(address.config) if impact.kind == "replace" else (),
            secrets=self.secrets(),
        )
        return placed(finding, self._span(plan, address, impact))

    def _span(self, plan: InstancePlan, address: Address, impact: Impact) -> Span:
        resource = self._resources.get(address.config)
        if resource is None:
            return NOWHERE
        provider = self._stack.candidate.config.providers.get(resource.provider.block)
        if provider and plan.answer and plan.answer.refused:
            return provider.span
        errors = plan.answer.result.errors if plan.answer else []
        paths = [*(error.path for error in errors), *impact.paths, ()]
        return span_at(resource.body, plan.schema.block, paths[0])

    def _unless_it_goes_nowhere(self, verdict: Verdict, plan: InstancePlan) -> Verdict:
        """Keep a data source's changed answer only if it reaches something, or was asked for."""
        if not verdict.findings or verdict.findings[0].kind != "differs" or plan.is_deferred:
            return verdict
        if data_sources.is_named(plan.subject, self._stack.task.options.read_data):
            return verdict
        if verdict.address in self.causes.followed and not self._is_carrier(plan):
            return verdict
        return replace(verdict, outcome="matched", findings=())

    def _is_carrier(self, plan: InstancePlan) -> bool:
        is_on_trial = plan.subject.source in self._stack.on_trial
        return plan.subject.mode == "data" and plan.subject.type in _CARRIERS and not is_on_trial

    def _warnings(self, job: JobId, plan: InstancePlan) -> Iterator[str]:
        if plan.answer:
            yield from describing.warnings_about(plan)
        stored_at = self._candidate.moved_from.get(job.address)
        if stored_at and job.address not in self._candidate.renamed_reads:
            yield f"{stored_at} would move to {job.address}."

    def _set_aside(self, plan: InstancePlan) -> tuple[str, ...]:
        subject = plan.subject
        is_kept = plan.is_unchanged and plan.answer is None and not plan.is_deferred
        if is_kept and data_sources.may_run_a_program(subject.source, subject.mode, subject.type):
            return (f"data.{subject.type} was not read again, and kept its recorded answer.",)
        return ()

    def _needs(self, job: JobId) -> Needs:
        resource = self._resources.get(parse_config_resource(job.address))
        return resource.dependencies if resource else frozenset()

    def _dependents(self, block: ConfigResource) -> list[str]:
        ancestors_of = self._ancestry.of
        return [str(address) for address in self._stored if block in ancestors_of(address.config)]

    @cached_property
    def _stored(self) -> list[Address]:
        return sorted(map(parse_address, self._stack.states), key=lambda address: address.order)


def placed(finding: Finding, span: Span) -> Finding:
    return replace(finding, file=span.file, line=span.line) if span.file else finding


def _is_newly_protected(new: InstancePlan, old: InstancePlan | None) -> bool:
    return bool(old and new.job.lifecycle.prevent_destroy and not old.job.lifecycle.prevent_destroy)


def _was_never_applied(plan: InstancePlan) -> bool:
    """Return whether the files ask for its change, and not drift or a diff of every plan."""
    if plan.job.config is None or plan.job.stored is None or plan.job.stored.tainted:
        return True
    if plan.applied is None or plan.applied.config is None:
        return is_known(_config(plan)) and not (plan.answer and plan.answer.result.drift)
    applied = as_written(plan.applied.config, plan.applied_schema)
    return bool(known_differences(applied, _config(plan)))


def _config(plan: InstancePlan) -> WireValue:
    return as_written(plan.job.config, plan.schema)


def _planned_config(plan: InstancePlan, side: Side) -> ValueInPlan:
    address = parse_address(plan.subject.address)

    def evaluate(evaluation: Evaluation) -> WireValue:
        resource = side.version.config.resources[address.config]
        return as_written(config_of(evaluation, resource, address).config, plan.schema)

    return ValueInPlan(_config(plan), side.outcome.planner, evaluate)


def _at_paths(impact: Impact, edits: list[Path]) -> Impact:
    """Return the part of a change to an object that these edits to its config are behind."""
    if impact.kind not in ("update", "replace", "create") or not edits:
        return Impact()
    paths = tuple(path for path in impact.paths if touches(edits, path))
    # An object that is replaced in both plans, for any reason, would come back different.
    if paths or impact.kind == "create":
        return impact._replace(paths=paths)
    if impact.kind == "replace":
        return impact._replace(paths=tuple(edits))
    return Impact()
