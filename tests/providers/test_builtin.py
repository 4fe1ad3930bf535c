"""The built-in provider, and what the language asks of the others, against `tofu` and real ones."""

import json
import os
from contextlib import contextmanager

import pytest

from shadowplan.addresses import ProviderRef, parse_address
from shadowplan.addresses.sources import BUILTIN
from shadowplan.errors import InputError
from shadowplan.formats.plan_json import plan_json
from shadowplan.formats.plan_text import plan_lines
from shadowplan.formats.plan_view import PlannedChange, PlanView
from shadowplan.lifecycle import provider as calls
from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.ephemeral import close_ephemeral, open_ephemeral, renew_ephemeral
from shadowplan.lifecycle.functions import FunctionFailed, call_function
from shadowplan.lifecycle.jobs import ApplyJob, DiffJob, Lifecycle, StoredAs, StoredObject, Subject
from shadowplan.lifecycle.objects import marked, read_object
from shadowplan.lifecycle.validation import validate
from shadowplan.providers.builtin.provider import BuiltinProvider, builtin_schemas
from shadowplan.providers.builtin.remote_state import FoundState
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.pool import ProviderPool
from shadowplan.values import exact_json
from shadowplan.values.blocks import empty_object
from shadowplan.values.bridge import from_python, to_wire
from shadowplan.values.types import DYNAMIC, STRING
from shadowplan.values.wire_value import UNKNOWN, Typed, plain
from tests.support.machines import Bench
from tests.support.tofu import Tofu

SCHEMAS = builtin_schemas()
DATA, REMOTE = SCHEMAS.resource("terraform_data"), SCHEMAS.data_source("terraform_remote_state")


def dynamic(value):
    return to_wire(from_python(value), DYNAMIC)


def config(schema, sensitive=(), **values):
    block = schema.block
    wire = {k: dynamic(v) if block.attributes[k].type == DYNAMIC else v for k, v in values.items()}
    return marked(block, empty_object(block) | wire, sensitive)


def subject(type_="terraform_data", mode="managed", source=BUILTIN):
    named = {"address": f"{type_}.a", "type": type_, "mode": mode, "source": source}
    return Subject(stack="s", version="0.0.0", build="b", **named)


def run(kind, **fields):
    return run_job(kind(subject=subject(), **fields), DATA, BuiltinProvider())


def view(change):
    address = parse_address("terraform_data.a")
    return PlanView([PlannedChange(address, ProviderRef(source=BUILTIN), DATA, change)])


def shown(change):
    (entry,) = json.loads(exact_json.dumps(plan_json(view(change))))["resource_changes"]
    return entry["change"]


def text(change):
    return "\n".join(line for _, line in plan_lines(view(change)))


@pytest.fixture
def tofu(tmp_path):
    return Tofu(tmp_path, tmp_path)


@pytest.fixture(scope="module")
def pool():
    with ProviderPool() as pool:
        yield pool


def test_terraform_data_plans_and_stores_what_tofu_does(tofu):
    for values in [
        {"input": {"a": [1, "x"]}},
        {"input": "b"},
        {"input": "b", "triggers_replace": [1]},
        {"triggers_replace": [1]},
    ]:
        stored = None
        if (tofu.folder / "terraform.tfstate").exists():
            attributes = tofu.state()["resources"][0]["instances"][0]["attributes"]
            stored = StoredObject(attributes=json.dumps(attributes).encode())
        tofu.write({"resource": {"terraform_data": {"a": values}}})
        planned = run(DiffJob, stored=stored, config=config(DATA, **values))
        assert shown(planned.change) == tofu.plan()["resource_changes"][0]["change"]
        tofu.apply()
        step = "update" if planned.change.action == "update" else "create"
        made = run(
            ApplyJob, stored=stored, step=step, change=planned.change, config=config(DATA, **values)
        )
        ours = json.loads(made.object.attributes)
        theirs = tofu.state()["resources"][0]["instances"][0]["attributes"]
        assert len(ours.pop("id")) == len(theirs.pop("id"))
        assert (made.diagnostics, ours) == ((), theirs)


