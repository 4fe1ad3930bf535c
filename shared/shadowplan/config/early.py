"""Evaluation before any plan: variables, locals and paths have values, and all else is unknown."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NoReturn

from shadowplan.language.evaluate import attempt
from shadowplan.language.failures import InvalidReference
from shadowplan.language.functions.host import FileReader, Unanswered
from shadowplan.language.limits import Budget
from shadowplan.language.problems import Problems, Span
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
    """The scope of one module. With no `files`, whatever would read a file is unknown."""

    def __init__(
        self,
        folder: str,
        variable: Callable[[str], Val],
        locals_: Mapping[str, Expr],
        problems: Problems,
        files: FileReader | None = None,
        invalid_references: Mapping[Span, str] | None = None,
    ) -> None:
        self.budget = Budget()
        self.each: Mapping[tuple[str, str], Val] = {}  # Such as ("each", "key").
        self.host = _EarlyHost(files)
        self._folder = folder
        self._variable = variable
        self._locals = locals_
        self._problems = problems
        self._invalid_references = invalid_references or {}
        self._values: dict[str, Val] = {}
        self._for_locals = Budget()

    def value(self, expression: Expr, subject: str = "") -> Val:
        """Evaluate an expression. After a problem, its value is unknown."""
        self.budget = Budget()
        return attempt(expression, self, self._problems, subject) or DYNAMIC_VAL

    def local(self, name: str) -> Val:
        """Evaluate a local after those that it refers to, so that a long chain needs no
        deep stack.
        """
        pending = [name]
        entered: set[str] = set()
        while pending:
            current = pending[-1]
            if current not in entered and current not in self._values:
                entered.add(current)
                pending += [used for used in self._locals_in(current) if used not in entered]
            elif pending.pop() not in self._values:
                self._evaluate_local(current)
        return self._values[name]

    def _locals_in(self, name: str) -> Iterator[str]:
        for reference in references(self._locals[name]):
            if reference.root == "local" and reference.path and reference.path[0] in self._locals:
                yield str(reference.path[0])

    def _evaluate_local(self, name: str) -> None:
        self._values[name] = DYNAMIC_VAL  # For a cycle, which is reported elsewhere.
        # Locals share one allowance, since all their values stay in memory.
        self.budget = self._for_locals
        outer, self.each = self.each, {}
        value = attempt(self._locals[name], self, self._problems, f"local.{name}")
        self._values[name] = value or DYNAMIC_VAL
        self.each = outer

    def resolve(self, reference: Reference) -> tuple[Val, int]:
        if self._invalid_references and reference.span in self._invalid_references:
            raise InvalidReference(reference.span, self._invalid_references[reference.span])
        root = reference.root
        name = str(reference.path[0]) if reference.steps else ""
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


class _EarlyHost:
    def __init__(self, files: FileReader | None) -> None:
        self.given = files

    @property
    def files(self) -> FileReader:
        if self.given is None:
            raise Unanswered
        return self.given

    def plan_timestamp(self) -> Val:
        return unknown(STRING, NOT_NULL)

    def impure(self, site: str, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        return unknown(STRING, NOT_NULL)
