"""Evaluating an expression, with OpenTofu's rules for unknowns, marks and errors."""

from shadowplan.language.evaluate.compiler import compiled
from shadowplan.language.evaluate.frame import Frame
from shadowplan.language.failures import EvalError, EvalFailure, LimitError
from shadowplan.language.problems import NOWHERE, Problems
from shadowplan.language.scope import Scope
from shadowplan.language.syntax.tree import Expr
from shadowplan.values.language_value import Val

__all__ = ["EvalError", "EvalFailure", "LimitError", "Scope", "attempt", "evaluate"]


def evaluate(expr: Expr, scope: Scope) -> Val:
    """Return the value of an expression, or raise a `EvalFailure`."""
    return evaluate_in(expr, Frame(scope))


def evaluate_in(expr: Expr, frame: Frame) -> Val:
    """Evaluate an expression in an existing frame, whose iterators it can see."""
    try:
        code, weight, _ = compiled(expr)
        frame.spend(weight)
        return code(frame)
    except LimitError as error:
        error.span = expr.span if error.span is NOWHERE else error.span
        raise
    except RecursionError:
        # Each limit on nesting fits Python's stack, but templates and references add them up.
        raise LimitError(expr.span, "This is nested too deep to evaluate. Use locals.") from None


def attempt(expr: Expr, scope: Scope, problems: Problems, subject: str = "") -> Val | None:
    """Return the value of an expression, or report why it has none and return None."""
    try:
        return evaluate(expr, scope)
    except EvalFailure as failure:
        problems.extend(failure.problems(subject))
        return None
