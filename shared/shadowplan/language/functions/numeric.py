import math
from fractions import Fraction
from functools import reduce
from string import ascii_lowercase, ascii_uppercase, digits

from shadowplan.language.functions.declare import (
    ANY,
    INT,
    NUM,
    FunctionError,
    Param,
    function,
    wrong_kind,
)
from shadowplan.language.functions.host import Host
from shadowplan.values import numbers
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Narrow, Val, computed, count, is_negative, list_val
from shadowplan.values.types import NUMBER, TypeMismatch, list_of

_MAX_RANGE = 1024
_MAX_DIGITS = 13_000
_DIGITS = digits + ascii_lowercase + ascii_uppercase


def _add(left: Val, right: Val) -> Val:
    bits = max(left.bits, right.bits)
    negative = is_negative(left) and is_negative(right)
    return computed(numbers.add(left.raw, right.raw, bits), bits, negative)


@function("abs", NUM.but(lifts="outer"), returns=NUMBER)
def abs_(val: Val) -> Val:
    return computed(abs(val.raw), val.bits)


@function("ceil", NUM, returns=NUMBER)
def ceil(val: Val) -> Val:
    return computed(math.ceil(val.raw), val.bits) if type(val.raw) is not float else val


@function("floor", NUM, returns=NUMBER)
def floor(val: Val) -> Val:
    return computed(math.floor(val.raw), val.bits) if type(val.raw) is not float else val


@function("signum", INT, returns=NUMBER)
def signum(value: int) -> Val:
    return count((value > 0) - (value < 0))


@function("min", rest=NUM, least=1, returns=NUMBER)
def min_(*vals: Val) -> Val:
    return min(vals, key=lambda val: val.raw)


@function("max", rest=NUM, least=1, returns=NUMBER)
def max_(*vals: Val) -> Val:
    return max(vals, key=lambda val: val.raw)


@function("sum", ANY, returns=NUMBER)
def sum_(val: Val) -> Val | None:
    if type(val.raw) is not tuple:
        raise wrong_kind(val, ("list", "set", "tuple"), 0)
    if not val.is_wholly_known:
        return None
    if not val.raw or any(item.is_null for item in val.raw):
        raise FunctionError("There must be at least one number, and no null.", 0)
    return reduce(_add, [convert(item, NUMBER) for item in val.raw])


@function("range", rest=NUM, least=1, most=3, returns=list_of(NUMBER), hosted=True)
def range_(host: Host, *vals: Val) -> Val:
    item, end = (Narrow(0, 53), vals[0]) if len(vals) == 1 else vals[:2]
    direction = -1 if end.raw < item.raw else 1
    step = vals[2] if len(vals) == 3 else count(direction)
    down = step.raw < 0
    leads_away = end.raw > item.raw if down else end.raw < item.raw
    if leads_away:
        raise FunctionError("The step leads away from the end.", 1)
    items: list[Val] = []
    if step.raw and all(type(val.raw) is int and abs(val.raw) < 2**52 for val in (item, end, step)):
        # Small whole numbers need no rounding. The loop below refuses a range that is too long.
        exact = range(item.raw + step.raw, end.raw, step.raw)
        if 0 < len(exact) < _MAX_RANGE:
            host.spend(len(exact))
            bits = max(item.bits, step.bits)
            return list_val([item, *[computed(number, bits) for number in exact]], NUMBER)
    while item.raw > end.raw if down else item.raw < end.raw:
        if len(items) == _MAX_RANGE:
            raise FunctionError(f"A range has at most {_MAX_RANGE} numbers. Take a longer step.")
        host.spend(8)
        items.append(item)
        item = _add(item, step)
    return list_val(items, NUMBER)


