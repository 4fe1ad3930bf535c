"""The type that an output may declare, as Terraform allows."""

from shadowplan.config.model import OutputBlock
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.failures import EvalError
from shadowplan.values.language_value import Val
from shadowplan.values.types import TypeMismatch


def fit_output(output: OutputBlock, value: Val) -> Val:
    """Convert a value to the output's type, if it has one, or raise `EvalError`."""
    if output.constraint is None:
        return value
    try:
        return output.constraint.apply(value)
    except TypeMismatch as mismatch:
        is_secret = output.sensitive or value.deep_marks()
        reason = mismatch.reason if is_secret else mismatch_text(mismatch)
        raise EvalError(output.value.span, f"Invalid value: {reason}.") from None
