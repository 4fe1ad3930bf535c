"""Where `state mv` takes instances. The answers are OpenTofu's, except where a row says so."""

import pytest

from shadowplan.addresses import parse_endpoint
from shadowplan.errors import InputError
from shadowplan.planning.state_moves import new_addresses

STORED = ["t.a[0]", "t.a[1]", "t.b", "module.m[0].t.x", "module.m[1].t.x", "module.n.module.k.t.y"]


def moves(source, target):
    return new_addresses(parse_endpoint(source), parse_endpoint(target), STORED)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("t.a", "t.z", {"t.a[0]": "t.z[0]", "t.a[1]": "t.z[1]"}),
        ("t.a[0]", "t.z", {"t.a[0]": "t.z"}),
        ("t.b", "t.b[0]", {"t.b": "t.b[0]"}),
        ("t.b", "t.a[2]", {"t.b": "t.a[2]"}),
        ("t.b", "module.q.t.b", {"t.b": "module.q.t.b"}),
        ("module.m[0]", "module.q", {"module.m[0].t.x": "module.q.t.x"}),
        ("module.n", 'module.n["k"]', {"module.n.module.k.t.y": 'module.n["k"].module.k.t.y'}),
        # OpenTofu refuses this one, though a `moved` block may say it.
        (
            "module.m",
            "module.q",
            {"module.m[0].t.x": "module.q[0].t.x", "module.m[1].t.x": "module.q[1].t.x"},
        ),
    ],
)
def test_instances_move(source, target, expected):
    assert moves(source, target) == expected


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("t.c", "t.z", "holds no t.c"),
        ("t.a", "t.z[0]", "several instances"),
        ("t.a", "t.b", "already has t.b"),
        ("t.b", "t.a[1]", r"already has t.a\[1\]"),
        ("t.b", "t.b", "already at"),
        ("t.b", "u.b", "another type"),
        ("t.b", "data.t.b", "another type"),
        ("t.b", "module.q", "a module to a module"),
        ("module.m[0]", "module.m[1]", "already has"),
    ],
)
def test_a_move_that_would_lose_or_mistype_an_object_is_refused(source, target, words):
    with pytest.raises(InputError, match=words):
        moves(source, target)
