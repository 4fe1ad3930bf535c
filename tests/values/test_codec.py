from decimal import Decimal

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shadowplan.values.codec import Codec
from shadowplan.values.from_plain import from_plain
from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    TypeMismatch,
    list_of,
    map_of,
    object_of,
    set_of,
    tuple_of,
    type_from_json,
    type_to_json,
)
from shadowplan.values.wire_value import (
    UNKNOWN,
    Dynamic,
    ValueSet,
    WireUnknown,
    number,
    plain,
    text,
)

seeded = settings(
    derandomize=True, max_examples=120, deadline=None, suppress_health_check=list(HealthCheck)
)
texts = st.text(max_size=5).map(text)
numbers = st.one_of(
    st.integers(-(2**70), 2**70),
    st.floats(allow_nan=False),
    st.decimals(allow_nan=False, allow_infinity=False, places=30, min_value=-9, max_value=9),
).map(number)


def types_over(*leaves):
    return st.recursive(
        st.sampled_from(leaves),
        lambda inner: st.one_of(
            *(inner.map(wrap) for wrap in (list_of, set_of, map_of)),
            st.lists(inner, max_size=2).map(tuple_of),
            st.dictionaries(st.sampled_from("abc"), inner, max_size=3).map(object_of),
        ),
        max_leaves=4,
    )


concrete_types = types_over(STRING, NUMBER, BOOL)
all_types = types_over(STRING, NUMBER, BOOL, DYNAMIC)


def draw_value(draw, type_, gaps):
    if draw(st.integers(0, 7)) == 7:
        return draw(st.sampled_from(gaps))
    if type_.kind == "dynamic":
        inner = draw(concrete_types)
        return Dynamic(inner, draw_value(draw, inner, gaps))
    if type_.kind == "object":
        return {name: draw_value(draw, one, gaps) for name, one in type_.attributes.items()}
    if type_.kind == "tuple":
        return [draw_value(draw, one, gaps) for one in type_.items]
    if not type_.items:
        return draw({"string": texts, "number": numbers, "bool": st.booleans()}[type_.kind])
    items = [draw_value(draw, type_.element, gaps) for _ in range(draw(st.integers(0, 3)))]
    if type_.kind == "map":
        return {draw(texts): item for item in items}
    return ValueSet(items) if type_.kind == "set" else items


@st.composite
def typed_values(draw, types, gaps):
    type_ = draw(types)
    return type_, draw_value(draw, type_, gaps)


@seeded
@given(typed_values(all_types, [None, UNKNOWN, WireUnknown(b"\x81\x01\xc2")]))
def test_msgpack_round_trips_to_the_same_value_and_bytes(pair):
    type_, value = pair
    codec = Codec(type_)
    encoded = codec.encode(value)
    assert codec.decode(encoded) == value
    assert codec.encode(codec.decode(encoded)) == encoded
    assert type_from_json(type_to_json(type_)) == type_


@seeded
@given(typed_values(all_types, [None]))
def test_json_round_trips(pair):
    type_, value = pair
    assert Codec(type_).from_json(Codec(type_).to_json(value)) == value


@seeded
@given(typed_values(concrete_types, [None, UNKNOWN]))
def test_plain_values_round_trip(pair):
    type_, value = pair
    assert from_plain(type_, plain(value)) == value


@seeded
@given(all_types, st.binary(max_size=12) | typed_values(all_types, [None, UNKNOWN]))
def test_foreign_bytes_decode_to_something_encodable_or_raise_a_type_mismatch(type_, other):
    codec = Codec(type_)
    try:
        value = codec.decode(
            other if isinstance(other, bytes) else Codec(other[0]).encode(other[1])
        )
    except TypeMismatch:
        return
    assert codec.decode(codec.encode(value)) == value


@pytest.mark.parametrize(
    ("value", "wire"),
    [
        (2**63 - 1, 2**63 - 1),
        (2**63, "9223372036854775808"),
        (Decimal("0.5"), 0.5),
        (Decimal("0.1"), "0.1"),
        (Decimal("1E-30"), "0." + "0" * 29 + "1"),
        (Decimal("Infinity"), float("inf")),
    ],
)
def test_a_number_travels_as_a_float_only_when_that_is_exact(value, wire):
    assert msgpack.unpackb(Codec(NUMBER).encode(value)) == wire


def test_unknowns_and_dynamic_values_have_terraforms_wire_form():
    assert Codec(STRING).encode(UNKNOWN) == b"\xd4\x00\x00"
    assert msgpack.unpackb(Codec(DYNAMIC).encode(Dynamic(STRING, "a"))) == [b'"string"', "a"]
    assert Codec(DYNAMIC).to_json(Dynamic(NUMBER, 1)) == b'{"value":1,"type":"number"}'


def test_text_is_normalised_and_only_known_set_elements_merge():
    decoded = Codec(set_of(STRING)).decode(msgpack.packb(["e\u0301", "\u00e9"]))
    assert decoded == ("\u00e9",)
    assert len(ValueSet([UNKNOWN, UNKNOWN])) == 2


def test_a_mismatch_names_its_path_and_not_the_value():
    codec = Codec(object_of({"ports": list_of(NUMBER)}))
    with pytest.raises(TypeMismatch) as caught:
        codec.decode(msgpack.packb({"ports": [1, "hunter2"]}))
    assert (caught.value.path, "hunter2" in str(caught.value)) == (("ports", 1), False)


def test_a_lone_surrogate_becomes_a_replacement_character():
    assert Codec(STRING).from_json(r'"a\ud800"') == from_plain(STRING, "a\ud800") == "a\ufffd"


def test_a_json_number_beyond_any_exponent_is_a_mismatch():
    with pytest.raises(TypeMismatch):
        Codec(NUMBER).from_json("1e99999999999999999999")
