from decimal import Decimal

import pytest

from shadowplan.values.bridge import from_wire, sensitive_paths, to_wire
from shadowplan.values.convert import convert
from shadowplan.values.language_value import Scalar, object_val, secrets, tuple_val
from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    TypeMismatch,
    list_of,
    object_of,
    set_of,
)
from shadowplan.values.wire_value import ValueSet, plain


def as_type(val, wanted):
    try:
        return plain(to_wire(convert(val, wanted), wanted))
    except TypeMismatch:
        return None


@pytest.mark.parametrize(
    ("written", "number", "truth", "anything"),
    [
        ("0644", 644, None, "0644"),
        ("1.10", Decimal("1.1"), None, "1.10"),
        ("1.5", Decimal("1.5"), None, Decimal("1.5")),
        ("0x1F", 31, None, "0x1F"),
        ("1_000", 1000, None, "1_000"),
        ("False", None, False, False),
        ("yes", None, True, "yes"),
        ("NO", None, False, "NO"),
        ("2026-01-02", None, None, "2026-01-02"),
    ],
)
def test_an_unquoted_yaml_scalar_becomes_what_the_manual_says(written, number, truth, anything):
    found = [as_type(Scalar(written), wanted) for wanted in (STRING, NUMBER, BOOL, DYNAMIC)]
    assert found == [written, number, truth, anything]


def test_a_scalar_keeps_its_text_until_a_type_settles_it():
    loose = object_val({"on": Scalar("True")})
    assert as_type(loose, object_of({"on": STRING})) == {"on": "True"}
    assert as_type(convert(loose, object_of({"on": BOOL})), object_of({"on": STRING})) == {
        "on": "true"
    }
    assert as_type(tuple_val([Scalar("1.10"), Scalar("2")]), list_of(DYNAMIC)) == ["1.10", "2"]


def test_a_set_has_opentofus_order_on_the_wire_and_in_the_language():
    type_ = set_of(object_of({"n": NUMBER}))
    stored = ValueSet({"n": n} for n in (10, 100, 9))
    val = from_wire(type_, stored, frozenset([(0, "n")]))
    assert [one["n"] for one in stored] == [100, 10, 9]
    assert [one.raw["n"].raw for one in val.raw] == [100, 10, 9]
    assert to_wire(val, type_) == stored
    assert sensitive_paths(val) == {()} and "9" in secrets(val.marks)


def test_sets_are_equal_in_any_order_even_if_their_numbers_are_spelt_alike():
    elements = [{"n": 12345678901}, {"n": 12345678902}, {"n": 12345678901}]
    assert ValueSet(elements) == ValueSet(elements[1:]) == ValueSet(elements[:2])
