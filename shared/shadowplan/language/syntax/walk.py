"""Visiting every expression of a tree, and making a tree with some of them replaced."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from shadowplan.language.syntax.body import (
    COMMENT,
    AttributeNode,
    Body,
    DocumentBody,
    Entry,
    NativeBody,
)
from shadowplan.language.syntax.embedded import is_template
from shadowplan.language.syntax.tree import (
    BinaryExpr,
    CallExpr,
    Conditional,
    Expr,
    For,
    Join,
    Literal,
    Members,
    ObjectOf,
    Parens,
    Splat,
    Step,
    Template,
    Text,
    Traversal,
    TupleOf,
    Unary,
    Variable,
)
from shadowplan.values.language_value import string

# Gives the expression to stand in another's place, or None to look inside it.
Change = Callable[[Expr], Expr | None]


def member_value(key: Text, value: Expr) -> Expr:
    """Return the value of a JSON member. That of a comment is plain text, and never a template."""
    if key.text == COMMENT and isinstance(value, Text) and is_template(value.text):
        return Literal(value.span, string(value.text))
    return value


def indexes(steps: Sequence[Step]) -> Iterator[Expr]:
    for step in steps:
        if isinstance(step, Splat):
            yield from indexes(step.each)
        elif not isinstance(step, str):
            yield step


def children(expr: Expr) -> Sequence[Expr]:
    """Return the expressions directly inside this one.

    A JSON string has its template as a child only if it holds `${` or `%{`.
    """
    match expr:
        case Literal() | Variable():
            return ()
        case Text():
            return (expr.template,) if is_template(expr.text) else ()
        case Traversal():
            return (expr.source, *indexes(expr.steps))
        case CallExpr():
            return expr.args
        case TupleOf():
            return expr.items
        case ObjectOf():
            return [part for pair in expr.items for part in pair]
        case Members():
            return [part for key, value in expr.items for part in (key, member_value(key, value))]
        case Conditional():
            return expr.condition, expr.then, expr.otherwise
        case BinaryExpr():
            return expr.operands
        case Template():
            return expr.parts
        case Parens():
            return (expr.inner,)
        case Unary():
            return (expr.operand,)
        case For():
            return [
                part for part in (expr.collection, expr.key, expr.value, expr.condition) if part
            ]
        case Join():
            return (expr.loop,)
    return ()


def walk(tree: Expr | Body) -> Iterator[Expr]:
    """Yield every expression in the order written, each before those inside it."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Expr):
            yield node
            waiting += reversed(children(node))
        else:
            entries = reversed(node.entries())
            waiting += [
                entry.expr if isinstance(entry, AttributeNode) else entry.body for entry in entries
            ]


def rebuild(expr: Expr, change: Change) -> Expr:
    """Return a tree in which `change` has replaced some expressions.

    `change` sees the keys of HCL's objects, but not JSON's, which may be names or labels.
    """
    if (changed := change(expr)) is not None:
        return changed

    def new(child: Expr) -> Expr:
        return rebuild(child, change)

    def new_step(step: Step) -> Step:
        if isinstance(step, Splat):
            return Splat(tuple(map(new_step, step.each)))
        return step if isinstance(step, str) else new(step)

    match expr:
        case Text() if is_template(expr.text):
            return _rebuilt_text(expr, change)
        case Traversal():
            return Traversal(expr.span, new(expr.source), tuple(map(new_step, expr.steps)))
        case CallExpr():
            return CallExpr(expr.span, expr.name, tuple(map(new, expr.args)), expr.expand)
        case TupleOf():
            return TupleOf(expr.span, tuple(map(new, expr.items)))
        case ObjectOf():
            return ObjectOf(expr.span, tuple((new(key), new(value)) for key, value in expr.items))
        case Members():
            items = tuple((key, new(member_value(key, value))) for key, value in expr.items)
            return Members(expr.span, items)
        case Conditional():
            return Conditional(expr.span, *map(new, children(expr)))
        case BinaryExpr():
            return BinaryExpr(expr.span, tuple(map(new, expr.operands)), expr.operators)
        case Template():
            return Template(expr.span, tuple(map(new, expr.parts)))
        case Parens():
            return type(expr)(expr.span, new(expr.inner))
        case Unary():
            return Unary(expr.span, expr.operator, new(expr.operand))
        case For():
            return replace(
                expr,
                collection=new(expr.collection),
                key=expr.key and new(expr.key),
                value=new(expr.value),
                condition=expr.condition and new(expr.condition),
            )
        case Join():
            loop = new(expr.loop)
            return Join(expr.span, loop) if isinstance(loop, For) else loop
    return expr


def _rebuilt_text(text: Text, change: Change) -> Expr:
    """Rebuild a string's template. If nothing changes, keep the string, which may be plain text."""
    changed = False

    def watched(expr: Expr) -> Expr | None:
        nonlocal changed
        found = change(expr)
        changed = changed or (found is not None and found is not expr)
        return found

    rebuilt = rebuild(text.template, watched)
    return rebuilt if changed else text


def rebuild_body(body: Body, change: Change) -> Body:
    """Apply `rebuild` to every expression in the body of one file, or of a block in it."""
    if isinstance(body, DocumentBody):
        items = ((key, value) for key, value in body.items if key.text != COMMENT)
        return replace(body, items=tuple((key, rebuild(value, change)) for key, value in items))
    entries: list[Entry] = []
    for entry in body.entries():
        if isinstance(entry, AttributeNode):
            entries.append(replace(entry, expr=rebuild(entry.expr, change)))
        else:
            entries.append(replace(entry, body=rebuild_body(entry.body, change)))
    return NativeBody(tuple(entries), body.span)
