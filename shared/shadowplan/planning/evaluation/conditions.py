"""Validations, preconditions, postconditions and a check's assertions."""

from collections.abc import Iterable
from typing import Literal

from shadowplan.config.model import Condition
from shadowplan.language.evaluate import EvalError, Failure, evaluate
from shadowplan.language.problems import Problems
from shadowplan.planning.evaluation.scopes import InstanceScope
from shadowplan.values.convert import convert
from shadowplan.values.types import BOOL, STRING, Type, TypeMismatch
from shadowplan.values.val import Val

Kind = Literal["validation", "precondition", "postcondition", "assertion"]

_LEADS = {
    "validation": "Invalid value for variable",
    "precondition": "The precondition failed",
    "postcondition": "The postcondition failed",
    "assertion": "The check's assertion failed",
}


def verify(conditions: Iterable[Condition], scope: InstanceScope, kind: Kind, of: object) -> bool:
    """Whether all of them are known to hold. Raises for those that do not."""
    problems, known = Problems(), True
    for condition in conditions:
        try:
            holds = _as(BOOL, condition, evaluate(condition.condition, scope))
            if holds.is_null:
                raise EvalError(condition.condition.span, "A condition cannot be null.")
            known = known and holds.is_known
            if holds.raw is False:
                reason = _reason(condition, scope)
                problems.add(condition.condition.span, f"{_LEADS[kind]}: {reason}", str(of))
        except Failure as failure:
            problems.extend(failure.problems(str(of)))
    if problems:
        raise problems.error(scope.evaluation.basis.secrets())
    return known


def _reason(condition: Condition, scope: InstanceScope) -> str:
    message = _as(STRING, condition, evaluate(condition.message, scope))
    if message.marks:
        return "its error_message holds a sensitive or ephemeral value, and is not shown."
    if type(message.raw) is not str:
        return "its error_message is null, or not known yet."
    return " ".join(message.raw.split())


def _as(type_: Type, condition: Condition, value: Val) -> Val:
    try:
        return convert(value, type_)
    except TypeMismatch:
        wrong = condition.condition if type_ is BOOL else condition.message
        raise EvalError(wrong.span, f"A {type_} is required.") from None
