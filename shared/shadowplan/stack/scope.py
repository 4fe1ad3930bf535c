"""What references stand for: variables, locals and resources, each worked out once.

Threads share a scope without a lock. Two may work out the same entry, and both get the same value.
"""

from collections.abc import Callable

from shadowplan.stack import limits
from shadowplan.stack.expressions import evaluate
from shadowplan.stack.loose import Loose, Secret
from shadowplan.stack.model import Stack
from shadowplan.stack.problems import Fault
from shadowplan.stack.syntax import Reference
from shadowplan.values.value import children


class Scope:
    def __init__(
        self, stack: Stack, variables: dict[str, Loose], resource: Callable[[str], Loose]
    ) -> None:
        self._stack = stack
        self._variables = variables
        self._resource = resource
        self._resources: dict[str, Loose] = {}
        self._locals: dict[str, Loose | Fault] = {}
        # By id. Each entry holds on to its container, so that the id is never used again.
        self._measured: dict[int, tuple[int, int, Loose]] = {}

    def resolve(self, reference: Reference) -> Loose:
        name = reference.name
        if reference.root == "var":
            return self._variables[name]
        if reference.root == "local":
            return self.local(name)
        if name not in self._resources:
            self._resources[name] = self._resource(name)
        return self._resources[name]

    def local(self, name: str) -> Loose:
        pending = [name]
        while pending:
            current = pending.pop()
            if current in self._locals:
                continue
            uses = self._stack.locals[current].uses
            needed = [
                to.name for to, _ in uses if to.root == "local" and to.name not in self._locals
            ]
            if needed:
                pending += [current, *needed]
            else:
                self._locals[current] = self._evaluate(current)
        value = self._locals[name]
        if isinstance(value, Fault):
            raise Fault(value.reason, value.path, value.origin)
        return value

    def _evaluate(self, name: str) -> Loose | Fault:
        local = self._stack.locals[name]
        try:
            value = evaluate(local.expression, self.resolve)
            if local.uses:
                self._check_growth(value)
        except Fault as fault:
            return Fault(fault.reason, (), fault.origin or local.where.at(*fault.path))
        return value

    def _check_growth(self, value: Loose) -> None:
        """Locals that repeat each other share structure, and can stand for far too much."""
        size, depth = self._measure(value)
        if size > limits.EXPANDED_VALUES or depth > limits.NESTING:
            raise Fault(
                f"This grows past the limit of {limits.EXPANDED_VALUES:,} values, or of "
                f"{limits.NESTING} levels."
            )

    def _measure(self, value: Loose) -> tuple[int, int]:
        while isinstance(value, Secret):
            value = value.value
        if not isinstance(value, dict | list):
            characters = len(value) if isinstance(value, str) else 0
            return 1 + characters // limits.CHARACTERS_PER_VALUE, 0
        if id(value) not in self._measured:
            parts = [self._measure(child) for _, child in children(value)]
            size = sum(size for size, _ in parts)
            depth = max((depth for _, depth in parts), default=0)
            self._measured[id(value)] = (size + 1, depth + 1, value)
        return self._measured[id(value)][:2]
