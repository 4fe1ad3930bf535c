"""OpenTofu is the oracle for expressions, variables, deferred reads, state and plan JSON."""

import json

import pytest

from shadowplan.addresses import ROOT_INSTANCE, ProviderRef
from shadowplan.errors import InputError
from shadowplan.formats.plan_json import plan_json
from shadowplan.formats.plan_view import OutputValue, PlannedChange, PlanView
from shadowplan.formats.state_file import (
    output_from_state,
    output_to_state,
    read_state,
    write_state,
)
from shadowplan.lifecycle.jobs import Change, Marked
from shadowplan.values.bridge import to_typed
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan.values.wire_value import UNKNOWN, Typed
from tests.support import parts
from tests.support.tofu import Tofu
from tests.support.toy_stack import evaluation, read

VARIABLES = {
    "zones": {"type": "set(string)", "default": ["b", "a", "b"]},
    "names": {"type": "list(string)", "default": ["x", 1.50, True]},
    "none": {"type": "list(object({id = string}))", "default": []},
    "mixed": {"type": "list(any)", "default": [1, "two"]},
    "nested": {"type": "map(any)", "default": {"a": [1], "b": ["x", "y"]}},
    "shapes": {"type": "list(any)", "default": [{"a": 1}, {"b": "x"}]},
    "pair": {"type": "tuple([number, bool])", "default": ["08", "1"]},
    "users": {
        "type": "list(object({id = string, o = optional(object({n = optional(number, 2)}), {})}))",
        "default": [{"id": "u", "extra": 1}, {"id": 7, "o": {"n": None}}],
    },
    "literal": {"default": "${not.a.template} $${"},
    "nothing": {"type": "string", "default": None},
    "fallback": {"default": "kept", "nullable": False},
    "flagged": {"type": "map(list(number))"},
    "untyped": {},
    "anything": {"type": "any"},
}
ASSIGNMENTS = ['flagged={a = [1, "2"], "b c": []}', "untyped=[1]", "anything=[1]"]
LOCALS = {"tree": {"a": [{"id": 1}, {"id": "z"}], "1": "one", "é": None}, "key": "a"}
EXPRESSIONS = [
    *(f"${{var.{name}}}" for name in VARIABLES if name != "nothing"),
    ["${var.nothing}", None, 9007199254740993, "e\u0301"],
    "$${x} $$${x} %%{y} $ % $$ a$$b {}",
    "${1.50}-${true}-${1e3}-${-2}",
    " a ${~ local.key ~} b ",
    "${~1~}",
    "a \n ${~1~} \n b \n\n${~2~}\r\n\r\n${~3~} \n ${~4}",
    '${"a \\n ${~1~} \\n b"}',
    '${"q\\"\\n\\u00e9${local.key}$${"}',
    "${local.key}${local.key}",
    "${ local.tree[local.key][1].id /* why */ }",
    "${local.tree.a.0.id}",
    '${local.tree.a["1"]}',
    "${local.tree[1]}",
    "${local.tree.a[*].id}",
    "${local.tree.a.*.id[0]}",
    "${(local.tree.a[*].id)[1]}",
    "${local.tree[*].a[*].id}",
    "${local.key[*]}",
    "${var.nothing[*]}",
    "${var.zones[*]}",
    "${var.none[*].id}",
    "${var.users[*].o.n}",
    '${[1, {a = local.key, (local.tree["1"]) = [], "b": null},]}',
    {"${local.key}": 1, "${1}": 2, "//": "kept"},
    "${path.module}/${terraform.workspace}",
]


@pytest.fixture(scope="module")
def mirror():
    return parts.plugin_dir(random="3.9.0", local="2.9.0")


def outputs_of(stack, known=None, **given):
    basis = read(stack, checked=False, **given)
    found, declared = evaluation(basis, known), basis.config.root.outputs.items()
    return {
        n: OutputValue(to_typed(found.output(ROOT_INSTANCE, n)), o.sensitive) for n, o in declared
    }


def test_expressions_and_variables_have_tofus_values_and_types(tmp_path, mirror):
    outputs = {f"o{index}": {"value": one} for index, one in enumerate(EXPRESSIONS)}
    stack = {"variable": VARIABLES, "locals": LOCALS, "output": outputs}
    tofu = Tofu(tmp_path, mirror).write(stack)
    (tmp_path / "terraform.tfvars.json").write_text('{"fallback": null}')
    tofu.apply(*(f"-var={one}" for one in ASSIGNMENTS))
    ours = outputs_of(tmp_path, assignments=ASSIGNMENTS)
    assert {name: output_to_state(one) for name, one in ours.items()} == tofu.state()["outputs"]


def test_variables_take_precedence_in_tofus_order(tmp_path, mirror):
    names = ["default", "environment", "tfvars", "auto_a", "auto_b", "file", "flag"]
    stack = {
        "variable": {name: {"default": "default"} for name in names},
        "output": {name: {"value": f"${{var.{name}}}"} for name in names},
    }
    tofu = Tofu(tmp_path, mirror).write(stack)
    files = ["terraform.tfvars.json", "a.auto.tfvars.json", "b.auto.tfvars.json", "given.json"]
    for start, file in enumerate(files, 2):
        (tmp_path / file).write_text(json.dumps(dict.fromkeys(names[start:], names[start])))
    tofu.env |= {f"TF_VAR_{name}": "environment" for name in names[1:]}
    tofu.apply("-var-file=given.json", "-var=flag=flag")
    ours = outputs_of(
        tmp_path, environ=tofu.env, var_files=[tmp_path / "given.json"], assignments=["flag=flag"]
    )
    theirs = {name: one["value"] for name, one in tofu.state()["outputs"].items()}
    assert {name: one.value.value for name, one in ours.items()} == theirs == {n: n for n in names}


