"""Evaluation before any plan: variables, locals and paths have values, and all else is unknown."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from shadowplan.language.evaluate import attempt
from shadowplan.language.functions.host import Files, Unanswered
from shadowplan.language.limits import Budget
from shadowplan.language.problems import Problems
from shadowplan.language.references import references
from shadowplan.language.scope import Reference
from shadowplan.language.syntax import Expr
from shadowplan.values.language_value import DYNAMIC_VAL, EPHEMERAL, NOT_NULL, Val, string, unknown
from shadowplan.values.types import BOOL, NUMBER, STRING

_UNKNOWN = {
    ("count", "index"): unknown(NUMBER),
    ("each", "key"): unknown(STRING),
    ("terraform", "workspace"): unknown(STRING),
    ("terraform", "applying"): unknown(BOOL).marked(frozenset([EPHEMERAL])),
}


class EarlyScope:
    """One module's. With no `files`, whatever would read one is unknown."""

    def __init__(
        self,
        folder: str,
        variable: Callable[[str], Val],
        locals_: Mapping[str, Expr],
        problems: Problems,
        files: Files | None = None,
    ) -> None:
        self.budget = Budget()
        self.each: Mapping[tuple[str, str], Val] = {}  # Such as ("each", "key").
        self.host = _Host(files)
        self._folder = folder
        self._variable = variable
        self._locals = locals_
        self._problems = problems
        self._values: dict[str, Val] = {}
        self._for_locals = Budget()

    def value(self, expression: Expr, subject: str = "") -> Val:
        """Unknown after a problem."""
        self.budget = Budget()
        return attempt(expression, self, self._problems, subject) or DYNAMIC_VAL

    def local(self, name: str) -> Val:
        """Those that it refers to come first, so that a long chain needs no deep stack."""
        pending, entered = [name], set()
        while pending:
            current = pending[-1]
            if current not in entered and current not in self._values:
                entered.add(current)
                used = (
                    to.path[0]
                    for to in references(self._locals[current])
                    if to.root == "local" and to.path
                )
                pending += [
                    one for one in map(str, used) if one in self._locals and one not in entered
                ]
                continue
            if pending.pop() not in self._values:
                self._values[current] = DYNAMIC_VAL  # For a cycle, which is reported elsewhere.
                outer, self.each = self.each, {}
                self._values[current] = self._kept(self._locals[current], f"local.{current}")
                self.each = outer
        return self._values[name]

    def _kept(self, expression: Expr, subject: str) -> Val:
        """Locals share one allowance, since all their values stay in memory."""
        self.budget = self._for_locals
        return attempt(expression, self, self._problems, subject) or DYNAMIC_VAL

    def resolve(self, reference: Reference) -> tuple[Val, int]:
        root, name = reference.root, str(reference.path[0]) if reference.steps else ""
        if root == "var":
            return self._variable(name), 1
        if root == "local" and name in self._locals:
            return self._values.get(name) or self.local(name), 1
        if root == "path" and (name != "cwd" or self.host.given):
            return string({"module": self._folder, "root": "."}.get(name) or self.host.files.cwd), 1
        if found := self.each.get((root, name)) or _UNKNOWN.get((root, name)):
            return found, 1
        return DYNAMIC_VAL, len(reference.steps)

    def provider_function(self, name: str, args: Sequence[Val]) -> NoReturn:
        raise Unanswered


class _Host:
    def __init__(self, files: Files | None) -> None:
        self.given = files

    @property
    def files(self) -> Files:
        if self.given is None:
            raise Unanswered
        return self.given

    def plan_timestamp(self) -> Val:
        return unknown(STRING, NOT_NULL)

    def impure(self, site: str, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        return unknown(STRING, NOT_NULL)
