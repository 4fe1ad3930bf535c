import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowplan import InputError
from shadowplan.values.paths import (
    MISSING,
    covers,
    differences,
    expand,
    format_path,
    lookup,
    parse_pattern,
    replace_at,
)
from shadowplan.values.types import STRING, list_of, map_of, object_of
from shadowplan.values.wire_value import UNKNOWN, ValueSet, text

VALUE = {"rule": [{"port": 1}, {"port": 2}], "tags": {"aws:a": "1", "own": "2"}, "later": UNKNOWN}


@pytest.mark.parametrize(
    ("written", "path", "covered"),
    [
        ("name", ("name", 0), True),
        ("name", ("name_prefix",), False),
        ("disk.0.size", ("disk", 0, "size"), True),
        ("rule[*].port", ("rule", 7, "port"), True),
        ("rule[*].port", ("rule", 7), False),
        ('tags["aws:*"]', ("tags", "aws:owner"), True),
        ('tags["aws:*"]', ("tags", "xaws:owner"), False),
        ('tags["a.b"]', ("tags", "axb"), False),
        (r'tags["\*"]', ("tags", "x"), False),
        ("tags.7", ("tags", "7"), True),
    ],
)
def test_a_pattern_covers_by_whole_steps(written, path, covered):
    assert covers(parse_pattern(written), path) == covered


@pytest.mark.parametrize("written", ["", ".a", "a.", "a..b", "a[", "a[x]", "a b", 'a["b]', "a[-1]"])
def test_a_malformed_pattern_is_refused(written):
    with pytest.raises(InputError, match="is not a path"):
        parse_pattern(written)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 99) | st.text(max_size=4).map(text), min_size=1, max_size=3))
def test_a_formatted_path_parses_back(steps):
    assert parse_pattern(format_path(steps)) == tuple(steps)


def test_an_anonymous_path_keeps_attribute_names_only():
    type_ = object_of({"rule": list_of(object_of({"tags": map_of(STRING)}))})
    assert format_path(("rule", 3, "tags", "owner"), type_, anonymous=True) == "rule[*].tags[*]"


def test_expand_lookup_and_replace_agree():
    paths = list(expand(parse_pattern("rule[*].port"), VALUE))
    assert [lookup(VALUE, path) for path in paths] == [1, 2]
    assert lookup(VALUE, ("later", "x")) is lookup(VALUE, ("rule", 2)) is MISSING
    changed = replace_at(VALUE, paths[1], lambda port: port + 1)
    assert (list(differences(VALUE, changed)), lookup(VALUE, paths[1])) == ([paths[1]], 2)


def test_a_set_or_a_resized_list_differs_whole():
    left = {"set": ValueSet([1, 2]), "list": [1], "map": {"a": None}}
    right = {"set": ValueSet([1, 3]), "list": [1, 2], "map": {}}
    assert list(differences(left, right)) == [("list",), ("map", "a"), ("set",)]
