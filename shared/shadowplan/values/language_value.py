"""The values that expressions compute with. A `Val` holds a type, the data, and marks.

`wire_value` has the other kind of value, which goes to providers and into state. `bridge` converts
between the two. The data of a `Val`, which is its `raw`, is one of these:

    null      None              number             int or Fraction (see `numbers`)
    unknown   LanguageUnknown   list, set, tuple   tuple of Val
    string    str, in NFC       map, object        dict of Val, with sorted keys
    bool      bool

Nobody mutates a value. A set's elements are in the order of `set_order` and carry no marks: those
move to the set. Python's `==` is structural; the language's `==` is `equality.compare`.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from shadowplan.values import numbers, scalars
from shadowplan.values.numbers import Num, to_text
from shadowplan.values.set_order import set_position
from shadowplan.values.types import BOOL, DYNAMIC, NUMBER, STRING, Type
from shadowplan.values.wire_value import text


@dataclass(frozen=True, slots=True)
class LanguageUnknown:
    """What is known of a value that is not known yet. A bound of None is no bound."""

    not_null: bool = False
    prefix: str = ""
    low: Num | None = None
    low_inclusive: bool = True
    high: Num | None = None
    high_inclusive: bool = True
    min_length: int = 0
    max_length: int | None = None


UNREFINED = LanguageUnknown()
NOT_NULL = LanguageUnknown(not_null=True)


@dataclass(frozen=True, slots=True)
class Mark:
    """A label on a value. `secret` is a secret text that the value was computed from."""

    kind: Literal["sensitive", "ephemeral"]
    secret: str = field(default="", repr=False)


Marks = frozenset[Mark]

# A sensitive value always has this mark, and one more for each secret text that it came from.
SENSITIVE = Mark("sensitive")
EPHEMERAL = Mark("ephemeral")
NO_MARKS: Marks = frozenset()


def joined(first: Marks, second: Marks) -> Marks:
    """Return the union of two sets of marks.

    This avoids a copy where it can, because all members of a large secret share one large set.
    """
    if first is second or not second:
        return first
    return first | second if first else second


def _union(sets: list[Marks]) -> Marks:
    return sets[0] if len(sets) == 1 else NO_MARKS.union(*sets)


def _digits(raw: object) -> int:
    """Estimate a number's length in groups of sixteen digits. Anything else gives 0."""
    if type(raw) is Fraction:
        return abs(raw.numerator.bit_length() - raw.denominator.bit_length()) >> 6
    return raw.bit_length() >> 6 if type(raw) is int else 0


class _Facts(NamedTuple):
    """What one walk over a value's members finds. The value keeps it."""

    marks: Marks
    known: bool
    size: int
    depth: int
    scalars: bool


