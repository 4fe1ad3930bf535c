"""The language's `==`. It never converts, and refinements can settle it before a value is known."""

from shadowplan.values.language_value import LanguageUnknown, Val, length_range
from shadowplan.values.set_order import identity
from shadowplan.values.unify import conforms


def compare(left: Val, right: Val) -> bool | None:
    """Whether they are equal, marks apart, or None if that is not known yet."""
    one, other = left.raw, right.raw
    if type(one) is str and type(other) is str:
        return one == other
    if type(one) is LanguageUnknown:
        return None if type(other) is LanguageUnknown or _may_become(left, right) else False
    if type(other) is LanguageUnknown:
        return None if _may_become(right, left) else False
    if one is None or other is None:
        return one is other
    if not (_has_known_type(left) and _has_known_type(right)):
        return None if conforms(left.type, right.type) or conforms(right.type, left.type) else False
    if left.type is not right.type and left.type != right.type:
        return False
    if type(one) is not tuple and type(one) is not dict:
        return bool(identity(left) == identity(right))
    if left.type.kind == "set" and not (left.is_wholly_known and right.is_wholly_known):
        return None
    if len(one) != len(other) or (type(one) is dict and one.keys() != other.keys()):
        return False
    for same in map(compare, left.members(), right.members()):
        if not same:
            return same
    return True


def _has_known_type(val: Val) -> bool:
    if val.is_wholly_known:
        return True
    return all(map(_has_known_type, val.members())) if val.is_known else not val.type.has_dynamic


def _may_become(pending: Val, known: Val) -> bool:
    promised: LanguageUnknown = pending.raw
    raw, kind = known.raw, pending.type.kind
    if raw is None:
        return not promised.not_null
    if not conforms(known.type, pending.type):
        return False
    if kind == "string":
        return bool(raw.startswith(promised.prefix))
    if kind == "number":
        low, high = promised.low, promised.high
        above = low is None or raw > low or (promised.low_inclusive and raw == low)
        return bool(
            above and (high is None or raw < high or (promised.high_inclusive and raw == high))
        )
    if kind in ("list", "set", "map"):
        least, most = length_range(known)
        too_long = promised.max_length is not None and least > promised.max_length
        return not too_long and (most or 0) >= promised.min_length
    return True
