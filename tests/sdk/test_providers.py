from typing import Any

import pytest
from msgspec.structs import replace

from shadowplan import UNKNOWN, InputError
from shadowplan.lifecycle.jobs import ImportJob
from shadowplan.sdk import Attribute, Block, DataSource, Provider, Resource
from tests.support.firewall import Firewall
from tests.support.machines import Bench, Census, Machine, said


def variant(base=Machine, **members):
    return type("Variant", (base,), members)


@pytest.mark.parametrize(
    ("type_", "first", "second", "expected"),
    [
        (set[str], {"a", "b"}, {"c"}, ["c"]),
        (list[str], ["a", "b"], ["c"], ["c"]),
        (dict[str, str], {"a": "1", "b": "2"}, {"c": "3"}, {"c": "3"}),
    ],
)
def test_s38_a_second_write_replaces_the_first(type_, first, second, expected):
    def create(self, data):
        data.id = "one"
        data.set("items", first)
        data.set("items", second)
        assert data.get("items") == expected

    bench = Bench(variant(schema={"items": Attribute(type_, computed=True)}, create=create))
    assert bench.state(bench.create())["items"] == expected


@pytest.mark.parametrize(("config", "label"), [({}, "x"), ({"label": ""}, "")])
def test_s39_null_is_unset_and_the_empty_string_is_a_value(config, label):
    bench = Bench()
    assert bench.after(bench.diff(bench.create(label="x"), config))["label"] == label


@pytest.mark.parametrize("method", ["customize_diff", "create", "update", "delete"])
def test_s40_a_data_source_may_only_read(method):
    with pytest.raises(InputError, match=f"data.census: it may not define {method}"):
        Provider(data_sources={"census": variant(Census, **{method: print})})


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"schema": {"a": Attribute(str)}}, "a: it must be required, optional or computed"),
        ({"schema": {"a": Attribute(str, required=True, default="x")}}, "required excludes"),
        ({"schema": {"a": Attribute(str, computed=True, default="x")}}, "computed excludes"),
        ({"schema": {"a": Attribute(int, default="x")}}, "number is required"),
        ({"schema": {"a": Attribute(list, optional=True)}}, "the type must be"),
        ({"schema": {"a": Attribute(str, computed=True, validate=print)}}, "validate and suppress"),
        ({"schema": {"count": Attribute(int, optional=True)}}, "reserves"),
        ({"schema": {"Size": Attribute(int, optional=True)}}, "lower-case"),
        ({"schema": {"id": Attribute(int, computed=True)}}, "id must be a str"),
        ({"schema": {"a": str}}, "an Attribute or a Block"),
        ({"schema": {"b": Block({"a": Attribute(str)})}}, "b.a: it must be required"),
        ({"schema": {"b": Block({}, min_items=3, max_items=2)}}, "allow no count"),
        ({"schema": {"b": Block({"a": Attribute(Any, optional=True)})}}, "of type Any"),
        ({"update": Resource.update}, "size needs force_new"),
        ({"read": Resource.read}, "must define read"),
        ({"version": 2, "upgraders": {0: dict}}, "no gap"),
    ],
)
def test_a_mistaken_declaration_is_refused_when_the_provider_is_made(members, message):
    with pytest.raises(InputError, match=message):
        Provider(resources={"machine": variant(**members)})


def test_a_data_source_must_read():
    with pytest.raises(InputError, match="must define read"):
        Provider(data_sources={"census": DataSource})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"rule": [{"port": UNKNOWN}]}, ""),
        ({"rule": [{"port": 23}]}, "Invalid rule: port: telnet is not allowed "),
        ({"rule": [{"port": 1.5}]}, "Invalid rule: port: a whole number is required "),
        ({"route": [{}]}, "Invalid route[0].via: it is required "),
        ({"route": [{"via": "a"}] * 3}, "Invalid route: it takes at most 2 "),
        ({"id": "mine"}, "Invalid id: it is set by the provider, and cannot be configured "),
    ],
)
def test_a_config_is_validated(config, message):
    assert said(Bench(Firewall).diff(None, config)) == message


@pytest.mark.parametrize(
    ("changes", "action", "paths"),
    [
        ({}, "no-op", ()),
        ({"name": "WALL", "rule": [{"port": 80, "protocol": "TCP"}]}, "no-op", ()),
        ({"rule": [{"port": 80}, {"port": 443}]}, "update", ()),
        ({"route": [{"via": "b"}]}, "delete-create", (("route", 0, "via"),)),
        ({"route": []}, "delete-create", (("route", 0, "via"),)),
        ({"route": UNKNOWN}, "delete-create", (("route",),)),
    ],
)
def test_defaults_suppression_and_force_new_work_inside_blocks(changes, action, paths):
    bench, config = Bench(Firewall), {"rule": [{"port": 80}], "route": [{"via": "a"}]}
    change = bench.diff(bench.create(**config), config | changes).change
    assert (change.action, change.replace_paths) == (action, paths)


def test_only_a_new_set_element_has_unknown_computed_values():
    bench = Bench(Firewall)
    result = bench.diff(bench.create(rule=[{"port": 80}]), {"rule": [{"port": 80}, {"port": 443}]})
    assert {one["port"]: one["handle"] for one in bench.after(result)["rule"]} == {
        80: "h80",
        443: UNKNOWN,
    }


@pytest.mark.parametrize(("made", "saved"), [("m-1", True), ("", False)])
def test_a_failed_create_is_saved_only_if_it_set_an_id(made, saved):
    def create(self, data):
        data.id = made
        data.set("password", data.get("password"))
        raise OSError(f"cannot log in with {data.get('password')}")

    bench, config = Bench(variant(create=create)), {"password": "hunter2"}
    result = bench.apply("create", bench.diff(None, config), config)
    assert said(result) == "OSError: cannot log in with (sensitive value) "
    assert (result.object and result.object.tainted) == (saved or None)


def test_a_failed_update_saves_only_what_it_set():
    def update(self, data):
        data.set("name", data.get("name"))
        raise ValueError("no room")

    bench, config = Bench(variant(update=update)), {"name": "b", "size": 2}
    result = bench.apply("update", bench.diff(bench.create(name="a", size=1), config), config)
    state = bench.state(result.object)
    assert (state["name"], state["size"], len(result.errors)) == ("b", 1, 1)


def test_state_upgraders_run_in_order():
    upgraders = {
        0: lambda old: {"id": old["id"], "megabytes": old["kilobytes"] // 1000},
        1: lambda old: {"id": old["id"], "size": old["megabytes"] // 1000},
    }
    bench = Bench(variant(version=2, upgraders=upgraders))
    old = replace(bench.create(), schema_version=0, attributes=b'{"id":"m-1","kilobytes":2000000}')
    result = bench.diff(old, {"size": 2})
    assert (result.change.action, result.object.schema_version) == ("no-op", 2)


def test_import_must_be_opted_into():
    assert "does not support import" in said(Bench(Firewall).run(ImportJob, id="wall-1"))
