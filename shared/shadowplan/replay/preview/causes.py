"""Tracing what a preview shows back along a stack's dependencies.

A change that follows from another is reported under that one's cause. In the same way, what depends
on something that is not covered is not covered either. Blocks must be noted in dependency order.
"""

from functools import cached_property

from msgspec.structs import replace

from shadowplan.addresses import ROOT, ConfigResource, parse_address, parse_config_resource
from shadowplan.config.model import Needs, Node
from shadowplan.planning.selection import Ancestry
from shadowplan.replay.findings.verdicts import Cause, Finding
from shadowplan.replay.preview.affected import node_of, output_node
from shadowplan.replay.preview.impacts import Gap, InstancePlan
from shadowplan.replay.preview.model import FirstCause
from shadowplan.replay.preview.remote_states import worst_cause
from shadowplan.replay.preview.side import PreviewedStack, Side
from shadowplan.values import exact_json

DEPENDS_ON_A_GAP = "it depends on something that is not covered"


class Causes:
    """The first causes of the changes that have been noted so far."""

    def __init__(self, stack: PreviewedStack, candidate: Side) -> None:
        self.followed: set[str] = set()  # The addresses that some other change follows from.
        self._stack = stack
        self._candidate = candidate
        self._resources = stack.candidate.config.resources
        self._noted: dict[ConfigResource, list[tuple[str, FirstCause]]] = {}

    def note(self, address: str, first: FirstCause) -> None:
        self._noted.setdefault(parse_config_resource(address), []).append((address, first))

    def first_cause_of(self, finding: Finding, address: str) -> FirstCause:
        stack = finding.because_stack or self._stack.name
        return FirstCause(finding.cause, stack, finding.because or address)

    def as_follower(self, finding: Finding, needs: Needs, address: str) -> Finding:
        """Return the finding under the cause of the nearest change behind it, if there is one."""
        first = self.behind(needs, address)
        if first is None:
            return finding
        is_own = first.stack == self._stack.name
        if is_own:
            self.followed.add(first.address)
        return replace(
            finding,
            cause=first.cause,
            action=finding.kind,
            because=first.address,
            because_stack="" if is_own else first.stack,
        )

    def behind(self, needs: Needs, address: str) -> FirstCause | None:
        """Return the nearest change behind an address, which needs these blocks."""
        blocks = self._open_to(needs)
        noted = [pair for block in blocks for pair in self._noted.get(block, ())]
        if not noted:
            shifted = (self._shifted[block] for block in blocks if block in self._shifted)
            return next(shifted, None) or self._through_an_input(address)
        if address.startswith("output."):
            return self._by_output_used(*noted[0], address)
        own = parse_address(address)

        def distance(pair: tuple[str, FirstCause]) -> tuple[bool, bool]:
            other = parse_address(pair[0])
            shared_steps = zip(own.module, other.module, strict=False)
            return any(
                own_step != other_step for own_step, other_step in shared_steps
            ), other.key != own.key

        return self._by_output_used(*min(noted, key=distance), address)

    def _by_output_used(self, nearest: str, first: FirstCause, address: str) -> FirstCause:
        """Return the cause that the finding at `address` follows from.

        `nearest` is the closest changed object above it, and `first` is that object's cause. If it
        reads another stack, several outputs may have changed for different causes. The worst cause
        among the outputs that reach `address` is then returned instead.
        """
        changes = self._candidate.remote_states.changes.get(nearest, {})
        block, used = parse_config_resource(nearest), {}
        for name, changed in changes.items():
            if _node_at(address) in self._candidate.graph.reached_by_output(block, name):
                used[name] = changed
        return worst_cause(used) or first

    def _through_an_input(self, address: str) -> FirstCause | None:
        """Return the change in another Terragrunt unit that reaches the address, if one does."""
        first_causes = self._stack.unit_inputs.first_causes
        for name in sorted(first_causes):
            if _node_at(address) in self._candidate.graph.downstream([(ROOT, ("var", name))]):
                return first_causes[name]
        return None

    def _open_to(self, needs: Needs) -> list[ConfigResource]:
        """Return the blocks whose changes can get through, the nearest first.

        Nothing gets through a block whose instances are all as they were.
        """
        found, seen = sorted(needs), set(needs)
        for block in found:
            if block in self._disturbed or block.mode == "ephemeral":
                further = self._resources[block].dependencies - seen
                found += sorted(further)
                seen |= further
        return found

    @cached_property
    def _disturbed(self) -> set[ConfigResource]:
        return {
            parse_config_resource(job.address)
            for job, plan in self._candidate.outcome.instances.items()
            if not plan.is_unchanged or plan.job.dependency_pending
        }

    @cached_property
    def _shifted(self) -> dict[ConfigResource, FirstCause]:
        """Find the unchanged instances whose attributes a candidate reads differently."""
        found = {}
        for job, plan in self._candidate.outcome.instances.items():
            subject = plan.subject
            current = self._stack.control.provider_versions.get(subject.source)
            if not (plan.is_unchanged or subject.source in self._stack.on_trial):
                continue  # It was read because it is edited, so what differs is drift.
            if current is not None and (names := _shifted_attributes(plan)):
                cause = Cause(
                    source=subject.source,
                    version=current,
                    candidate=subject.version,
                    type=subject.type,
                    kind="differs",
                    paths=names,
                )
                block = parse_config_resource(job.address)
                found[block] = FirstCause(cause, self._stack.name, job.address)
        return found


class Gaps:
    """The blocks that have been found not covered so far."""

    def __init__(self, ancestry: Ancestry) -> None:
        self._ancestry = ancestry
        self._noted: dict[ConfigResource, list[tuple[str, Gap]]] = {}

    def note(self, address: str, gap: Gap) -> None:
        gaps = self._noted.setdefault(parse_config_resource(address), [])
        if all(earlier.is_unknown != gap.is_unknown for _, earlier in gaps):
            gaps.append((address, gap))

    def behind(self, needs: Needs, *, has_unknowns: bool) -> Gap | None:
        """Return the gap of something that needs these blocks, if it inherits one.

        A gap that left only unknown values does not touch a value that is wholly known.
        """
        if not self._noted:
            return None
        for block in sorted(self._ancestry.behind(needs) & self._noted.keys()):
            for address, gap in self._noted[block]:
                if has_unknowns or not gap.is_unknown:
                    return Gap(DEPENDS_ON_A_GAP, f"It depends on {address}.", gap.is_unknown)
        return None


def _node_at(address: str) -> Node:
    if address.startswith("output."):
        return output_node(address.removeprefix("output."))
    return node_of(parse_config_resource(address))


def _shifted_attributes(plan: InstancePlan) -> tuple[str, ...]:
    stored, read = plan.job.stored, plan.answer.result.object if plan.answer else None
    if stored is None or read is None or plan.gap:
        return ()
    before = exact_json.loads(stored.attributes or b"{}")
    after = exact_json.loads(read.attributes or b"{}")
    return tuple(sorted(name for name, old in before.items() if old and after.get(name) != old))
