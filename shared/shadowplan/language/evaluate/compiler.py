"""Compiling an expression's tree into closures. Each node is compiled once."""

from collections.abc import Sequence

from shadowplan.language.evaluate import access, calls, constructors, operators
from shadowplan.language.evaluate.access import StepCode
from shadowplan.language.evaluate.conditionals import conditional
from shadowplan.language.evaluate.frame import Code, Compiled, Frame, bounded, constant
from shadowplan.language.evaluate.loops import Loop
from shadowplan.language.failures import EvalError
from shadowplan.language.problems import Span
from shadowplan.language.references import reference_at
from shadowplan.language.syntax import tree
from shadowplan.language.syntax.tree import Expr
from shadowplan.language.syntax.walk import children, member_value
from shadowplan.values.language_value import DYNAMIC_VAL, Val, object_val, tuple_val

# The work of a node that makes a value, where that of taking one step into a value is 2.
_MAKING = 12
_AMBIGUOUS_KEY = "This key is ambiguous. Put it in ( ) if it is a reference, or else in quotes."


def compiled(expr: Expr) -> Compiled:
    found: Compiled | None = expr.compiled
    if found is None:
        found = expr.compiled = _compile(expr)
    return found


def _compile(expr: Expr) -> Compiled:
    match expr:
        case tree.Literal():
            return constant(expr.value)
        case tree.Text():
            return compiled(expr.template)
        case tree.Parens():
            return compiled(expr.inner)
        case tree.Variable():
            return _traversal(expr, expr, ())
        case tree.Traversal():
            return _traversal(expr, expr.source, expr.steps)
        case tree.ObjectOf():
            return _object(expr, expr.items)
        case tree.Members():
            return _object(expr, [(key, member_value(key, value)) for key, value in expr.items])
        case tree.For():
            return _loop(expr)
        case tree.Invalid():
            return _failing(expr.span, expr.message)
    parts = [compiled(child) for child in children(expr)]
    if isinstance(expr, tree.TupleOf) and (known := _constants(parts)) is not None:
        return constant(bounded(tuple_val(known), expr.span))
    weight = _MAKING + sum(part.weight + 2 for part in parts)
    return Compiled(_composite(expr, [part.code for part in parts]), weight)


def _composite(expr: Expr, parts: list[Code]) -> Code:
    match expr:
        case tree.Conversion():
            return calls.conversion(expr, parts, compiled)
        case tree.CallExpr():
            return calls.call(expr, parts)
        case tree.TupleOf():
            return constructors.tuple_from(parts, expr.span)
        case tree.Conditional():
            return conditional(parts[0], parts[1], parts[2], expr.span)
        case tree.BinaryExpr():
            return operators.chain(parts, expr.operators, expr.span)
        case tree.Unary():
            return operators.unary(expr.operator, parts[0], expr.span)
        case tree.Template():
            return constructors.text_from(parts, [part.span for part in expr.parts], expr.span)
    assert isinstance(expr, tree.Join)
    return constructors.join_from(parts[0], expr.span)


def _constants(parts: Sequence[Compiled]) -> list[Val] | None:
    """Return the values of these parts if all of them are constants."""
    known = [part.constant for part in parts if part.constant is not None]
    return known if len(known) == len(parts) else None


def _failing(span: Span, message: str) -> Compiled:
    def code(_: Frame) -> Val:
        raise EvalError(span, message)

    return Compiled(code, _MAKING)


def _object(expr: Expr, items: Sequence[tuple[Expr, Expr]]) -> Compiled:
    keys = [_key(key) for key, _ in items]
    values = [compiled(value) for _, value in items]
    names, known = _constants(keys), _constants(values)
    if names is not None and known is not None and all(type(name.raw) is str for name in names):
        members = {name.raw: value for name, value in zip(names, known, strict=True)}
        if len(members) == len(items):
            return constant(bounded(object_val(members), expr.span))
    parts = [
        (key.code, value.code, written_key.span)
        for key, value, (written_key, _) in zip(keys, values, items, strict=True)
    ]
    code = constructors.object_from(parts, expr.span, unique=isinstance(expr, tree.Members))
    return Compiled(code, _MAKING + sum(part.weight + 2 for part in keys + values))


def _key(key: Expr) -> Compiled:
    reference = reference_at(key)
    if isinstance(key, tree.Traversal) and reference and len(reference.steps) == len(key.steps):
        return _failing(key.span, _AMBIGUOUS_KEY)
    return compiled(key)


def _loop(expr: tree.For) -> Compiled:
    collection, value = compiled(expr.collection), compiled(expr.value)
    key = expr.key and compiled(expr.key)
    condition = expr.condition and compiled(expr.condition)
    turn = 6 + sum(part.weight for part in (key, value, condition) if part)
    loop = Loop(
        expr,
        collection.code,
        key.code if key else None,
        value.code,
        condition.code if condition else None,
        turn,
    )
    return Compiled(loop, collection.weight + 2 * _MAKING)


def _traversal(expr: Expr, source: Expr, written: Sequence[tree.Step]) -> Compiled:
    steps, weight = _steps(written, expr.span)
    reference = reference_at(expr)
    if reference is None:
        start = compiled(source)

        def follow(frame: Frame) -> Val:
            try:
                val = start.code(frame)
                for step in steps:
                    val = step(val, frame)
            except EvalError as error:
                raise error.giving(DYNAMIC_VAL) from None
            return val

        return Compiled(follow, start.weight + weight)
    root = reference.root

    def look_up(frame: Frame) -> Val:
        val, rest = frame.names.get(root), steps
        if val is None:
            val, used = frame.resolve(reference)
            rest = steps[used:]
        for step in rest:
            val = step(val, frame)
        return val

    return Compiled(look_up, 3 + weight)


def _steps(written: Sequence[tree.Step], span: Span) -> tuple[list[StepCode], int]:
    made = [_step(step, span) for step in written]
    return [code for code, _ in made], sum(weight for _, weight in made)


def _step(step: tree.Step, span: Span) -> tuple[StepCode, int]:
    if isinstance(step, str):
        attribute = access.attribute
        return lambda val, _: attribute(val, step, span), 2
    if isinstance(step, tree.Splat):
        each, weight = _steps(step.each, span)

        def splat(val: Val, frame: Frame) -> Val:
            return bounded(access.splat(val, each, weight, span, frame), span)

        return splat, _MAKING
    key = compiled(step)

    def index(val: Val, frame: Frame) -> Val:
        try:
            position = key.code(frame)
        except EvalError as error:
            raise error.giving(DYNAMIC_VAL) from None
        return access.index(val, position, span, frame)

    return index, key.weight + 4
