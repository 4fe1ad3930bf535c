import pytest

from shadowplan.secrets.mask import Mask
from shadowplan.values.schema import AttributeSchema, BlockSchema
from shadowplan.values.wire_value import UNKNOWN, ValueSet

# The last character is one that a terminal must not get, and so is spelt otherwise once quoted.
SECRET = "planted-tulip\u202e"
BLOCK = BlockSchema(
    attributes={
        "password": AttributeSchema(notation="string", optional=True, sensitive=True),
        "other": AttributeSchema(notation="dynamic", optional=True),
    }
)


@pytest.mark.parametrize(
    ("other", "marks", "shown"),
    [
        ("plain", [], '"plain"'),
        ([1, True, None, UNKNOWN], [], "[1, true, null, (known after apply)]"),
        (f"copy of {SECRET}", [], '"copy of (sensitive value)"'),
        ({SECRET: [SECRET]}, [], '{ "(sensitive value)" = ["(sensitive value)"] }'),
        ({"a": 1, "b": 2}, [("other", "b")], '{ "a" = 1, "b" = (sensitive value) }'),
        ({SECRET: 1234}, [("other", SECRET)], '{ "(sensitive value)" = (sensitive value) }'),
        (ValueSet([1, 2]), [("other", 0)], "(sensitive value)"),
    ],
)
def test_a_value_is_shown_less_what_is_sensitive_anywhere_in_its_job(other, marks, shown):
    mask, value = Mask(BLOCK), {"password": SECRET, "other": other}
    mask.note(value, marks)
    assert mask.show(value, ("other",)) == shown
    assert mask.show(value, ("other", "none")) == "(absent)"