def test_an_import_and_a_forget_are_planned_as_in_tofu_and_applied_with_no_call(tofu):
    block = {"to": "terraform_data.a", "id": "abc"}
    tofu.write({"resource": {"terraform_data": {"a": {}}}, "import": [block]})
    imported = run(DiffJob, config=config(DATA), import_id="abc")
    assert shown(imported.change) == tofu.plan()["resource_changes"][0]["change"]
    assert 'imported from "abc"' in text(imported.change) and "1 to import" in text(imported.change)
    keep = ApplyJob(subject=subject(), step="keep", stored=imported.object, change=imported.change)
    kept = run_job(keep, DATA, None).object
    assert read_object(kept, DATA).value["id"] == "abc"
    assert run(DiffJob, stored=kept, config=config(DATA), import_id="abc").change.importing == ""

    tofu.apply()
    tofu.write({"removed": [{"from": "terraform_data.a", "lifecycle": {"destroy": False}}]})
    change = run(
        DiffJob, stored=kept, forget=True, lifecycle=Lifecycle(prevent_destroy=True)
    ).change
    assert shown(change) == tofu.plan()["resource_changes"][0]["change"]
    assert "0 to destroy, 1 to forget" in text(change)
    forget = ApplyJob(subject=subject(), step="forget", stored=kept, change=change)
    assert run_job(forget, DATA, None).object is None


def test_a_null_resource_moves_to_terraform_data_and_no_other_type_does():
    old = StoredObject(attributes=b'{"id":"7","triggers":{"k":"v"}}', tainted=False)
    job = DiffJob(
        subject=subject(),
        stored=old,
        stored_as=StoredAs(type="null_resource", source="hashicorp/null"),
        config=config(DATA, triggers_replace={"k": "v"}),
    )
    moved = run_job(job, DATA, BuiltinProvider())
    assert (moved.change.action, moved.drift) == ("no-op", None)
    assert plain(read_object(moved.object, DATA).value)["id"] == "7"
    other = StoredAs(type="random_pet", source="hashicorp/random")
    refused = run(DiffJob, stored=old, stored_as=other, config=config(DATA))
    assert refused.object == old and "only a null_resource" in refused.errors[0].summary


def test_a_provider_that_cannot_move_an_object_never_gets_it_created_again():
    bench = Bench()
    old = StoredObject(attributes=b'{"pin":"hunter22"}', sensitive=((("get_attr", "pin"),),))
    bench.add(calls.MOVE, diagnostics=[{"severity": "warning", "summary": "saw hunter22"}])
    result = bench.diff(old, {}, stored_as=StoredAs(type="box", source="acme/boxes"))
    (request,) = bench.requests(calls.MOVE)
    assert request["source_provider_address"] == "registry.terraform.io/acme/boxes"
    assert (result.change, result.object) == (None, old)
    assert [one.summary for one in result.diagnostics] == [
        "saw (sensitive value)",
        "The provider cannot turn a box into a machine",
    ]


def test_provider_meta_goes_with_reads_plans_and_applies():
    bench = Bench(provider_meta=True)
    planned = bench.diff(bench.create(size=1), {"size": 2}, provider_meta=b"\x80")
    sent = list(bench.calls)
    bench.apply("update", planned, {"size": 2}, provider_meta=b"\x80")
    with_meta = {m for m, request in sent + bench.calls if request.get("provider_meta") == b"\x80"}
    assert with_meta == {calls.READ, calls.PLAN, calls.APPLY}


def test_remote_state_has_the_callers_outputs_with_their_marks_over_the_defaults():
    def outputs(backend, settings, workspace):
        if (backend, settings, workspace) != ("shadowplan", {"stack": "net"}, "default"):
            raise InputError("no such stack")
        return FoundState({"a": Typed(STRING, "x"), "pin": Typed(STRING, "1234", frozenset({()}))})

    def read(**values):
        about = subject("terraform_remote_state", "data")
        job = DiffJob(subject=about, config=config(REMOTE, **values))
        return run_job(job, REMOTE, BuiltinProvider(outputs))

    found = read(backend="shadowplan", config={"stack": "net"}, defaults={"a": 1, "b": [2]})
    answer = read_object(found.object, REMOTE)
    assert plain(answer.value["outputs"]) == {"a": "x", "b": [2], "pin": "1234"}
    assert answer.sensitive == {("outputs", "pin")}
    assert read(backend="local").errors[0].summary == "no such stack"
    assert read(backend="consul").errors[0].path == ("backend",)
    assert read(backend="local", config={"bucket": "b"}).errors[0].path == ("config",)


