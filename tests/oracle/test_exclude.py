"""`--exclude` leaves out what it does under tofu."""

import pytest

from tests.oracle.stacks import ref, step, things
from tests.support.project import actions


def chain(note):
    return things(
        a={"count": 2, "note": note},
        b={"note": f"{note} {ref('a[0]')}"},
        c={"note": f"{note} {ref('b')}"},
        free={"note": note},
    )


def changed(outcome):
    return {address.removeprefix("lab_thing.") for address in actions(outcome["plan"])}


@pytest.mark.parametrize(
    ("excluded", "updated", "destroyed"),
    [
        ("a", {"free"}, {"b", "c", "free"}),
        ("a[1]", {"a[0]", "free"}, {"a[0]", "b", "c", "free"}),
        ("b", {"a[0]", "a[1]", "free"}, {"c", "free"}),
    ],
)
def test_a_plan_spares_dependents_and_a_destroy_spares_dependencies(
    both, excluded, updated, destroyed
):
    exclude = {"exclude": [f"lab_thing.{excluded}"]}
    _, ours = both(
        step(chain("old")),
        step(chain("new"), plan=exclude),
        step(chain("new"), plan=exclude | {"destroy": True}),
    )
    assert (changed(ours[1]), changed(ours[2])) == (updated, destroyed)
