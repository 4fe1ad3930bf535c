"""Handing a recorded run to the service."""

import msgspec
import pytest

from shadowplan.addresses import ProviderRef
from shadowplan.errors import InputError
from shadowplan.journal.stacks import read_stack_record
from shadowplan.lifecycle.jobs import Subject
from shadowplan.records.events import Call, JobEvent
from shadowplan.service.recording.model import (
    RecordedInstance,
    RecordedRun,
    RecordedStep,
    unpack_run,
)
from shadowplan.values.schema import BlockSchema, Schema
from tests.support.estate import STACK


def packed(request, schema=0):
    event = JobEvent(calls=(Call(method="ReadResource", request=request),))
    subject = Subject(stack="", address="t.a", type="t", source="a/t", version="1", build="b")
    instance = RecordedInstance(
        subject=subject,
        provider=ProviderRef("a/t"),
        schema=schema,
        steps=[RecordedStep(event=event, slot="")],
    )
    return RecordedRun(
        instances=[instance],
        schemas=[Schema(block=BlockSchema())],
        setups=[],
        versions={},
        unwatched=[],
        objects_before={},
        serial_before=0,
        serial=0,
        lineage="",
        is_empty=True,
        outputs=b"{}",
        wrote_state=True,
        targeted=False,
        changes_nothing=False,
    ).pack()


def test_a_recording_that_is_malformed_or_cites_a_blob_is_refused():
    assert unpack_run(packed({"private": b"plain"})).instances
    citing = packed({"private": msgspec.msgpack.Ext(99, b"stack:other")})
    for unsound in (b"", b"\xc1", packed({}, schema=1), citing):
        with pytest.raises(InputError, match="not a recording"):
            unpack_run(unsound)


def test_a_stack_with_no_provider_is_recorded(estate):
    estate.init('resource "terraform_data" "a" { input = 1 }\noutput "b" { value = 2 }').apply()
    assert list(estate.objects()) == ["terraform_data.a"]
    estate.write('output "b" { value = 3 }', "main.tf")
    estate.apply()
    assert not estate.objects()
    with estate.journal() as journal:
        record = read_stack_record(journal, STACK)
    assert (record.output_values["b"]["value"], record.tool_version) == (3, "1.11.5")


def test_an_ephemeral_variable_is_not_stored(estate):
    estate.init('variable "brief" {\nephemeral = true\nsensitive = true\n}\nvariable "kept" {}')
    estate.apply("-var=brief=planted-brief", "-var=kept=planted-kept")
    with estate.journal() as journal:
        stored = msgspec.msgpack.encode(read_stack_record(journal, STACK))
    assert b"planted-kept" in stored and b"planted-brief" not in stored