def test_the_built_in_functions_write_the_text_that_tofu_does(tofu):
    value = {
        "b": 1,
        "aaa": {"x": 'a\n${y}%{ "é\x01', "k y": [1.5, True, None, {}], "deep": {"z": []}, "c": 2},
        "cc": None,
        "l": [[{"a": 1, "bb": 2}], {"c": [{"d": 1}]}, "x"],
    }
    (tofu.folder / "value.json").write_text(json.dumps(value))
    names, argument = ("encode_tfvars", "encode_expr"), 'jsondecode(file("value.json"))'
    outputs = {name: {"value": f"${{provider::terraform::{name}({argument})}}"} for name in names}
    needs = {"required_providers": {"terraform": {"source": BUILTIN}}}
    theirs = tofu.write({"terraform": needs, "output": outputs}).plan()["output_changes"]
    for name in names:
        ours = call_function(SCHEMAS.function(name), BuiltinProvider(), name, [dynamic(value)])
        assert ours == theirs[name]["after"]


@contextmanager
def unconfigured(pool, build, folder=None):
    with pool.lease(build, None, lambda _: None, folder) as (provider, _):
        yield provider


def test_the_built_in_provider_needs_no_installing(pool):
    build = Catalog([]).find(BUILTIN)
    with unconfigured(pool, build) as provider:
        schema = pool.schemas(build).resource("terraform_data")
        (error,) = validate(schema, provider, "managed", "terraform_data", config(DATA, id="x"))
    assert error.path == ("id",)


def test_a_real_providers_function_answers_and_blames_an_argument(pool, builds):
    signature = pool.schemas(builds["time"]).function("rfc3339_parse")
    with unconfigured(pool, builds["time"]) as provider:

        def parse(*arguments):
            return call_function(signature, provider, "rfc3339_parse", arguments, ["hunter22"])

        assert parse("2020-02-03T04:05:06Z")["year_day"] == 34
        assert parse(UNKNOWN) is UNKNOWN
        for arguments, blamed in [(["hunter22"], 0), ([None], 0), ([], None)]:
            with pytest.raises(FunctionFailed) as raised:
                parse(*arguments)
            assert raised.value.argument == blamed and "hunter22" not in str(raised.value)


def test_a_real_ephemeral_resource_opens_and_closes(pool, builds):
    schema = pool.schemas(builds["random"]).ephemeral("random_password")
    with unconfigured(pool, builds["random"]) as provider:

        def opened(length):
            return open_ephemeral(
                schema, provider, "random_password", config(schema, length=length)
            )

        one = opened(12)
        password = one.value.value["result"]
        assert (len(password), one.is_open, one.renew_at) == (12, True, None)
        assert password not in repr(one)
        assert "Renew Not" in renew_ephemeral(schema, provider, one).diagnostics[0].summary
        assert close_ephemeral(schema, provider, one).diagnostics == ()
        later = opened(UNKNOWN)
        assert (later.is_open, later.value.value["result"]) == (False, UNKNOWN)
        assert {one.path for one in opened(0).diagnostics} == {("length",)}


def test_a_renewal_hands_on_private_data_and_the_next_moment():
    bench = Bench()
    schema, given = bench.schema, bench.config({})
    bench.add(calls.OPEN, result=given.value, private=b"one", renew_at={"seconds": 5})
    bench.add(calls.RENEW, private=b"two", renew_at={"seconds": 9, "nanos": 500_000_000})
    opened = open_ephemeral(schema, bench, "machine", given)
    renewed = renew_ephemeral(schema, bench, opened)
    close_ephemeral(schema, bench, close_ephemeral(schema, bench, renewed))
    assert (opened.renew_at, renewed.renew_at) == (5, 9.5)
    assert [(method, request["private"]) for method, request in bench.calls[2:]] == [
        (calls.RENEW, b"one"),
        (calls.CLOSE, b"two"),
    ]


def test_each_folder_has_a_process_of_its_own(pool, builds, tmp_path):
    with (
        unconfigured(pool, builds["random"]) as home,
        unconfigured(pool, builds["random"], tmp_path) as away,
    ):
        folders = [os.readlink(f"/proc/{one.pid}/cwd") for one in (home, away)]
    assert folders == [os.getcwd(), str(tmp_path)]
