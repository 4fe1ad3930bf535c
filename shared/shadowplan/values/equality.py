"""The language's `==`. It never converts, and refinements can settle it before a value is known."""

from shadowplan.values.language_value import LanguageUnknown, Val, identity, length_range
from shadowplan.values.unify import conforms


def compare(left: Val, right: Val) -> bool | None:
    """Return whether two values are equal, ignoring marks, or None if that is not known yet."""
    left_raw, right_raw = left.raw, right.raw
    if type(left_raw) is str and type(right_raw) is str:
        return left_raw == right_raw
    if type(left_raw) is LanguageUnknown:
        return None if type(right_raw) is LanguageUnknown or _may_become(left, right) else False
    if type(right_raw) is LanguageUnknown:
        return None if _may_become(right, left) else False
    if left_raw is None or right_raw is None:
        return left_raw is right_raw
    if not (_has_known_type(left) and _has_known_type(right)):
        return None if conforms(left.type, right.type) or conforms(right.type, left.type) else False
    if left.type is not right.type and left.type != right.type:
        return False
    if type(left_raw) is not tuple and type(left_raw) is not dict:
        return bool(identity(left) == identity(right))
    if left.type.kind == "set" and not (left.is_wholly_known and right.is_wholly_known):
        return None
    if len(left_raw) != len(right_raw) or (
        type(left_raw) is dict and left_raw.keys() != right_raw.keys()
    ):
        return False
    for same in map(compare, left.members(), right.members()):
        if not same:
            return same
    return True


def _has_known_type(val: Val) -> bool:
    if val.is_wholly_known:
        return True
    return all(map(_has_known_type, val.members())) if val.is_known else not val.type.has_dynamic


def _may_become(unknown: Val, known: Val) -> bool:
    """Whether an unknown value could turn out to equal a known one."""
    promised: LanguageUnknown = unknown.raw
    raw, kind = known.raw, unknown.type.kind
    if raw is None:
        return not promised.not_null
    if not conforms(known.type, unknown.type):
        return False
    if kind == "string":
        return bool(raw.startswith(promised.prefix))
    if kind == "number":
        low, high = promised.low, promised.high
        above = low is None or raw > low or (promised.low_inclusive and raw == low)
        below = high is None or raw < high or (promised.high_inclusive and raw == high)
        return bool(above and below)
    if kind in ("list", "set", "map"):
        least, most = length_range(known)
        too_long = promised.max_length is not None and least > promised.max_length
        return not too_long and (most or 0) >= promised.min_length
    return True