class Val:
    """A value of the language, with its type and its sensitive or ephemeral marks."""

    __slots__ = ("_facts", "marks", "raw", "type")

    # The precision of a number. See `Narrow`.
    bits: int = numbers.BITS

    def __init__(self, type: Type, raw: Any, marks: Marks = NO_MARKS) -> None:
        self.type = type
        self.raw = raw
        self.marks = marks
        self._facts: _Facts | None = None

    @property
    def is_null(self) -> bool:
        return self.raw is None

    @property
    def is_known(self) -> bool:
        return type(self.raw) is not LanguageUnknown

    @property
    def is_wholly_known(self) -> bool:
        kind = type(self.raw)
        return (
            self._inside().known if kind is tuple or kind is dict else kind is not LanguageUnknown
        )

    @property
    def is_sensitive(self) -> bool:
        return bool(self.marks) and SENSITIVE in self.marks

    @property
    def has_sensitive(self) -> bool:
        return SENSITIVE in self.deep_marks()

    @property
    def has_ephemeral(self) -> bool:
        return EPHEMERAL in self.deep_marks()

    @property
    def size(self) -> int:
        """The number of values in it if it were written out, plus one for every 16 characters."""
        kind = type(self.raw)
        if kind is tuple or kind is dict:
            return self._inside().size
        return 1 + (len(self.raw) >> 4 if kind is str else _digits(self.raw))

    @property
    def depth(self) -> int:
        return self._inside().depth if type(self.raw) in (tuple, dict) else 0

    @property
    def has_scalars(self) -> bool:
        """Whether it holds an unquoted YAML scalar, whose type is not yet decided."""
        kind = type(self.raw)
        return self._inside().scalars if kind is tuple or kind is dict else type(self) is Scalar

    def members(self) -> Iterable["Val"]:
        """Return the values one level down. They do not inherit this value's marks."""
        raw = self.raw
        if type(raw) is dict:
            return raw.values()
        return raw if type(raw) is tuple else ()

    def with_marks(self, marks: Marks) -> "Val":
        """Return the same value with its own marks replaced. Its members keep theirs."""
        copy = Val(self.type, self.raw, marks)
        copy._facts = self._facts
        return copy

    def marked(self, marks: Marks) -> "Val":
        """Return the same value with these marks added."""
        if not marks:
            return self
        return self.with_marks(joined(self.marks, marks))

    def unmarked(self) -> "Val":
        return self.with_marks(NO_MARKS) if self.marks else self

    def deep_marks(self) -> Marks:
        """Return the marks of this value and of its members at any depth."""
        kind = type(self.raw)
        if (kind is tuple or kind is dict) and (inner := self._inside().marks):
            return joined(inner, self.marks)
        return self.marks

    def deep_unmarked(self) -> "Val":
        raw = self.raw
        if type(raw) is tuple and self._inside().marks:
            return Val(self.type, tuple([item.deep_unmarked() for item in raw]))
        if type(raw) is dict and self._inside().marks:
            return Val(self.type, {key: item.deep_unmarked() for key, item in raw.items()})
        return self.with_marks(NO_MARKS) if self.marks else self

    def _inside(self) -> _Facts:
        if self._facts is not None:
            return self._facts
        known, size, depth, scalars = True, 1, 0, False
        found: list[Marks] = []
        for member in self.members():
            kind = type(member.raw)
            if member.marks:
                found.append(member.marks)
            if type(member) is Scalar:
                scalars = True
            if kind is str:
                size += 1 + (len(member.raw) >> 4)
            elif kind is tuple or kind is dict:
                inner = member._inside()
                known, scalars = known and inner.known, scalars or inner.scalars
                size, depth = size + inner.size, max(depth, inner.depth)
                if inner.marks:
                    found.append(inner.marks)
            else:
                size += 1 + _digits(member.raw) if kind is int or kind is Fraction else 1
                known = known and kind is not LanguageUnknown
        if type(self.raw) is dict:
            size += sum(map(len, self.raw)) >> 4
        marks = _union(list({id(shared): shared for shared in found}.values()))
        self._facts = _Facts(marks, known, size, depth + 1, scalars)
        return self._facts

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Val):
            return NotImplemented
        same_type = self.type is other.type or self.type == other.type
        return same_type and self.raw == other.raw and self.marks == other.marks

    def __hash__(self) -> int:
        return hash(tuple(self.raw.items()) if type(self.raw) is dict else self.raw)

    def __repr__(self) -> str:
        return f"Val({self.type}, {'(marked)' if self.marks else repr(self.raw)})"


class Scalar(Val):
    """An unquoted YAML scalar. It is a number or a bool only if that loses nothing of its text."""

    __slots__ = ("text",)

    def __init__(self, written: str, marks: Marks = NO_MARKS) -> None:
        self.text = text(str(written))
        super().__init__(*scalars.guess(self.text), marks)

    def with_marks(self, marks: Marks) -> Val:
        return Scalar(self.text, marks)


class Narrow(Val):
    """A number with less precision: 64 bits for a count, or 53 for a float.

    The difference shows in a result such as `length(a) / length(b)`.
    """

    __slots__ = ("bits",)

    def __init__(self, raw: Num, bits: int, marks: Marks = NO_MARKS) -> None:
        self.type = NUMBER
        self.raw = raw
        self.marks = marks
        self._facts = None
        self.bits = bits

    def with_marks(self, marks: Marks) -> Val:
        return Narrow(self.raw, self.bits, marks)


class NegativeZero(Narrow):
    """A number that equals zero but is written as "-0", as `"${-var.offset}"` can give."""

    __slots__ = ()

    def with_marks(self, marks: Marks) -> Val:
        return NegativeZero(0, self.bits, marks)


TRUE = Val(BOOL, True)
FALSE = Val(BOOL, False)
NULL = Val(DYNAMIC, None)
DYNAMIC_VAL = Val(DYNAMIC, UNREFINED)
UNKNOWN_BOOL = Val(BOOL, NOT_NULL)


def string(raw: str) -> Val:
    return Val(STRING, raw if raw.isascii() else text(raw))


def number(raw: Num | Decimal) -> Val:
    """Make a number. A float or a Decimal is taken to be the number that its text says."""
    if isinstance(raw, int | Fraction):
        return Val(NUMBER, numbers.rounded(raw))
    if raw in (numbers.INFINITY, -numbers.INFINITY):
        return Val(NUMBER, float(raw))
    return Val(NUMBER, numbers.parse(str(raw)))


def computed(raw: Num, bits: int = numbers.BITS, negative: bool = False) -> Val:
    """Make the result of arithmetic. `negative` gives its sign in case it is zero."""
    if negative and not raw:
        return NegativeZero(0, bits)
    return Val(NUMBER, raw) if bits == numbers.BITS else Narrow(raw, bits)


def is_negative(val: Val) -> bool:
    return type(val) is NegativeZero or val.raw < 0


def number_text(val: Val) -> str:
    return "-0" if type(val) is NegativeZero else numbers.to_text(val.raw, val.bits)


def count(raw: int) -> Val:
    """Make a number that is a length or an index."""
    return Narrow(raw, 64)


