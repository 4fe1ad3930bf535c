"""Previewing many stacks, in the order of their reads, and following a change to those downstream.

- A stack starts once all that it reads, among those that could change, have ended.
- A reader that was not asked for is previewed only if it uses an output that changes.
- A reader that the caller may not see gets each changed output as unknown, so that the caller
  cannot feed it values. Its verdicts are only counted.
- Where stacks read each other, one of them has to go first. If what it reads then changes, it is
  previewed once more. If that changes its own outputs again, it is not covered.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Protocol

from msgspec.structs import replace

from shadowplan.formats.plan_view import OutputValue
from shadowplan.journal.keys import instance_id
from shadowplan.journal.links import Graph
from shadowplan.planning.model import PlannedOutput
from shadowplan.planning.planned_outputs import planned_output
from shadowplan.replay.findings.verdicts import Verdict, skipped
from shadowplan.replay.preview.model import ChangedOutput, StackChange, StackResult, StackTask
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import UNKNOWN, Typed

IN_A_CIRCLE = "it and a stack that it reads would go on changing each other's outputs"

_Used = frozenset[str] | None  # The outputs that a reader uses. None stands for any.


class StackRunner(Protocol):
    """Previews single stacks, in this process or in others."""

    def submit(self, task: StackTask) -> None: ...

    def next_result(self) -> StackResult:
        """Wait for any task that was submitted and has not been returned yet."""


def preview_each(runner: StackRunner, tasks: Sequence[StackTask]) -> Iterator[StackResult]:
    """Preview these stacks and no others, in any order."""
    for task in tasks:
        runner.submit(task)
    for _ in tasks:
        yield runner.next_result()


def preview_estate(
    runner: StackRunner,
    tasks: Sequence[StackTask],
    graph: Graph | None,
    is_visible: Callable[[str], bool] = lambda _: True,
    left_out: Collection[str] = (),
) -> Iterator[StackResult]:
    """Preview these stacks, and each stack downstream that their changes reach.

    `left_out` are the stacks whose proposed files are missing. Their own would mislead.
    """
    return _EstatePreview(runner, tasks, graph, is_visible, left_out).results()


class _EstatePreview:
    def __init__(
        self,
        runner: StackRunner,
        tasks: Sequence[StackTask],
        graph: Graph | None,
        is_visible: Callable[[str], bool],
        left_out: Collection[str],
    ) -> None:
        self._left_out = left_out
        self._runner = runner
        self._chosen = {task.stack: task for task in tasks}
        self._is_visible = is_visible
        self._readers = _all_downstream(list(self._chosen), graph)
        self._sources: dict[str, set[str]] = {stack: set() for stack in self._readers}
        for source, readers in self._readers.items():
            for reader in readers:
                self._sources[reader].add(source)
        # By stack that has not started: the stacks that it reads, and that have not ended.
        self._waiting = {stack: set(sources) for stack, sources in self._sources.items()}
        self._ready = deque(stack for stack, sources in self._waiting.items() if not sources)
        self._ended: dict[str, StackChange] = {}
        self._too_early: set[str] = set()
        # The stacks that went before one that they read, each with the result that it may yet lose.
        self._provisional: dict[str, StackResult] = {}

    def results(self) -> Iterator[StackResult]:
        running = 0
        while self._waiting or running:
            if not self._ready and not running:
                first = self._first_of_a_circle()
                self._provisional[first] = StackResult(first)
                self._ready.append(first)
            while self._ready:
                stack = self._ready.popleft()
                del self._waiting[stack]
                if task := self._task_for(stack):
                    self._runner.submit(task)
                    running += 1
                else:
                    self._end(stack, StackChange())
            if running:
                result = self._runner.next_result()
                running -= 1
                if self._must_go_again(result):
                    continue
                self._end(result.stack, result.change)
                if result.stack in self._provisional:
                    self._provisional[result.stack] = result
                else:
                    yield self._as_shown(result)
        yield from map(self._as_shown, self._settled())

    def _settled(self) -> Iterator[StackResult]:
        """Yield the results of the stacks that went first in a circle, now that all have ended."""
        tasks = list(filter(None, map(self._task_for, sorted(self._too_early))))
        for result in preview_each(self._runner, tasks):
            if _planned(result.change) != _planned(self._ended[result.stack]):
                gap = skipped(instance_id(result.stack, ""), 0, IN_A_CIRCLE)
                result = replace(result, verdicts=[*result.verdicts, gap])
            self._provisional[result.stack] = result
        yield from self._provisional.values()

    def _first_of_a_circle(self) -> str:
        """Return a stack to start although it still waits: one on a circle with none above it."""
        above = {stack: _closure(stack, self._waiting) for stack in self._waiting}
        fewest = min(map(len, above.values()))
        circle = [name for name in above if len(above[name]) == fewest and name in above[name]]
        return min(circle, key=lambda name: (self._task_for(name) is None, name))

    def _task_for(self, stack: str) -> StackTask | None:
        upstream = {}
        for source in self._sources[stack] & self._ended.keys():
            if outputs := self._changes_for(stack, source):
                upstream[source] = replace(self._ended[source], outputs=outputs)
        if stack in self._chosen:
            return replace(self._chosen[stack], upstream=upstream)
        if not upstream or stack in self._left_out:
            return None
        model = next(iter(self._chosen.values()))
        options = replace(model.options, candidate=(), stacks=(), types=(), sample=1.0)
        if not self._is_visible(stack):
            options = replace(options, read_data=(), ignore=())
        return StackTask(stack=stack, options=options, upstream=upstream, confined=model.confined)

    def _changes_for(self, reader: str, source: str) -> dict[str, ChangedOutput]:
        """Return the changed outputs that a reader may use. Proposed files may use any."""
        has_other_files = reader in self._chosen and self._chosen[reader].proposal is not None
        used = None if has_other_files else self._readers[source][reader]
        outputs = {}
        for name, output in self._ended[source].outputs.items():
            if used is None or name in used:
                outputs[name] = output if self._is_visible(reader) else _as_unknown(output)
        return outputs

    def _must_go_again(self, result: StackResult) -> bool:
        """Link a stack to those that only its proposed files read, and wait for them if need be."""
        stack = result.stack
        new_sources = (self._readers.keys() & result.stacks_read) - self._sources[stack] - {stack}
        for source in new_sources:
            self._sources[stack].add(source)
            self._readers[source][stack] = None
        open_sources = new_sources - self._ended.keys()
        if not open_sources and not any(self._ended[source].outputs for source in new_sources):
            return False
        self._waiting[stack] = open_sources
        if not open_sources:
            self._ready.append(stack)
        return True

    def _end(self, stack: str, change: StackChange) -> None:
        self._ended[stack] = change
        for reader in self._readers[stack]:
            if stack in self._waiting.get(reader, ()):
                self._waiting[reader].remove(stack)
                if not self._waiting[reader]:
                    self._ready.append(reader)
            elif reader not in self._waiting and self._changes_for(reader, stack):
                self._too_early.add(reader)

    def _as_shown(self, result: StackResult) -> StackResult:
        """Return what the caller may know of a result."""
        if not self._is_visible(result.stack):
            counted = [
                verdict for verdict in result.verdicts if verdict.counted or verdict.findings
            ]
            return StackResult("", hidden=dict(Counter(verdict.outcome for verdict in counted)))
        verdicts = [self._with_readers(verdict) for verdict in result.verdicts]
        return StackResult(result.stack, verdicts)

    def _with_readers(self, verdict: Verdict) -> Verdict:
        if not verdict.findings:
            return verdict
        findings = []
        for finding in verdict.findings:
            if finding.because_stack and not self._is_visible(finding.because_stack):
                finding = replace(finding, because="", because_stack="")
            if finding.kind == "output":
                name = verdict.address.removeprefix("output.")
                readers = self._readers[verdict.stack].items()
                using = [reader for reader, used in readers if used is None or name in used]
                finding = replace(finding, readers=tuple(sorted(filter(self._is_visible, using))))
            findings.append(finding)
        return replace(verdict, findings=tuple(findings))


def _all_downstream(stacks: list[str], graph: Graph | None) -> dict[str, dict[str, _Used]]:
    """Return the readers of these stacks and of all downstream, with the outputs that each uses."""
    found: dict[str, dict[str, _Used]] = {stack: {} for stack in stacks}
    pending = list(stacks)
    while graph and pending:
        source = pending.pop()
        for reader, reads in graph.readers_of(source).items():
            uses_any = any(read.uses is None for read in reads)
            used = frozenset(name for read in reads for name in read.uses or ())
            found[source][reader] = None if uses_any else used
            if reader not in found:
                found[reader] = {}
                pending.append(reader)
    return found


def _closure(start: str, edges: Mapping[str, set[str]]) -> set[str]:
    """Return all that can be reached from the start in one step or more."""
    found, pending = set[str](), [start]
    while pending:
        fresh = edges[pending.pop()] - found
        found |= fresh
        pending += fresh
    return found


def _planned(change: StackChange) -> dict[str, PlannedOutput | None]:
    return {name: output.planned for name, output in change.outputs.items()}


def _as_unknown(output: ChangedOutput) -> ChangedOutput:
    return replace(output, planned=planned_output(OutputValue(Typed(DYNAMIC, UNKNOWN))))
