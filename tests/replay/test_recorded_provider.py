import msgpack
import pytest
from msgspec.structs import replace

from shadowplan import UNKNOWN
from shadowplan.errors import InternalError
from shadowplan.journal.recording import RecordingProvider
from shadowplan.lifecycle import provider as rpc
from shadowplan.lifecycle.jobs import Diagnostic, ImportJob, ProvisionJob, Result
from shadowplan.lifecycle.provider import APPLY, PLAN, PROVISION, VALIDATE, CallFailed
from shadowplan.providers.wire import STOP
from shadowplan.records.events import Call
from shadowplan.replay.engine.comparison import Comparison
from shadowplan.replay.engine.recorded_provider import RecordedProvider
from shadowplan.replay.preview.provider_client import ReadOnlyProvider
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan.values.wire_value import Typed, ValueSet, WireUnknown
from tests.support.machines import error
from tests.support.recording import SECRET, RecordingBench, copy_password, provisioner, rules_of

SCHEMA = Schema(
    block=BlockSchema(
        attributes={
            "size": AttributeSchema(notation="number", optional=True),
            "ports": AttributeSchema(notation=["set", "number"], optional=True),
            "tags": AttributeSchema(notation=["map", "string"], optional=True),
            "vault": AttributeSchema(notation=["map", "string"], optional=True, sensitive=True),
        }
    )
)
METHODS = [
    *(rpc.VALIDATE_PROVIDER, rpc.CONFIGURE, VALIDATE, rpc.VALIDATE_DATA, rpc.UPGRADE),
    *(rpc.UPGRADE_IDENTITY, rpc.READ, rpc.READ_DATA, PLAN, APPLY, rpc.IMPORT),
    *(rpc.VALIDATE_PROVISIONER, PROVISION, rpc.PRE_DIFF, rpc.POST_DIFF),
]


def test_a_delete_sends_the_identity_and_a_record_without_one_still_matches():
    identity = BlockSchema(attributes={"arn": AttributeSchema(notation="string", required=True)})
    bench = RecordingBench(identity=identity)
    stored = replace(bench.create(), identity=b'{"arn":"a"}')
    bench.apply("delete", bench.diff(stored, None))
    [deleting] = bench.events[-1].calls
    assert identity.codec.decode(deleting.request["planned_identity"]) == {"arn": "a"}

    def differs(sent):
        older = replace(deleting, request=deleting.request | {"planned_identity": sent})
        return bool(bench.replay(event=replace(bench.events[-1], calls=(older,))))

    others = [identity.codec.encode({"arn": arn}) for arn in "ab"]
    assert list(map(differs, [b"", *others])) == [False, False, True]


def value(**members):
    return SCHEMA.codec.encode(dict.fromkeys(SCHEMA.block.attributes) | members)


def call(method, request, **response):
    return Call(method=method, request=request, response=response)


def running(command, **more):
    return {"name": "local-exec", "provisioner_config": provisioner(command).config, **more}


class Pair:
    def __init__(self, *calls, values=tuple):
        self.comparison = Comparison(SCHEMA, values)
        self.shadow = RecordedProvider(calls, self.comparison)
        self.call = self.shadow.call

    def found(self):
        self.shadow.finish()
        return [
            (one.kind, one.method, one.input, [spot.shown for spot in one.spots])
            for one in self.comparison.differences
        ]


@pytest.mark.parametrize("method", METHODS)
def test_s1_an_equal_call_gets_the_recorded_outcome(method):
    pair = Pair(call(method, {"config": value(size=1)}, private=b"answer"))
    assert pair.call(method, {"config": value(size=1)}) == {"private": b"answer"}
    assert pair.found() == []


def test_s1_a_replayed_job_does_not_reach_the_provider():
    bench = RecordingBench()
    bench.create(size=1)
    bench.calls.clear()
    assert [bench.replay(event=event) for event in bench.events] == [[], []]
    assert (bench.calls, len(bench.remote)) == ([], 1)


def test_s2_each_unequal_input_is_a_difference_and_the_answer_is_still_given():
    real = {"prior_state": value(size=1), "planned_state": value(size=2)}
    pair = Pair(call(APPLY, real, new_state=b"new"))
    shadow = {"prior_state": value(size=7), "planned_state": value(size=8)}
    assert pair.call(APPLY, shadow) == {"new_state": b"new"}
    assert pair.found() == [
        ("arguments", APPLY, "prior_state", ["size"]),
        ("arguments", APPLY, "planned_state", ["size"]),
    ]
    assert pair.comparison.differences[0].spots[0][-2:] == ("1", "7")