@pytest.mark.parametrize(
    "expression",
    [
        "x${null}",
        "x${local.tree}",
        "${local.tree.a[2]}",
        "${local.tree.a[0.5]}",
        "${local.tree.a.id}",
        "${local.tree.missing}",
        "${local.key.x}",
        "${var.zones[0]}",
        "${local.tree[null]}",
        "${local}",
        "${}",
        "${local.key",
        {"a": 1, "${local.key}": 2},
        "${var.secret}",
        {"deep": ["x${var.secret}"]},
        "${var.nested[var.secret]}",
    ],
    ids=str,
)
def test_what_tofu_refuses_is_refused(tmp_path, mirror, expression):
    variables = {name: VARIABLES[name] for name in ("zones", "nested")}
    variables["secret"] = {"default": "a", "sensitive": True}
    stack = {"variable": variables, "locals": LOCALS, "output": {"o": {"value": expression}}}
    assert Tofu(tmp_path, mirror).write(stack).run("plan", check=False).returncode == 1
    with pytest.raises(InputError, match=r"output\.o"):
        outputs_of(stack)


def test_a_data_source_waits_for_what_tofu_makes_it_wait_for(tmp_path, mirror):
    (tmp_path / "f").write_text("x")
    reads = {
        "free": {"filename": "f"},
        "direct": {"filename": "${random_pet.gate.prefix}"},
        "through_local": {"filename": "${local.name}"},
        "explicit": {"filename": "f", "depends_on": ["random_pet.gate"]},
        "on_local": {"filename": "f", "depends_on": ["local.name"]},
        "on_data": {"filename": "f", "depends_on": ["data.local_file.explicit"]},
        "from_data": {"filename": "${data.local_file.explicit.filename}"},
        "on_settled": {"filename": "f", "depends_on": ["random_pet.settled"]},
        "counted": {"filename": "f", "count": "${random_pet.gate.length}"},
    }
    pets = {"settled": {}}
    tofu = Tofu(tmp_path, mirror)
    tofu.write({"resource": {"random_pet": pets}, "provider": {"local": {}}}).init().apply()
    pets |= {"gate": {"prefix": "f", "length": 1}, "settled": {"depends_on": ["random_pet.gate"]}}
    stack = {
        "locals": {"name": "${random_pet.gate.prefix}"},
        "resource": {"random_pet": pets},
        "data": {"local_file": reads},
    }
    changes = tofu.write(stack).plan()["resource_changes"]
    deferred = {one["name"] for one in changes if one["change"]["actions"] == ["read"]}
    resources = read(stack, checked=False).config.resources.values()
    assert {
        one.address.name for one in resources if "random_pet.gate" in map(str, one.waits_for)
    } == deferred


PET = Schema(
    block=BlockSchema(
        attributes={
            "id": AttributeSchema(notation="string", computed=True),
            "keepers": AttributeSchema(notation=["map", "string"], optional=True),
            "length": AttributeSchema(notation="number", optional=True, computed=True),
            "prefix": AttributeSchema(notation="string", optional=True),
            "separator": AttributeSchema(notation="string", optional=True, computed=True),
        }
    )
)
PETS = {
    "variable": {"secret": {"default": "one", "sensitive": True}},
    "resource": {
        "random_pet": {"a": {"for_each": {"é": 1}, "keepers": {"k": "${var.secret}", "j": "x"}}}
    },
    "output": {
        "id": {"value": '${random_pet.a["é"].id}'},
        "both": {"value": ["${var.secret}", '${random_pet.a["é"].id}'], "sensitive": True},
        "same": {"value": 1},
    },
}


@pytest.fixture(scope="module")
def applied(tmp_path_factory, mirror):
    tofu = Tofu(tmp_path_factory.mktemp("pets"), mirror).write(PETS).init()
    tofu.apply()
    return tofu


def test_tofus_state_is_written_back_as_it_was(applied):
    state = read_state(json.dumps(applied.state()).encode(), "state")
    assert json.loads(write_state(state)) == applied.state()


@pytest.mark.parametrize("program", ["opentofu", "terraform"])
def test_both_tools_plan_nothing_on_our_state(tmp_path, mirror, applied, program):
    state = read_state(json.dumps(applied.state()).encode(), "state")
    state.extra = b""
    state.instances[0].provider = ProviderRef("hashicorp/random")
    (tmp_path / "terraform.tfstate").write_bytes(write_state(state))
    done = Tofu(tmp_path, mirror, program).write(PETS).init().run("plan", "-detailed-exitcode")
    assert "No changes" in done.stdout


def test_plan_json_of_a_replacement_is_tofus(applied):
    theirs = applied.plan("-var=secret=two")
    state = read_state(json.dumps(applied.state()).encode(), "state")
    (instance,) = state.instances
    before = PET.codec.from_json(instance.current.attributes)
    after = before | {"id": UNKNOWN, "keepers": {"j": "x", "k": "two"}}
    marks = (("keepers", "k"),)
    change = Change(
        action="delete-create",
        reason="replace_because_cannot_update",
        before=Marked(value=PET.codec.encode(before), sensitive=marks),
        after=Marked(value=PET.codec.encode(after), sensitive=marks),
        replace_paths=(("keepers",),),
    )
    known = {"random_pet.a": {"é": Typed(PET.block.type, after, frozenset(marks))}}
    view = PlanView(
        [PlannedChange(instance.address, ProviderRef("hashicorp/random"), PET, change)],
        outputs_before={name: output_from_state(one) for name, one in state.outputs.items()},
        outputs_after=outputs_of(PETS, known, variables={"secret": "two"}),
    )
    ours = plan_json(view)
    for part in ("format_version", "resource_changes", "output_changes", "planned_values"):
        assert ours[part] == theirs[part]
