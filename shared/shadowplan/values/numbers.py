"""The language's numbers: binary floating point with 512 bits, held exactly.

A number is an int when it is whole, else a Fraction. Only the two infinities are floats.
Every failure is a `TypeMismatch`.
"""

import math
import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from shadowplan.values.types import TypeMismatch

Num = int | Fraction | float

BITS = 512
INFINITY = math.inf

# About 1e4000, the largest number that a wire value holds.
_MAX_BITS = 13_290
_MAX_TEXT = 8500
_WRITTEN = re.compile(r"([-+]?)([0-9]*)(?:\.([0-9]*))?(?:([eEpP])([-+]?[0-9]+))?")
_INFINITE = re.compile(r"[-+]?[Ii]nf")


def _too_large() -> TypeMismatch:
    return TypeMismatch("a number of ordinary size is required")


def _exponent(top: int, bottom: int) -> int:
    """Return the e for which 2**(e-1) <= top/bottom < 2**e."""
    near = top.bit_length() - bottom.bit_length()
    if near >= 0:
        return near + (top >= bottom << near)
    return near + (top << -near >= bottom)


def rounded(exact: Num, bits: int = BITS) -> Num:
    """Round to the nearest number with that many bits. A tie goes to the even one."""
    if isinstance(exact, float) or (isinstance(exact, int) and exact.bit_length() <= bits):
        return exact
    top, bottom = abs(exact.numerator), exact.denominator
    if not top:
        return 0
    exponent = _exponent(top, bottom)
    if abs(exponent) > _MAX_BITS:
        raise _too_large()
    shift = bits - exponent
    top, bottom = (top << shift, bottom) if shift >= 0 else (top, bottom << -shift)
    mantissa, rest = divmod(top, bottom)
    if 2 * rest > bottom or (2 * rest == bottom and mantissa & 1):
        mantissa += 1
    if exact.numerator < 0:
        mantissa = -mantissa
    if shift <= 0:
        return mantissa << -shift
    near = Fraction(mantissa, 1 << shift)
    return near.numerator if near.denominator == 1 else near


def parse(written: str) -> Num:
    """Read decimal text, which may have a sign, a fraction and an exponent."""
    if len(written) < 100 and written.isascii() and written.isdigit():
        return int(written)
    found = _WRITTEN.fullmatch(written)
    if not found or not (found[2] or found[3]):
        if _INFINITE.fullmatch(written):
            return -INFINITY if written[0] == "-" else INFINITY
        raise TypeMismatch("a number is required")
    sign, whole, fraction, letter, power = found.groups("")
    if len(written) > _MAX_TEXT or len(power) > 20 or abs(int(power or 0)) > _MAX_BITS:
        raise _too_large()
    exact = Fraction(Decimal(f"{sign}0{whole}.{fraction}"))
    return rounded(exact * Fraction(2 if letter in ("p", "P") else 10) ** int(power or 0))


def to_text(value: Num, bits: int = BITS) -> str:
    """Write the shortest text that reads back as this number, with no exponent."""
    if isinstance(value, int) and value.bit_length() <= bits:
        return str(value)
    if isinstance(value, float):
        return "+Inf" if value > 0 else "-Inf"
    return format(shortest(value, bits), "f")


@lru_cache(maxsize=4096)
def shortest(value: int | Fraction, bits: int = BITS) -> Decimal:
    """Return the decimal with the fewest digits that rounds back to this number."""
    if not value:
        return Decimal(0)
    size = abs(Fraction(value))
    exponent = _exponent(size.numerator, size.denominator)
    # Anything nearer than half a unit of the last bit rounds back. A tie does if that bit is 0.
    half = Fraction(2) ** (exponent - bits - 1)
    ties_round_back = size / half % 4 == 0

    def near(power: int) -> list[int]:
        """Return the multiples of 10**power that round back, as factors, with the best first."""
        unit = Fraction(10) ** power
        below = size // unit
        gaps = [(abs(digits * unit - size), digits % 2, digits) for digits in (below, below + 1)]
        return [
            digits
            for gap, _, digits in sorted(gaps)
            if gap < half or (ties_round_back and gap == half)
        ]

    # Search for the largest power of ten that has such a multiple.
    fine = math.floor((exponent - bits - 1) * math.log10(2)) - 1
    coarse = exponent * 302 // 1000 + 3
    while fine < coarse:
        middle = (fine + coarse + 1) // 2
        if near(middle):
            fine = middle
        else:
            coarse = middle - 1
    sign = "-" if value < 0 else ""
    return Decimal(f"{sign}{near(fine)[0]}e{fine}")


def _infinite(left: Num, right: Num) -> bool:
    return isinstance(left, float) or isinstance(right, float)


def _sign(value: Num) -> int:
    return (value > 0) - (value < 0)


def add(left: Num, right: Num, bits: int = BITS) -> Num:
    if not _infinite(left, right):
        return rounded(left + right, bits)
    if left == -right:
        raise TypeMismatch("opposite infinities have no sum")
    return left if isinstance(left, float) else right


def subtract(left: Num, right: Num, bits: int = BITS) -> Num:
    return add(left, -right, bits)


def multiply(left: Num, right: Num) -> Num:
    if not _infinite(left, right):
        return rounded(left * right)
    if not left or not right:
        raise TypeMismatch("zero cannot be multiplied by infinity")
    return INFINITY * _sign(left) * _sign(right)


def divide(left: Num, right: Num, bits: int = BITS) -> Num:
    if isinstance(right, float):
        if isinstance(left, float):
            raise TypeMismatch("infinity cannot be divided by infinity")
        return 0
    if not left and not right:
        raise TypeMismatch("zero cannot be divided by zero")
    if isinstance(left, float) or not right:
        return INFINITY * _sign(left) * (_sign(right) or 1)
    return rounded(Fraction(left, right), bits)


def modulo(left: Num, right: Num, bits: int = BITS) -> Num:
    """Return the remainder, which has the sign of `left`. It is `left` if `right` is zero."""
    if not right:
        return left
    if _infinite(left, right):
        raise TypeMismatch("infinity has no remainder")
    times = rounded(math.trunc(divide(left, right, bits)), bits)
    return rounded(left - rounded(right * times, bits), bits)