def boolean(raw: bool) -> Val:
    return TRUE if raw else FALSE


def null(type: Type = DYNAMIC) -> Val:
    return Val(type, None)


def unknown(type: Type = DYNAMIC, refinements: LanguageUnknown = UNREFINED) -> Val:
    """Make an unknown value.

    If the refinements leave only one possible value or length, the result has that value or length.
    """
    if refinements is UNREFINED or type.kind == "dynamic":
        return Val(type, UNREFINED)
    if refinements.not_null and refinements is not NOT_NULL:
        if refinements.low is not None and refinements.low == refinements.high:
            return Val(NUMBER, refinements.low)
        length = refinements.min_length
        if length == refinements.max_length and type.kind in ("list", "set", "map"):
            if length == 0:
                return Val(type, {} if type.kind == "map" else ())
            if (type.kind == "list" and length <= 100_000) or (type.kind, length) == ("set", 1):
                return Val(type, (Val(type.element, UNREFINED),) * length)
    return Val(type, refinements)


def safe_prefix(known: str) -> str:
    """Cut the known start of a string back to what no later character can combine with."""
    if known.endswith(_DELIMITERS):
        return known
    end = len(known) - (2 if known.endswith("\r\n") else 1)
    while end > 0 and unicodedata.category(known[end]) in ("Mn", "Mc", "Me", "Cf"):
        end -= 1
    return known[:end]


_DELIMITERS = tuple("-_:;/\\,.(){}[]|?!~ \t@#$%^&*+\"'")


def list_val(items: Iterable[Val], element_type: Type) -> Val:
    return Val(Type("list", (element_type,)), tuple(items))


def set_val(items: Iterable[Val], element_type: Type) -> Val:
    given = list_val(items, element_type)
    elements = _in_set_order(given.deep_unmarked().raw)
    return Val(Type("set", (element_type,)), elements, given.deep_marks())


def map_val(members: Mapping[str, Val], element_type: Type) -> Val:
    return Val(Type("map", (element_type,)), {key: members[key] for key in sorted(members)})


def tuple_val(items: Iterable[Val]) -> Val:
    raw = tuple(items)
    return Val(Type("tuple", tuple([item.type for item in raw]), _NO_ATTRIBUTES), raw)


def object_val(members: Mapping[str, Val]) -> Val:
    raw = {key: members[key] for key in sorted(members)}
    return Val(Type("object", (), {key: member.type for key, member in raw.items()}), raw)


_NO_ATTRIBUTES: Mapping[str, Type] = {}


def sensitive(val: Val) -> Val:
    """Mark a value as sensitive. The marks remember each string and number in it as a secret."""
    remembered = [Mark("sensitive", secret) for secret in _texts(val)]
    return val.marked(frozenset([SENSITIVE, *remembered]))


def secrets(marks: Marks) -> set[str]:
    """Return the secret texts that these marks remember."""
    return {mark.secret for mark in marks if mark.secret}


def _texts(val: Val) -> Iterator[str]:
    if isinstance(val, Scalar) and val.type is not BOOL:
        yield val.text
    elif isinstance(val.raw, str):
        yield val.raw
    elif type(val.raw) in (int, Fraction):
        yield number_text(val)
    for member in val.members():
        yield from _texts(member)


def length_range(val: Val) -> tuple[int, int | None]:
    """Return the fewest and the most members that a value may turn out to have."""
    raw, kind = val.raw, val.type.kind
    if kind in ("tuple", "object"):
        exact = len(val.type.items or val.type.attributes)
        return exact, exact
    if type(raw) is LanguageUnknown:
        return raw.min_length, raw.max_length
    # Unknown elements of a set may turn out equal.
    merging = kind == "set" and len(raw) > 1 and not val.is_wholly_known
    return 1 if merging else len(raw), len(raw)


def _in_set_order(items: Sequence[Val]) -> tuple[Val, ...]:
    """Sort a set's elements and drop duplicates. Elements that hold an unknown never merge."""
    if len(items) < 2:
        return tuple(items)
    distinct: dict[Any, Val] = {}
    for item in items:
        distinct.setdefault(identity(item) if item.is_wholly_known else object(), item)
    # As in OpenTofu, elements that are spelt alike stay in the order given.
    return tuple(sorted(distinct.values(), key=lambda item: set_position(item, _unwrap)[:2]))


def _unwrap(val: Val) -> tuple[Any, str]:
    return val.raw, val.type.kind


def identity(val: Val) -> Any:
    """Return a hashable key that two wholly known values of one type share only if equal."""
    raw = val.raw
    if type(raw) is tuple:
        return tuple([identity(item) for item in raw])
    if type(raw) is dict:
        return tuple([(key, identity(item)) for key, item in raw.items()])
    inexact = val.type.kind == "number" and raw is not None and type(raw) is not int
    return to_text(raw, val.bits) if inexact else raw
