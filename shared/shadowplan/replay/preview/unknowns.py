"""Comparing what is unknown in both plans. Two unknowns never cancel.

`"${timestamp()}-v1"` and `"${timestamp()}-v2"` are both just unknown, as is whatever refers to an
object that both plans would replace. So such a value is evaluated once more on each side, with each
object as it is now and with the clock stopped. An edit then shows as a plain difference.
"""

from collections.abc import Callable
from typing import NamedTuple

from shadowplan.errors import InputError
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.planner import Planner
from shadowplan.replay.preview.configs import is_unknown_at, known_differences, unknown_paths
from shadowplan.values.paths import touches
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue

UNKNOWN_IN_BOTH = "the edit reaches it, and its value is unknown in both plans"


class HiddenEdits(NamedTuple):
    paths: tuple[Path, ...] = ()  # Where the two values would differ.
    in_doubt: bool = False  # Some part stays unknown, so it may differ too.


class ValueInPlan(NamedTuple):
    """A value in one plan, and the means to evaluate it again."""

    value: WireValue
    planner: Planner | None
    evaluate: Callable[[Evaluation], WireValue]


def hidden_edits(old: ValueInPlan, new: ValueInPlan) -> HiddenEdits:
    """Return how two values differ in the parts that are unknown in both."""
    hidden = [path for path in unknown_paths(new.value) if is_unknown_at(old.value, path)]
    if not hidden or old.planner is None or new.planner is None:
        return HiddenEdits()
    try:
        before, after = old.evaluate(old.planner.prior), new.evaluate(new.planner.prior)
    except InputError:
        return HiddenEdits(in_doubt=True)
    paths = tuple(path for path in known_differences(before, after) if touches(hidden, path))
    return HiddenEdits(paths, any(touches(hidden, path) for path in unknown_paths(after)))
