"""Whether an expression's value may come from a sensitive or ephemeral one.

The wire carries no marks, so references are followed back through the files: through variables,
locals, outputs, `each` and `terraform_data`.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shadowplan.language.problems import Problems
from shadowplan.language.static import literal
from shadowplan.language.syntax import BlockNode, Expr
from shadowplan.values.types import BOOL
from shadowplan_workers.recorder.tool.files import Blocks, arguments
from shadowplan_workers.recorder.tool.flows import ANY, COUNTED, MARKED, SPLAT, Flow, Steps, flow_of

Place = tuple[str, ...]  # Of a top-level block: its module's key, its kind and its labels.

# Ends the search in files with a cycle. Fewer steps only ask about a larger part.
_DEEPEST = 10


class _Part(NamedTuple):
    """What lies at `steps` in a value that is written in the block at `place`."""

    place: Place
    flow: Flow
    steps: Steps = ()


_SECRET = _Part((), MARKED)


class SecretSources:
    def __init__(
        self,
        modules: Mapping[str, Blocks],
        blocks: Mapping[Place, list[BlockNode]],
        sensitive: frozenset[str],
    ) -> None:
        """`sensitive` has each TYPE.ATTRIBUTE, of resources and data, that may hold a secret."""
        self._modules = modules
        self._blocks = blocks
        self._sensitive = sensitive
        self._sensitive_types = {one.partition(".")[0] for one in sensitive}
        self._flows: dict[tuple[str, ...], list[Flow]] = {}
        self._clean: set[_Part] = set()

    def feed(self, place: Place, expr: Expr) -> bool:
        """For an expression anywhere in a top-level block."""
        waiting = [_Part(place, flow_of(expr))]
        seen: set[_Part] = set()
        while waiting:
            place, flow, steps = waiting.pop()
            if flow is MARKED:
                return True
            needed = _Part(place, flow, flow.needs(steps)[:_DEEPEST])
            if needed not in seen and needed not in self._clean:
                seen.add(needed)
                waiting += self._sources(needed)
        self._clean |= seen
        return False

    def _sources(self, part: _Part) -> Iterator[_Part]:
        module = part.place[0]
        yield from (_Part(part.place, *asked) for asked in part.flow.asks(part.steps))
        match part.steps if part.flow.prefix and not part.flow.sources else ():
            case (_, *_) if module in self._modules and not self._modules[module].whole:
                yield _SECRET  # It may be declared in what could not be read.
            case ("ephemeral", _, *_):
                yield _SECRET
            case ("var", name, *rest):
                if self._is_flagged(module, "variable", name):
                    yield _SECRET
                parent, _, called = module.rpartition(".")
                yield from self._argument((parent, "module", called), name, rest)
            case ("local", name, *rest):
                yield from self._argument((module, "locals"), name, rest)
            case ("each", which, *rest):
                inner = [COUNTED] if which == "key" else rest
                yield from self._argument(part.place, "for_each", [ANY, *inner])
            case ("module", name, *rest):
                yield from self._outputs(module, name, rest)
            case ("data", type_, name, *rest):
                yield from self._attribute((module, "data", type_, name), rest)
            case ("resource", type_, name, *rest) | (type_, name, *rest):
                yield from self._attribute((module, "resource", type_, name), rest)

    def _argument(self, place: Place, name: str, steps: list[str]) -> list[_Part]:
        if (*place, name) not in self._flows:
            written = (arguments(block).get(name) for block in self._blocks.get(place, ()))
            self._flows[(*place, name)] = list(map(flow_of, filter(None, written)))
        return [_Part(place, flow, tuple(steps)) for flow in self._flows[(*place, name)]]

    def _outputs(self, module: str, name: str, steps: list[str]) -> Iterator[_Part]:
        child = f"{module}.{name}".lstrip(".")
        if child not in self._modules or not self._modules[child].whole:
            yield _SECRET  # Its files could not be read.
            return
        chosen, *rest = self._members((module, "module", name), steps)
        every = (one.labels[0] for one in self._modules[child].found if one.type == "output")
        for output in every if chosen == ANY else [chosen]:
            if self._is_flagged(child, "output", output):
                yield _SECRET
            yield from self._argument((child, "output", output), "value", rest)

    def _attribute(self, place: Place, steps: list[str]) -> Iterator[_Part]:
        type_, members = place[2], self._members(place, steps)
        chosen, *rest = members
        if type_ in self._sensitive_types and (
            chosen == ANY or any(f"{type_}.{one}" in self._sensitive for one in members)
        ):
            yield _SECRET
        if type_ == "terraform_data" and chosen in (ANY, "input", "output"):
            yield from self._argument(place, "input", rest)  # Its copy loses the marks.

    def _members(self, place: Place, steps: list[str]) -> list[str]:
        """The steps into one instance of a resource or module. There is at least one."""
        blocks = self._blocks.get(place, ())
        # A splat goes over the instances of a count, but wraps those of a for_each in a list.
        repeating = {"count"} if steps[:1] == [SPLAT] else {"count", "for_each"}
        steps = steps[any(not repeating.isdisjoint(arguments(one)) for one in blocks) :]
        return steps if steps and steps[0] != SPLAT else [ANY]

    def _is_flagged(self, *place: str) -> bool:
        blocks = self._blocks.get(place, ())
        flags = (arguments(one).get(flag) for one in blocks for flag in ("sensitive", "ephemeral"))
        values = (literal(flag, Problems(), BOOL) for flag in flags if flag)
        return any(value is None or value.raw for value in values)
