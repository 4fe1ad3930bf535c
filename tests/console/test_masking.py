import pytest

from shadowplan.lifecycle.jobs import DiffJob, Marked, StoredObject, Subject
from shadowplan.records.events import Call, JobEvent
from shadowplan.secrets.mask import Mask
from shadowplan.service.views.calls import shown_call
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan.values.wire_value import ValueSet

SCHEMA = Schema(
    block=BlockSchema(
        attributes={
            "name": AttributeSchema(notation="string"),
            "password": AttributeSchema(notation="string", sensitive=True),
            "pin": AttributeSchema(notation="number", sensitive=True),
            "once": AttributeSchema(notation="string", write_only=True),
            "tags": AttributeSchema(notation=["map", "string"]),
            "keys": AttributeSchema(notation=["set", "string"]),
        }
    )
)
SUBJECT = Subject(stack="s", address="a.b", type="a", source="a/a", version="1", build="b")


def encoded(**attributes):
    return SCHEMA.codec.encode(dict.fromkeys(SCHEMA.block.attributes) | attributes)


def shown(response, *, marked=(), config=None, stored=None, method="PlanResourceChange"):
    config = config or encoded(name="visible")
    call = Call(method=method, request={"config": config}, response=response)
    job = DiffJob(subject=SUBJECT, config=Marked(value=config, sensitive=marked), stored=stored)
    mask = Mask(SCHEMA.block)
    mask.note_job(JobEvent(job=job, calls=(call,)), SCHEMA)
    return repr(shown_call(call, mask, SCHEMA))


@pytest.mark.parametrize(
    ("answer", "marked"),
    [
        ({"password": "73914"}, ()),
        ({"pin": 73914}, ()),
        ({"once": "73914"}, ()),
        ({"password": "73914", "name": "copied: 73914"}, ()),
        ({"password": "73914", "tags": {"73914": "a"}}, ()),
        ({"tags": {"73914": "a"}}, (("tags",),)),
        ({"tags": {"a": "73914"}}, (("tags", "a"),)),
        ({"keys": ValueSet(["1", "73914"])}, (("keys", 0),)),
    ],
)
def test_a_sensitive_value_is_masked_in_a_providers_answer(answer, marked):
    text = shown({"planned_state": encoded(**answer)}, marked=marked)
    assert "73914" not in text and "(sensitive value)" in text and "visible" in text


def test_paths_and_diagnostics_do_not_give_a_secret_away():
    diagnostic = {"summary": "bad 73914", "detail": "no key 73914", "path": ["tags", "73914"]}
    response = {"requires_replace": [["tags", "73914"]], "diagnostics": [diagnostic]}
    text = shown(response, marked=(("tags",),), config=encoded(tags={"73914": "a"}))
    assert "73914" not in text and "bad (sensitive value)" in text


@pytest.mark.parametrize("field", ["private", "output", "new_identity", "a_field_of_next_year"])
def test_a_field_that_no_schema_describes_is_only_named(field):
    text = shown({field: b"73914"})
    assert "73914" not in text and field in text


def test_no_value_is_shown_when_the_stored_object_does_not_fit_the_schema():
    stored = StoredObject(attributes=b'{"name": ["old shape"]}')
    assert "visible" not in shown({}, stored=stored)


def test_a_provisioners_config_is_never_read_with_the_types_schema():
    assert "visible" not in shown({}, method="ProvisionResource")
