"""Answering `terraform_remote_state` in a preview. No backend is ever called.

If the state that it reads is a stack of ours, that stack's outputs answer: its current ones in the
control, and in the candidate those that its own preview gave. Otherwise the recorded answer stands
for as long as the config is the same. It also stands where a tool reads a state that was abandoned
when its stack moved in, since the tool will go on getting the old outputs, and where another
team's token has claimed the state for a stack whose outputs are not those that the reader saw.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from shadowplan.config.inputs import Sources
from shadowplan.formats.plan_view import OutputValue
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.links import Graph
from shadowplan.journal.stack_files import StackFiles
from shadowplan.lifecycle.jobs import Change, Result
from shadowplan.lifecycle.objects import marked, read_object
from shadowplan.lifecycle.sensitivity import texts_in
from shadowplan.planning.links import Read, is_read_address, output_digests, target_of
from shadowplan.planning.planned_outputs import output_of
from shadowplan.providers.backends.places import local_path
from shadowplan.providers.builtin.remote_state import abandoned_warning, with_outputs
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.impacts import Gap, InstancePlan
from shadowplan.replay.preview.model import ChangedOutput, FirstCause, StackChange, StackTask
from shadowplan.replay.preview.provider_client import ProviderAnswer
from shadowplan.replay.records import stack_files
from shadowplan.values import exact_json
from shadowplan.values.globs import matches
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import UNKNOWN, Dynamic, Typed, WireValue, bare, plain

NOT_READ_BEFORE = "it reads a state that production has not read with this config"
UPSTREAM_NOT_COVERED = "it reads an output that is not covered"

_HOW_TO_ALLOW = "If that state is a stack of ours, [[remote_states]] can allow the read."
_ARGUMENTS = ("backend", "config", "workspace")


class PreviewRemoteStates:
    """Answers for one plan. `changes` gains, by address, the outputs that changed upstream."""

    def __init__(
        self,
        context: PreviewContext,
        stack: str,
        files: StackFiles,
        sources: Sources,
        upstream: Mapping[str, StackChange],
        secrets: set[str],
    ) -> None:
        self.changes: dict[str, Mapping[str, ChangedOutput]] = {}
        self.stacks_read: set[str] = set()
        self._context = context
        self._stack = stack
        self._files = files
        self._sources = sources
        self._upstream = upstream
        self._secrets = secrets

    def answer(self, plan: InstancePlan, config: WireValue) -> None:
        """Give the plan of a data source its answer, or else its gap."""
        stored = plan.job.stored
        recorded = read_object(stored, plan.schema).value if stored else {}
        given = plain(config)
        is_same_place = all(given[name] == plain(recorded.get(name)) for name in _ARGUMENTS)
        plan.is_unchanged = is_same_place and given["defaults"] == plain(recorded.get("defaults"))
        last_seen = recorded.get("outputs") if is_same_place else None
        outputs = self._outputs_for(plan, given, last_seen)
        if outputs is None:
            if not plan.is_unchanged:
                plan.gap = Gap(NOT_READ_BEFORE, _HOW_TO_ALLOW, is_unknown=True)
            return
        found = {name: self._as_read(output) for name, output in outputs.items()}
        value, marks = with_outputs(config, found)
        assert plan.job.config
        after = marked(plan.schema.block, value, [*marks, *plan.job.config.sensitive])
        change = Change(action="no-op", before=after, after=after)
        plan.answer, plan.is_read = ProviderAnswer(Result(object=stored, change=change)), True

    def _outputs_for(
        self, plan: InstancePlan, given: dict[str, Any], last_seen: WireValue
    ) -> dict[str, OutputValue] | None:
        """Return the outputs of the state that a config names, if they can be known here."""
        settings, workspace = given["config"] or {}, given["workspace"] or "default"
        name, place = target_of(given["backend"], settings, workspace, self._sources)
        source, reads = self._source_of(name, place)
        files = stack_files(self._context.records, source) if source else None
        if files is None or (self._files.recorded and not (name or files.recorded)):
            is_local = given["backend"] == "local"
            stored = self._sources.states.get(local_path(settings, workspace)) if is_local else None
            return parsed_outputs(stored) if stored else None
        self.stacks_read.add(source)
        if not name and self._doubts_claim(source, files, reads):
            return self._despite_claim(plan, source, last_seen)
        outputs = parsed_outputs(files.outputs)
        for output in outputs.values():
            if output.sensitive:  # A recorded reader holds the value that changes without a mark.
                self._secrets.update(texts_in(output.value.value))
        if reads and isinstance(last_seen, Dynamic):
            _keep_newer(outputs, files.outputs, reads[0], last_seen)
        if change := self._upstream.get(source):
            self._apply_change(plan, outputs, change)
        return outputs

    def _doubts_claim(self, source: str, files: StackFiles, reads: list[Read]) -> bool:
        """Return whether only another team's token says that this state is that stack's."""
        graph = self._graph
        if graph is None or not graph.is_claimed_by_token(source) or self._may_read(source):
            return False
        if files.recorded and matches(self._stack, graph.links_of(source).recorder_stacks):
            return False
        claimed = graph.digests_of(source)
        return not any(claimed and read.defaults | claimed == read.seen for read in reads)

    def _despite_claim(
        self, plan: InstancePlan, source: str, last_seen: WireValue
    ) -> dict[str, OutputValue] | None:
        """Return what the reader saw in the backend, but unknown where the source would change."""
        if not isinstance(last_seen, Dynamic):
            return None
        outputs = {
            name: OutputValue(Typed(last_seen.type.child(name) or DYNAMIC, value))
            for name, value in (bare(last_seen) or {}).items()
        }
        if change := self._upstream.get(source):
            self._apply_change(plan, outputs, change)
            outputs |= dict.fromkeys(change.outputs, OutputValue(Typed(DYNAMIC, UNKNOWN)))
        return outputs

    def _source_of(self, name: str, place: str) -> tuple[str, list[Read]]:
        """Return the stack of ours that a read leads to, and production's own reads of it.

        A link grants nothing, so the stack counts only if production really read it, or if
        `[[remote_states]]` allows that.
        """
        reads: list[Read] = []
        if graph := self._graph:
            name = name or (place and graph.stack_at(place, self._sources.repository))
            reads = [read for read in graph.sources_of(self._stack).get(name, ()) if read.proven]
        return (name, reads) if reads or self._may_read(name) else ("", [])

    def _may_read(self, source: str) -> bool:
        rules = self._context.settings.remote_states
        own_rules = [rule for rule in rules if matches(self._stack, rule.stacks)]
        return any(matches(source, rule.read) for rule in own_rules)

    @cached_property
    def _graph(self) -> Graph | None:
        return self._context.records.graph()

    def _apply_change(
        self, plan: InstancePlan, outputs: dict[str, OutputValue], change: StackChange
    ) -> None:
        self._secrets.update(change.secrets)
        for name, changed in change.outputs.items():
            if changed.planned:
                outputs[name] = output_of(changed.planned)
            else:
                outputs.pop(name, None)
        self.changes[plan.subject.address] = change.outputs
        if any(changed.first_cause is None for changed in change.outputs.values()):
            plan.gap = Gap(UPSTREAM_NOT_COVERED, is_unknown=True)

    def _as_read(self, output: OutputValue) -> Typed:
        """Return an output as its reader gets it. Only the fleet keeps its mark."""
        if not output.sensitive:
            return output.value
        self._secrets.update(texts_in(output.value.value))
        marks = frozenset([] if self._files.recorded else [()])
        return Typed(output.value.type, output.value.value, marks)


def abandoned_reads(graph: Graph, task: StackTask, files: StackFiles) -> Iterator[str]:
    """Yield a warning for each state that a stack still reads, though its stack has moved in."""
    for source, reads in graph.sources_of(task.stack).items():
        source_files = graph.files_of(source)
        if source_files is None or source_files.recorded:
            continue
        for read in reads:
            if read.proven and not read.stack and is_read_address(read.address):
                name = "" if task.confined else source  # A token may not know of that stack.
                warning = abandoned_warning(name, is_current=not files.recorded)
                yield f"{task.stack}/{read.address}: {warning}."


def worst_cause(outputs: Mapping[str, ChangedOutput]) -> FirstCause | None:
    causes = [changed.first_cause for changed in outputs.values() if changed.first_cause]
    return min(causes, key=lambda first: (first.cause.rank, first.address), default=None)


def _keep_newer(
    outputs: dict[str, OutputValue], stored: bytes, read: Read, last_seen: Dynamic
) -> None:
    """Prefer what the reader saw in the backend, where the source's last recording is older."""
    current = output_digests(exact_json.loads(stored))
    newer_here = replace(read, uses=None).changed(current)
    # What the reader took from its `defaults` was never in the backend.
    expected = read.defaults | current
    for name, value in (bare(last_seen) or {}).items():
        if read.seen.get(name) != expected.get(name) and name not in newer_here:
            is_sensitive = name in outputs and outputs[name].sensitive
            outputs[name] = OutputValue(
                Typed(last_seen.type.child(name) or DYNAMIC, value), is_sensitive
            )


def parsed_outputs(stored: bytes) -> dict[str, OutputValue]:
    return {name: output_from_state(output) for name, output in exact_json.loads(stored).items()}
