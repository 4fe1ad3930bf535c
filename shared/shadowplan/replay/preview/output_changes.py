"""The root module's outputs in the two plans: findings, and what the stack's readers would get."""

from collections.abc import Iterator

from msgspec.structs import replace

from shadowplan.addresses import ROOT_INSTANCE
from shadowplan.formats.plan_view import OutputValue
from shadowplan.lifecycle.sensitivity import HIDDEN
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.planned_outputs import planned_output
from shadowplan.replay.findings.verdicts import MAX_SIDES, Cause, Finding, Sides, Verdict
from shadowplan.replay.preview.affected import output_node
from shadowplan.replay.preview.impacts import Gap
from shadowplan.replay.preview.judging import InstanceJudge, placed
from shadowplan.replay.preview.model import ChangedOutput
from shadowplan.replay.preview.reach import ChangeReach
from shadowplan.replay.preview.remote_states import parsed_outputs
from shadowplan.replay.preview.side import PreviewedStack, Side
from shadowplan.replay.preview.unknowns import UNKNOWN_IN_BOTH, ValueInPlan, hidden_edits
from shadowplan.secrets.mask import Mask
from shadowplan.values.bridge import to_typed
from shadowplan.values.paths import differences, format_path
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import UNKNOWN, Typed, WireValue, is_known, plain

_ABSENT = OutputValue(Typed(DYNAMIC, None))
_NO_OUTPUT = "(no such output)"


class OutputChanges:
    """Compares the outputs once every instance is judged."""

    def __init__(
        self,
        stack: PreviewedStack,
        reach: ChangeReach,
        control: Side,
        candidate: Side,
        judge: InstanceJudge,
    ) -> None:
        self.verdicts: list[Verdict] = []
        self.changed: dict[str, ChangedOutput] = {}
        self.gap: Gap | None = None  # Why an output that the edit reaches could not be compared.
        self._stack = stack
        self._reach = reach
        self._control = control
        self._candidate = candidate
        self._judge = judge
        # The outputs in state, where the control's files may be the proposal's own.
        self._stored: dict[str, OutputValue] = {}
        if stack.may_have_the_proposal:
            self._stored = parsed_outputs(stack.files.outputs)
        old, new = control.outcome.outputs | self._stored, candidate.outcome.outputs
        for name in sorted(old.keys() - stack.candidate.config.root.outputs.keys()):
            self._report(name, old[name], None)
        for name in sorted(new):
            if output_node(name) in reach.nodes:
                self._compare(name, new[name])

    def _compare(self, name: str, after: OutputValue) -> None:
        needs = self._stack.candidate.config.root.outputs[name].dependencies
        has_unknowns = not is_known(after.value.value)
        gap = self._judge.gaps.behind(needs, has_unknowns=has_unknowns)
        is_added = name not in self._stack.control.config.root.outputs
        before = _ABSENT if is_added else self._control.outcome.outputs.get(name)
        follows = has_unknowns and self._judge.causes.behind(needs, f"output.{name}")
        if self._stack.may_have_the_proposal and (follows or not has_unknowns):
            before = self._stored.get(name, _ABSENT)
        is_doubtful = gap and has_unknowns and not follows
        if before and not is_doubtful and self._differ(name, before, after):
            self._report(name, before, after)
        elif gap:
            if is_doubtful and output_node(name) in self._reach.by_inputs:
                self.gap = gap
            unseen = OutputValue(Typed(DYNAMIC, UNKNOWN), after.sensitive)
            self.changed[name] = ChangedOutput(planned_output(unseen), None)

    def _differ(self, name: str, before: OutputValue, after: OutputValue) -> bool:
        old, new = plain(before.value.value), plain(after.value.value)
        if not is_same_output(before, after):
            return True
        if before is _ABSENT or output_node(name) not in self._reach.by_inputs:
            return False

        def evaluate(evaluation: Evaluation) -> WireValue:
            return plain(to_typed(evaluation.output(ROOT_INSTANCE, name)).value)

        edits = hidden_edits(
            ValueInPlan(old, self._control.outcome.planner, evaluate),
            ValueInPlan(new, self._candidate.outcome.planner, evaluate),
        )
        if edits.in_doubt and not edits.paths:
            self.gap = Gap(UNKNOWN_IN_BOTH, f"That is so for output.{name}.")
        return bool(edits.paths)

    def _report(self, name: str, before: OutputValue, after: OutputValue | None) -> None:
        stack, address, causes = self._stack, f"output.{name}", self._judge.causes
        source = stack.first_upgraded
        cause = Cause(
            source=source,
            version=stack.control.provider_versions.get(source, ""),
            candidate=stack.candidate.provider_versions.get(source, "files"),
            type="an output",
            kind="output",
        )
        sides = list(_sides(before, after, self._judge.secrets()))
        happening = "change"
        if after is None:
            happening = "be removed"
            sides = [replace(side, shadow=_NO_OUTPUT) for side in sides]
        elif before is _ABSENT:
            happening = "be added"
            sides = [replace(side, real=_NO_OUTPUT) for side in sides]
        finding = Finding(
            cause=cause,
            message=f"The output {name} would {happening}.",
            sides=tuple(sides[:MAX_SIDES]),
        )
        if after:
            declared = stack.candidate.config.root.outputs[name]
            finding = causes.as_follower(
                placed(finding, declared.span), declared.dependencies, address
            )
        self.verdicts.append(
            Verdict(
                outcome="mismatched",
                stack=stack.name,
                address=address,
                findings=(finding,),
                counted=False,
            )
        )
        # As in a state file, a null output is no output.
        planned = planned_output(after) if after and plain(after.value.value) is not None else None
        self.changed[name] = ChangedOutput(planned, causes.first_cause_of(finding, address))


def is_same_output(before: OutputValue, after: OutputValue) -> bool:
    """Return whether two outputs look alike. The type counts, as a set is no list to a reader."""
    old, new = plain(before.value.value), plain(after.value.value)
    if old != new:
        return False
    if old is None:
        return True
    has_other_type = is_known(after.value.value) and before.value.type != after.value.type
    return before.sensitive == after.sensitive and not has_other_type


def _sides(before: OutputValue, after: OutputValue | None, secrets: set[str]) -> Iterator[Sides]:
    if before.sensitive or (after and after.sensitive):
        yield Sides(path="value", real=HIDDEN, shadow=HIDDEN)
        return
    old, new = plain(before.value.value), plain(after.value.value) if after else None
    mask = Mask(BlockSchema(), [Typed(DYNAMIC, old), Typed(DYNAMIC, new)], secrets)
    if after and old == new and before.value.type.kind != after.value.type.kind:
        yield Sides(path="type", real=before.value.type.kind, shadow=after.value.type.kind)
    for path in dict.fromkeys(map(mask.path, differences(old, new))):
        shown = format_path(("value", *path))
        yield Sides(path=shown, real=mask.show(old, path), shadow=mask.show(new, path))
