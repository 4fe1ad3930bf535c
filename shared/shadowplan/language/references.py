"""What an expression or a body refers to, and which functions it calls. No schema is needed."""

from collections.abc import Sequence
from dataclasses import replace

from shadowplan.language.problems import Problem, Problems
from shadowplan.language.scope import Index, Reference
from shadowplan.language.syntax.body import DYNAMIC, AttributeNode, BlockNode, Body, dynamic_blocks
from shadowplan.language.syntax.embedded import expression_in
from shadowplan.language.syntax.tree import (
    CallExpr,
    Expr,
    For,
    Invalid,
    Literal,
    Members,
    Step,
    Text,
    Traversal,
    Variable,
)
from shadowplan.language.syntax.walk import children, indexes, member_value, walk

__all__ = ["Index", "Reference", "calls", "reference_at", "references"]


def reference_at(expr: Expr) -> Reference | None:
    """Return the reference that the expression starts with, if it starts with one."""
    if isinstance(expr, Variable):
        return Reference(expr.name, (), expr.span)
    if isinstance(expr, Traversal) and isinstance(expr.source, Variable):
        return Reference(expr.source.name, _static(expr.steps), expr.span)
    return None


def _static(steps: Sequence[Step]) -> tuple[str | Index, ...]:
    """Return the steps before the first splat or computed index."""
    found: list[str | Index] = []
    for step in steps:
        if isinstance(step, str):
            found.append(step)
        elif isinstance(step, Literal) and type(step.value.raw) in (str, int):
            found.append(Index(step.value.raw))
        else:
            break
    return tuple(found)


def references(tree: Expr | Body, problems: Problems | None = None) -> list[Reference]:
    """List what an expression or a body refers to, except the iterators of `for` and `dynamic`.

    Templates that do not parse are added to `problems`.
    """
    finder = _Finder(Problems() if problems is None else problems)
    if isinstance(tree, Body):
        finder.body(tree, frozenset())
    else:
        finder.expression(tree, frozenset())
    return finder.found


def calls(tree: Expr | Body) -> list[CallExpr]:
    return [expr for expr in walk(tree) if isinstance(expr, CallExpr)]


class _Finder:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.found: list[Reference] = []

    def body(self, body: Body, bound: frozenset[str]) -> None:
        for entry in body.entries():
            if isinstance(entry, AttributeNode):
                self.expression(entry.expr, bound, in_body=True)
            elif entry.type == DYNAMIC and entry.labels:
                self._dynamic(entry, bound)
            else:
                self.body(entry.body, bound)

    def _dynamic(self, block: BlockNode, bound: frozenset[str]) -> None:
        entries = block.body.entries()
        arguments = {
            entry.name: entry.expr for entry in entries if isinstance(entry, AttributeNode)
        }
        iterator = arguments.pop("iterator", None)
        if isinstance(iterator, Text):
            iterator = expression_in(iterator)
        inside = bound | {iterator.name if isinstance(iterator, Variable) else block.labels[0]}
        if for_each := arguments.pop("for_each", None):
            self.expression(for_each, bound, in_body=True)
        first = len(self.found)
        for expr in arguments.values():
            self.expression(expr, inside, in_body=True)
        for entry in entries:
            if isinstance(entry, BlockNode):
                self.body(entry.body, inside)
        self.found[first:] = [replace(found, in_dynamic=True) for found in self.found[first:]]

    def expression(self, expr: Expr, bound: frozenset[str], in_body: bool = False) -> None:
        """Collect the references whose root is not a `bound` iterator.

        `in_body` says that a JSON object here may be a nested block.
        """
        if isinstance(expr, Literal):
            return
        if reference := reference_at(expr):
            if reference.root not in bound:
                self.found.append(reference)
            if isinstance(expr, Traversal):
                for index in indexes(expr.steps):
                    self.expression(index, bound)
        elif isinstance(expr, For):
            self.expression(expr.collection, bound)
            for child in children(expr)[1:]:
                self.expression(child, bound | {expr.key_name, expr.value_name})
        elif isinstance(expr, Invalid):
            self.problems.append(Problem(expr.message, expr.span, quoted=False))
        elif in_body and isinstance(expr, Members):
            for key, value in expr.items:
                if key.text == DYNAMIC and (blocks := dynamic_blocks(key, value)):
                    for block in blocks:
                        self._dynamic(block, bound)
                else:
                    self.expression(key, bound)
                    self.expression(member_value(key, value), bound, in_body)
        else:
            for child in children(expr):
                self.expression(child, bound, in_body)