def test_s3_a_partial_state_with_an_error_is_replayed_data():
    bench = RecordingBench()
    bench.add(APPLY, diagnostics=error())
    result = bench.apply("create", bench.diff(None, {}), {})
    assert result.object.tainted and result.errors
    assert bench.replay() == []


def test_s5_every_call_without_a_record_is_unexpected_and_gets_an_empty_answer():
    pair = Pair()
    pair.shadow.finish()
    assert [pair.call(method, {"config": value()}) for method in METHODS] == [{}] * len(METHODS)
    assert pair.found() == [("unexpected-call", method, "", []) for method in METHODS]


def test_s6_plans_of_one_instance_are_answered_in_order():
    pair = Pair(*(call(PLAN, {}, planned_private=bytes([n])) for n in range(3)))
    assert [pair.call(PLAN, {})["planned_private"][0] for _ in range(3)] == [0, 1, 2]
    assert pair.found() == []


def test_s7_a_second_apply_is_unexpected():
    pair = Pair(call(APPLY, {}, new_state=b"new"))
    assert [pair.call(APPLY, {}), pair.call(APPLY, {})] == [{"new_state": b"new"}, {}]
    assert pair.found() == [("unexpected-call", APPLY, "", [])]


def test_s8_a_record_that_is_never_consumed_is_unreplayed():
    pair = Pair(call(APPLY, {"config": value(size=1)}), call(APPLY, {"config": value(size=2)}))
    pair.call(APPLY, {"config": value(size=1)})
    assert pair.found() == [("unreplayed-call", APPLY, "", [])]


def test_s9_validations_are_matched_by_config_in_any_order():
    x, y = ({"type_name": "t", "config": value(size=size)} for size in (1, 2))
    pair = Pair(
        call(VALIDATE, x, diagnostics=error("x")), call(VALIDATE, y, diagnostics=error("y"))
    )
    assert [pair.call(VALIDATE, one)["diagnostics"] for one in (y, x)] == [error("y"), error("x")]
    assert pair.found() == []


def test_s10_a_caller_that_edits_an_answer_does_not_edit_the_record():
    record = call(VALIDATE, {"config": value(size=1)}, diagnostics=error())
    answer = Pair(record).call(VALIDATE, {"config": value(size=1)})
    answer["diagnostics"][0]["summary"] = answer["more"] = "edited"
    pair = Pair(record)
    assert pair.call(VALIDATE, {"config": value(size=1)}) == {"diagnostics": error()}
    assert pair.found() == []


def test_s10_a_provider_that_edits_its_request_does_not_edit_the_record():
    class Meddler:
        def call(self, method, request):
            request["config"] = value(size=99)
            return {}

    real = RecordingProvider(Meddler(), tuple)
    real.call(VALIDATE, {"config": value(size=1)})
    pair = Pair(*real.calls)
    pair.call(VALIDATE, {"config": value(size=1)})
    assert pair.found() == []


@pytest.mark.parametrize("method", [STOP, APPLY, PROVISION, "InvokeAction"])
def test_s12_a_shadow_can_neither_stop_a_live_provider_nor_have_it_act(method):
    bench = RecordingBench()
    with pytest.raises(InternalError, match=method):
        ReadOnlyProvider(bench).call(method, {})
    assert bench.calls == []


def test_s13_a_call_that_failed_fails_the_same_way_and_is_no_difference():
    pair = Pair(Call(method=PLAN, request={}, failure="the process ended", sent=False))
    with pytest.raises(CallFailed, match="the process ended") as raised:
        pair.call(PLAN, {})
    assert (raised.value.sent, pair.found()) == (False, [])


def test_s14_importing_another_id_gets_the_recorded_objects_and_one_difference():
    bench = RecordingBench()
    bench.create()
    assert bench.run(ImportJob, id="m-1").object
    other = replace(bench.events[-1], job=replace(bench.events[-1].job, id="m-2"))
    [difference] = bench.replay(event=other)
    assert difference[:3] == ("arguments", rpc.IMPORT, "id")
    assert difference.spots[0][-2:] == ('"m-1"', '"m-2"')


