"""Evaluating validations, preconditions, postconditions and a check's assertions."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from shadowplan.config.model import Condition
from shadowplan.language.evaluate import EvalError, EvalFailure, evaluate
from shadowplan.language.problems import Problem, Problems
from shadowplan.language.syntax import Expr
from shadowplan.planning.evaluation.scopes import InstanceScope
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Val
from shadowplan.values.types import BOOL, STRING, Type, TypeMismatch

ConditionKind = Literal["validation", "precondition", "postcondition", "assertion"]

_OPENINGS = {
    "validation": "Invalid value for variable",
    "precondition": "The precondition failed",
    "postcondition": "The postcondition failed",
    "assertion": "The check's assertion failed",
}


class ConditionResults(NamedTuple):
    """How some conditions came out.

    `failures` are those that are false, and `messages` their error messages, where those can be
    shown. `errors` are the mistakes that kept a condition from being evaluated.
    """

    all_known: bool
    failures: list[Problem]
    messages: list[str]
    errors: list[Problem]


def verify(
    conditions: Collection[Condition], scope: InstanceScope, kind: ConditionKind, subject: object
) -> bool:
    """Raise if a condition is false or invalid, and else return whether all of them are known."""
    if not conditions:
        return True
    results = evaluate_conditions(conditions, scope, kind, subject)
    if results.failures or results.errors:
        problems = Problems()
        problems.extend([*results.failures, *results.errors])
        raise problems.error(scope.evaluation.basis.secrets())
    return results.all_known


def evaluate_conditions(
    conditions: Iterable[Condition], scope: InstanceScope, kind: ConditionKind, subject: object
) -> ConditionResults:
    all_known = True
    failures, messages, errors = [], [], []
    for condition in conditions:
        span = condition.condition.span
        try:
            holds = _evaluate_as(BOOL, condition.condition, scope)
            if holds.is_null:
                raise EvalError(span, "A condition cannot be null.")
            all_known = all_known and holds.is_known
            if holds.raw is False:
                message = _evaluate_as(STRING, condition.message, scope)
                failures.append(
                    Problem(f"{_OPENINGS[kind]}: {_shown(message)}", span, str(subject))
                )
                if type(message.raw) is str and not message.marks:
                    messages.append(message.raw.strip())
        except EvalFailure as failure:
            errors += failure.problems(str(subject))
    return ConditionResults(all_known, failures, messages, errors)


def _shown(message: Val) -> str:
    """Return an error message on one line, or the reason why it cannot be shown."""
    if message.marks:
        return "its error_message holds a sensitive or ephemeral value, and is not shown."
    if type(message.raw) is not str:
        return "its error_message is null, or not known yet."
    return " ".join(message.raw.split())


def _evaluate_as(type_: Type, expression: Expr, scope: InstanceScope) -> Val:
    try:
        return convert(evaluate(expression, scope), type_)
    except TypeMismatch:
        raise EvalError(expression.span, f"A {type_} is required.") from None
