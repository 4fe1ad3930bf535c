import pytest

from shadowplan.addresses import ProviderRef, parse_address
from shadowplan.formats.plan_json import plan_json
from shadowplan.formats.plan_text import change_lines, plan_lines
from shadowplan.formats.plan_view import OutputValue, PlannedChange, PlanView
from shadowplan.formats.value_text import show_value
from shadowplan.lifecycle.jobs import Change, Customization, Marked
from shadowplan.values.blocks import empty_object
from shadowplan.values.from_plain import from_plain
from shadowplan.values.schema import Schema
from shadowplan.values.types import DYNAMIC, STRING, list_of, map_of
from shadowplan.values.wire_value import UNKNOWN, Typed, ValueSet
from tests.support.toy_stack import THING


def side(*marks, **values):
    return Marked(value=THING.codec.encode(empty_object(THING) | values), sensitive=marks)


def planned(address, action, previous_address="", **change):
    change = Change(action=action, **change)
    provider, schema = ProviderRef("toy"), Schema(block=THING)
    return PlannedChange(parse_address(address), provider, schema, change, "", previous_address)


def text(lines):
    return "\n".join(line for _, line in lines)


def test_a_replacement_shows_what_changes_and_why():
    before = side(
        id="i",
        size=1,
        flag=True,
        names=["a", "b", "c"],
        zones=ValueSet(["x", "y"]),
        tags={"keep": "1", "old": "2"},
        text='{"Effect": "Allow", "n": 1}',
        rule=[{"port": 80, "note": "web"}],
    )
    after = side(
        id=UNKNOWN,
        size=2,
        flag=True,
        names=["a", "new", "b", "c"],
        zones=ValueSet(["y", "z"]),
        tags={"keep": "1"},
        text='{"Effect": "Deny", "n": 1}',
        rule=[{"port": 443, "note": "web"}],
    )
    change = planned(
        "toy_thing.a[0]",
        "delete-create",
        before=before,
        after=after,
        replace_paths=(("size",), ("rule", 0, "port")),
        customizations=(Customization(by="rules:house", method="force_new", path=("size",)),),
    )
    assert text(change_lines(change)) == (
        """\
  # toy_thing.a[0] must be replaced
  # (rules:house called force_new on size)
-/+ resource "toy_thing" "a" {
      ~ id    = "i" -> (known after apply)
      ~ names = [
            # (1 unchanged element hidden)
          + "new"
            # (2 unchanged elements hidden)
        ]
      ~ rule  = [
          ~ {
              ~ port = 80 -> 443 # forces replacement
                # (1 unchanged attribute hidden)
            }
        ]
      ~ size  = 1 -> 2 # forces replacement
      ~ tags  = {
          - "old" = "2"
            # (1 unchanged element hidden)
        }
      ~ text  = jsonencode(
          ~ {
              ~ "Effect" = "Allow" -> "Deny"
                # (1 unchanged element hidden)
            }
        )
      ~ zones = [
          - "x"
          + "z"
            # (1 unchanged element hidden)
        ]
        # (1 unchanged attribute hidden)
    }"""
    )


def test_a_plan_has_drift_moves_reads_outputs_and_a_count():
    view = PlanView(
        changes=[
            planned("data.toy_facts.now", "no-op", after=side()),
            planned("data.toy_facts.later", "read", after=side(id=UNKNOWN)),
            planned("toy_thing.b", "no-op", "toy_thing.a", before=side(), after=side()),
            planned("toy_thing.c", "delete", before=side(id="c"), reason="delete_because_each_key"),
            planned("toy_thing.d", "create", after=side(text="one\ntwo\n")),
        ],
        drift=[planned("toy_thing.d", "delete", before=side(id="d"))],
        relevant={"toy_thing.d": [("id",)]},
        outputs_before={"pw": OutputValue(Typed(STRING, "hunter2"))},
        outputs_after={"pw": OutputValue(Typed(STRING, "hunter3"), True)},
    )
    assert text(plan_lines(view)) == (
        """\
Changed outside of shadowplan:

  # toy_thing.d has been deleted
  - resource "toy_thing" "d" {
      - id = "d"
    }

  # data.toy_facts.later will be read during apply
 <= data "toy_facts" "later" {
      + id = (known after apply)
    }

  # toy_thing.a has moved to toy_thing.b

  # toy_thing.c will be destroyed
  # (because its key is no longer in for_each)
  - resource "toy_thing" "c" {
      - id = "c"
    }

  # toy_thing.d will be created
  + resource "toy_thing" "d" {
      + text = <<-EOT
          + one
          + two
        EOT
    }

Changes to outputs:
  ~ pw = (sensitive value)

Plan: 1 to add, 0 to change, 1 to destroy."""
    )
    listed = [one["name"] for one in plan_json(view)["resource_changes"]]
    assert listed == ["later", "b", "c", "d"]


def test_a_plan_of_no_ops_says_so():
    view = PlanView([planned("toy_thing.a", "no-op", before=side(), after=side())])
    assert list(plan_lines(view)) == [("heading", "No changes.")]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (side(token="hunter2"), side(token="hunter3")),
        (side(text="hunter2"), side(("text",), text="hunter3")),
        (side(("text",), text="hunter2\nx"), side(text="hunter2\nx")),
        (side(("tags",), tags={"hunter2": "x"}), side(("tags", "hunter2"), tags={"hunter2": "x"})),
        (side(("names", 0), names=["hunter2"]), side(("names", 1), names=["a", "hunter2"])),
        (side(zones=ValueSet(["hunter2"])), side(("zones", 1), zones=ValueSet(["a", "hunter2"]))),
        (side(tags={"k": "hunter2"}), side(("tags", "k"), tags=UNKNOWN)),
    ],
)
def test_what_is_sensitive_on_either_side_is_hidden_on_both(before, after):
    shown = text(change_lines(planned("toy_thing.a", "update", before=before, after=after)))
    assert "sensitive" in shown
    assert "hunter" not in shown


def test_a_number_that_becomes_a_bool_is_a_change():
    before = side(text='{"debug": 0, "n": 1}', any=from_plain(DYNAMIC, [1]))
    after = side(text='{"debug": false, "n": 2}', any=from_plain(DYNAMIC, [True]))
    shown = text(change_lines(planned("toy_thing.a", "update", before=before, after=after)))
    assert "0 -> false" in shown and "1 -> true" in shown


def test_text_cannot_drive_the_terminal():
    hostile = "\x1b[2J\x9b\r\u202e"
    after = side(text=f"a\n{hostile}b", tags={hostile: hostile})
    lines = list(change_lines(planned('toy_thing.a["\\u009b"]', "create", after=after)))
    assert all(line.isprintable() for _, line in lines)
    assert text(lines).count("[2J") == 3


def test_a_value_is_shown_on_one_line():
    typed = Typed(
        map_of(list_of(STRING)), {"k": ["é\n", UNKNOWN, None, "s"]}, frozenset({("k", 3)})
    )
    assert show_value(typed) == '{ "k" = ["é\\n", (known after apply), null, (sensitive value)] }'