def test_s15_a_sensitive_difference_names_the_path_and_neither_value_nor_key():
    pair = Pair(call(PLAN, {"config": value(vault={"real-key": "real"})}))
    pair.call(PLAN, {"config": value(vault={"shadow-key": SECRET})})
    assert pair.found() == [("arguments", PLAN, "config", ["vault"])]
    assert pair.comparison.differences[0].spots[0][-2:] == ("(sensitive value)",) * 2


def test_a_secret_that_the_shadow_copies_elsewhere_stays_hidden():
    bench = RecordingBench()
    bench.diff(None, {"password": SECRET})
    found = bench.replay(rules_of(copy_password))
    assert found[0].spots[0].shadow == '"copy of (sensitive value)"'
    assert SECRET not in repr(found)


def test_fields_outside_the_schema_are_hidden_in_a_secret_record():
    calls = call(rpc.IMPORT, {"id": SECRET}), call(PROVISION, running(SECRET))
    pair = Pair(
        *calls, values=lambda: [Typed(SCHEMA.block.type, {"a": SECRET}, frozenset([("a",)]))]
    )
    pair.call(rpc.IMPORT, {"id": "other"})
    pair.call(PROVISION, running("other"))
    assert len(pair.found()) == 3 and SECRET not in repr(pair.comparison.differences)


@pytest.mark.parametrize("config", [{}, {"password": SECRET}])
def test_s16_a_crash_is_a_finding_and_leaves_the_record_alone(monkeypatch, config):
    bench = RecordingBench()
    bench.diff(None, config)
    before = repr(bench.events)

    def broken(*_, **__):
        raise KeyError(SECRET.upper() if config else "a detail")

    with monkeypatch.context() as patch:
        patch.setattr("shadowplan.lifecycle.steps.planning.proposed_new", broken)
        [crash] = bench.replay()
    assert (crash.kind, crash.method) == ("crash", "KeyError in broken")
    assert ("a detail" in crash.note, SECRET.upper() in crash.note) == (not config, False)
    assert (repr(bench.events), bench.replay()) == (before, [])


def test_s17_provisioners_replay_in_any_order():
    pair = Pair(call(PROVISION, running("x")), call(PROVISION, running("y"), diagnostics=error()))
    assert [pair.call(PROVISION, running(one)) for one in "yx"] == [{"diagnostics": error()}, {}]
    assert pair.found() == []


def test_s17_a_replayed_provisioner_runs_nothing(tmp_path):
    bench, log = RecordingBench(), tmp_path / "log"
    bench.run(ProvisionJob, stored=bench.create(), provisioners=(provisioner(f"echo ran >>{log}"),))
    assert (bench.replay(), log.read_text()) == ([], "ran\n")


def test_s18_the_same_provisioner_gets_its_outcomes_in_order():
    pair = Pair(call(PROVISION, running("x"), diagnostics=error()), call(PROVISION, running("x")))
    assert [pair.call(PROVISION, running("x")) for _ in "12"] == [{"diagnostics": error()}, {}]
    assert pair.found() == []


def test_s19_another_provisioner_is_unexpected_and_the_recorded_one_unreplayed():
    pair = Pair(call(PROVISION, running("x")))
    assert pair.call(PROVISION, running("z")) == {}
    assert pair.found() == [
        ("unexpected-call", PROVISION, "", ["provisioner_config"]),
        ("unreplayed-call", PROVISION, "", []),
    ]


def test_s20_instances_that_share_a_remote_id_and_a_provisioner_keep_their_own_outcomes(tmp_path):
    bench = RecordingBench()
    stored, once = bench.create(), (provisioner(f"mkdir {tmp_path}/once"),)
    first = bench.run(ProvisionJob, stored=stored, provisioners=once)
    bench.subject = replace(bench.subject, address="machine.b")
    second = bench.run(ProvisionJob, stored=stored, provisioners=once)
    assert (bool(first.errors), bool(second.errors)) == (False, True)
    assert [bench.replay(event=event) for event in bench.events[-2:]] == [[], []]


def test_a_provisioner_is_also_compared_by_the_state_that_it_gets():
    pair = Pair(call(PROVISION, running("x", state=value(size=1))))
    pair.call(PROVISION, running("x", state=value(size=2)))
    assert pair.found() == [("arguments", PROVISION, "state", ["size"])]