@function("parseint", Param(kinds=("string",)), INT, returns=NUMBER, hosted=True)
def parseint(host: Host, val: Val, base: int) -> Val:
    if not 2 <= base <= len(_DIGITS):
        raise FunctionError("The base must be between 2 and 62.", 1)
    written = val.raw[1:] if val.raw.startswith(("+", "-")) else val.raw
    host.spend(len(written))
    characters = written.lower() if base <= 36 else written
    places = [_DIGITS.find(character) for character in characters]
    if not written.isascii() or not places or min(places) < 0 or max(places) >= base:
        raise FunctionError("{it} is not a whole number in this base.", 0)
    if len(places) * math.log2(base) > _MAX_DIGITS:
        raise FunctionError("A number of ordinary size is required.", 0)
    value = reduce(lambda total, place: total * base + place, places)
    return computed(-value if val.raw[0] == "-" else value, max(64, value.bit_length()))


def _to_float(val: Val) -> float:
    try:
        return math.copysign(val.raw, -1 if is_negative(val) else 1)
    except OverflowError:
        raise TypeMismatch("a number that fits a 64-bit float is required") from None


def _from_float(value: float) -> Val:
    if math.isnan(value):
        raise FunctionError("The result is not a number.")
    exact = value if math.isinf(value) else numbers.rounded(Fraction(value))
    return computed(exact, 53, negative=math.copysign(1, value) < 0)


_FLOAT = Param(NUMBER, _to_float)

# The published minimax coefficients for the logarithm, odd and even terms apart, highest first.
_ODD = (1.479819860511658591e-01, 1.818357216161805012e-01, 2.857142874366239149e-01)
_FIRST = 6.666666666666735130e-01
_EVEN = (1.531383769920937332e-01, 2.222219843214978396e-01, 3.999999999940941908e-01)
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10


def _ln(value: float) -> float:
    """Return the natural logarithm, rounded as OpenTofu rounds it.

    The C library's last bit differs, and `ceil(log(n, 2))` would show that.
    """
    if value <= 0 or math.isinf(value):
        return math.nan if value < 0 else value or -math.inf
    fraction, power = math.frexp(value)
    if fraction < math.sqrt(2) / 2:
        fraction, power = fraction * 2, power - 1
    near = fraction - 1
    ratio = near / (2 + near)
    square = ratio * ratio
    fourth = square * square
    odd = reduce(lambda total, term: total * fourth + term, (*_ODD, _FIRST))
    even = reduce(lambda total, term: total * fourth + term, _EVEN)
    half = 0.5 * near * near
    tail = ratio * (half + (square * odd + fourth * even)) + power * _LN2_LOW
    return power * _LN2_HIGH - ((half - tail) - near)


@function("log", _FLOAT, _FLOAT, returns=NUMBER)
def log(value: float, base: float) -> Val:
    top, bottom = _ln(value), _ln(base)
    return _from_float(top / bottom if bottom else top * math.inf)


@function("pow", _FLOAT, _FLOAT, returns=NUMBER)
def pow_(base: float, power: float) -> Val:
    negative = math.copysign(1, base) < 0 and power % 2 == 1
    infinity = -math.inf if negative else math.inf
    try:
        return _from_float(_power(base, power))
    except OverflowError:
        return _from_float(infinity)
    except ValueError:
        return _from_float(math.nan if base else infinity)


def _power(base: float, power: float) -> float:
    """Raise to a power by repeated squaring, which rounds a whole power as OpenTofu does."""
    if not base or math.isinf(base) or abs(power) >= 2**63 or (base < 0 and power % 1):
        return math.pow(base, power)
    if abs(power) == 0.5:
        return math.sqrt(base) if power > 0 else 1 / math.sqrt(base)
    times, part = divmod(abs(power), 1)
    if part > 0.5:
        times, part = times + 1, part - 1
    total = math.exp(part * _ln(base)) if part else 1.0
    scale = 0
    factor, shift = math.frexp(base)
    for bit in reversed(f"{int(times):b}"):
        if bit == "1":
            total, scale = total * factor, scale + shift
        factor, carry = math.frexp(factor * factor)
        shift = 2 * shift + carry
    return math.ldexp(total, scale) if power > 0 else math.ldexp(1 / total, -scale)