UNSORTED = msgpack.packb({"size": None, "ports": [2, 1], "tags": None, "vault": None})


@pytest.mark.parametrize(
    ("field", "real", "shadow", "paths"),
    [
        ("config", UNSORTED, value(ports=ValueSet([1, 2])), None),
        ("config", '{"size": 1.0}', value(size=1), None),
        ("config", value(size=UNKNOWN), value(size=WireUnknown(b"\x81\x01\xc2")), None),
        ("config", value(tags=None), value(tags={}), ["tags"]),
        ("config", value(tags=None), value(tags=UNKNOWN), ["tags"]),
        ("config", value(tags={}), value(tags=UNKNOWN), ["tags"]),
        ("config", value(tags={"a": ""}), value(tags={"a": None}), ['tags["a"]']),
        ("config", value(), b"\xc0", ["config"]),
        ("config", value(), b"\xc1", ["config"]),
        ("prior_private", b"a", b"b", ["prior_private"]),
        ("prior_private", b"", None, None),
        ("raw_state", {"json": b'{"a":1,"b":2}'}, {"json": b'{"b": 2, "a": 1}'}, None),
        ("raw_state", {"json": b'{"a":1}'}, {"json": b'{"a":2}'}, ["raw_state"]),
        ("a_new_field", [1], (1,), None),
        ("a_new_field", None, True, ["a_new_field"]),
    ],
)
def test_equality_is_exact_and_structural(field, real, shadow, paths):
    pair = Pair(call(PLAN, {field: real}))
    pair.call(PLAN, {field: shadow})
    assert pair.found() == ([("arguments", PLAN, field, paths)] if paths else [])


def without(event, method):
    return replace(event, calls=tuple(one for one in event.calls if one.method != method))


def test_an_upgrade_of_what_the_same_build_wrote_may_be_made_by_either_side(monkeypatch):
    bench = RecordingBench()
    stored = bench.create(size=1)
    bench.diff(stored, {"size": 2})
    with monkeypatch.context() as patch:
        patch.setattr("shadowplan.lifecycle.steps.reading._own_value", lambda *_: None)
        assert rpc.UPGRADE not in bench.methods and bench.replay() == []
        bench.diff(stored, {"size": 2})
    assert rpc.UPGRADE in bench.methods and bench.replay() == []


def test_an_upgrade_of_what_another_build_wrote_may_not_be_left_out():
    bench = RecordingBench()
    bench.diff(replace(bench.create(), build="older"), {})
    found = bench.replay(event=without(bench.events[-1], rpc.UPGRADE))
    assert found[0][:2] == ("unexpected-call", rpc.UPGRADE)


def test_a_second_validation_of_an_equal_config_may_be_made_by_either_side():
    bench = RecordingBench()
    planned = bench.diff(None, {})
    bench.add(VALIDATE, diagnostics=[{"severity": "warning", "summary": "deprecated"}])
    assert bench.apply("create", planned, {}).diagnostics
    event = bench.events[-1]
    assert bench.replay(event=replace(event, job=replace(event.job, validated=True))) == []
    assert bench.replay(event=without(event, VALIDATE))[0][:2] == ("unexpected-call", VALIDATE)
    shadow = RecordedProvider([], comparison := Comparison(bench.schema), validated(event.job))
    assert shadow.call(VALIDATE, event.calls[0].request) == {} and comparison.differences == []


def validated(job):
    return replace(job, validated=True)


def test_customizers_are_compared_by_their_effect_and_not_by_name_or_words():
    def refuse(diff):
        raise ValueError("no")

    def decline(diff):
        raise ValueError("rather not")

    def mark(diff):
        diff.set_new("etag", "e")

    def stamp(diff):
        diff.set_new_computed("etag")
        diff.set_new("etag", "e")

    for real, shadow in ((refuse, decline), (mark, stamp)):
        bench = RecordingBench(customizers=[real])
        bench.diff(None, {})
        assert bench.replay(rules_of(shadow)) == []
        assert {one.kind for one in bench.replay()} == {"result"}


def test_an_error_at_another_path_is_a_difference():
    comparison = Comparison(SCHEMA)
    real, shadow = (Result(diagnostics=(Diagnostic(summary="no", path=(p,)),)) for p in "ab")
    comparison.results(real=real, shadow=shadow, warnings=True)
    assert [one.input for one in comparison.differences] == ["errors"]
