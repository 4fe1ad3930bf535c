import codecs
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from shadowplan.config.gather import gather, has_stack_files, read_given
from shadowplan.errors import InputError
from tests.support.toy_stack import config, read, things

THING = "resource:\n  toy_thing:\n    a:\n      "
TEXTS = ["0644", "1.10", "NO", "01234", "2026-01-02", "1e3", "0x1F", "12:30", "True", "1_000", ".5"]


def errors(source, **given):
    with pytest.raises(InputError) as raised:
        read(source, **given)
    return [line for line in str(raised.value).splitlines() if not line.startswith("    ")]


def folder(path, **files):
    for name, content in files.items():
        data = content if isinstance(content, bytes) else content.encode()
        (path / name.replace("__", ".")).write_bytes(data)
    return path


@pytest.mark.parametrize("written", TEXTS)
def test_a_yaml_scalar_keeps_its_text_on_every_way_to_a_string(tmp_path, written):
    main = f"""
variable: {{loose: {{default: {written}}}, typed: {{type: string, default: {written}}}, file: }}
locals: {{one: {written}}}
{THING}for_each: {{k: {written}}}
      text: {written}
      names: ["${{local.one}}", "${{var.loose}}", "${{var.typed}}", "${{var.file}}",
              "${{each.value}}", "${{local.one}}${{\\"\\"}}"]
      tags: {{{written}: x}}
"""
    folder(tmp_path, main__tf__yaml=main, a__auto__tfvars__yaml=f"file: {written}")
    value, _ = config(read(tmp_path), key="k")
    assert [value["text"], *value["names"], *value["tags"]] == [written] * 8


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("size: 010", 10),
        ("size: 1.10", Decimal("1.1")),
        ("size: 1_000", 1000),
        ("size: 0x1F", 31),
        ("size: '1e3'", 1000),
        ("flag: NO", False),
        ("flag: True", True),
        ("flag: on", True),
        ("text: ~", None),
        ("text: 'null'", "null"),
        ("text: !!str null", "null"),
        ("text: ! 'as Ruby writes it'", "as Ruby writes it"),
        ("text: &none null", None),
        (
            "any: [1, 1.5, true, 0644, 1.10, NO, '2', !!int 010]",
            [1, Decimal("1.5"), True, "0644", "1.10", "NO", "2", 10],
        ),
    ],
)
def test_a_yaml_scalar_is_read_by_the_type_that_is_wanted(line, expected):
    value = config(read(THING + line))[0][line.partition(":")[0]]
    assert (value, type(value)) == (expected, type(expected))


def test_null_names_the_null_provider_and_an_empty_body_is_a_block():
    main = "terraform: {required_providers: {null: {version: 3.10}}}\nprovider:\n  null:\n"
    stack = read(main + "resource:\n  null_resource:\n    a:\n", checked=False).config
    assert stack.constraint("hashicorp/null") == "3.10"
    assert list(map(str, stack.resources)) == ["null_resource.a"]


def test_keys_alone_are_a_set_and_an_empty_value_is_null():
    stack = read(f"{THING}for_each: {{é, b}}\n      tags: {{é: , y: 1}}\n      text: # for now")
    value, _ = config(stack, key="b")
    assert (value["tags"], value["text"]) == ({"é": None, "y": "1"}, None)


def test_merge_keys_yield_to_own_keys_and_to_earlier_merges():
    stack = read(
        "x-one: &one {text: one, size: 1}\nx-two: &two {text: two, size: 2, flag: yes}\n"
        f"{THING}size: 3\n      <<: [*one, *two]"
    )
    value, _ = config(stack)
    assert (value["text"], value["size"], value["flag"]) == ("one", 3, True)


@pytest.mark.parametrize("name", ["main__tf__yaml", "main__tf__json"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_windows_saves_them(tmp_path, name, encoding):
    content = json.dumps(things(a={"text": "é✓"}), indent=2, ensure_ascii=False)
    folder(tmp_path, **{name: content.replace("\n", "\r\n").encode(encoding)})
    assert config(read(tmp_path))[0]["text"] == "é✓"


def test_mistakes_come_together_with_file_and_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder(
        tmp_path,
        a__tf__yaml=f"{THING}text: ${{var.nmae}}\n      size: 1\n"
        "variable: {name: {default: 1}}",
        b__tf__json='{"//": 1, "//": 2,\n"output": {"o": {"value": [1,\n'
        '"${toy_thing.aa.id}"]}},\n"ouput": 1}',
    )
    assert sorted(errors(Path())) == [
        'a.tf.yaml:4: toy_thing.a: var.nmae is not declared. Did you mean "name"?',
        'b.tf.json:3: output.o: toy_thing.aa is not declared. Did you mean "toy_thing.a"?',
        'b.tf.json:4: Unsupported argument "ouput". Did you mean "output"?',
    ]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.tf.yaml", "a:\n\tb: 1", "2: Not valid YAML.*spaces, not tabs"),
        ("m.tf.yaml", "locals: {a: ${var.x}}", "in quotes"),
        ("m.tf.yaml", "locals: {}\n---\nlocals: {}", "2: A second YAML document"),
        ("m.tf.yaml", "locals:\n  a: !hunter2", "2: This YAML tag"),
        ("m.tf.yaml", "locals:\n  a: *hunter2", "2: This alias"),
        ("m.tf.yaml", "locals: &a {b: *a}", "This alias"),
        ("m.tf.yaml", "locals:\n  a: hunter2\x1b", "2: .*control character"),
        ("m.tf.yaml", "locals:\n  a: 'hunter2${'", "2: local.a: Expected an expression"),
        ("m.tf.yaml", "locals:\n  a: {env:hunter2}", "2: A key has no value"),
        ("m.tf.yaml", "locals:\n  é: {é: x, hunter2}", "2: A key has no value"),
        ("m.tf.yaml", "locals:\r\n  a: #hunter2\r\n", "2: This value is read as a comment"),
        ("m.tf.yaml", "locals:\n  a:\n  - #hunter2\n", "3: This value is read as a comment"),
        ("m.tf.yaml", "locals:\n  a: &hunter2\n  b: x", "2: YAML reads the first character"),
        ("m.tf.yaml", "locals:\n  a: ! test -f hunter2", "2: YAML reads the first character"),
        ("m.tf.yaml", "locals:\n  a: >\n  b: x", "2: YAML reads the first character"),
        ("m.tf.yaml", "locals:\n  a:\n  - |\n", "3: YAML reads the first character"),
        ("m.tf.yaml", 'locals:\n  a: "C:\\Users\\hunter2"', "2: .*single quotes"),
        ("m.tf.yaml", "locals:\n  a:\xa0x", "2: .*plain space after each colon"),
        ("m.tf.yaml", "locals:\n  a:\n  \xa0\xa0b: x", "3: Indent with plain spaces"),
        ("m.tf.yaml", "a: 1\nb: é".encode("cp1252"), "2: .*Save the file as UTF-8"),
        ("m.tf.yaml", "a: " + "[" * 100_000, "nested more than 64"),
        ("m.tf.json", "[" * 100_000, "nested more than 64"),
        ("m.tf.json", '{"a": "hunter2",\n}', "Not valid JSON"),
        ("m.tf.json", '{"locals": {"a": NaN}}', "1: .*not numbers"),
        ("m.tf.json", '{"locals": {"a": 1e999999999}}', "ordinary size"),
        ("m.tf.json", '{"locals": {"a": "\\ud800"}}', "surrogate"),
        ("m.tf.json", codecs.BOM_UTF8, "empty"),
        ("a_override.tf.json", '{"output": {"o": {}}}', "nothing of this name"),
        ("notes.txt", "", "No stack files"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_file_is_refused_with_its_cause_and_none_of_its_text(tmp_path, name, content, words):
    with pytest.raises(InputError, match=words) as raised:
        read(folder(tmp_path, **{name: content}))
    assert "hunter2" not in str(raised.value)


def test_a_link_that_cannot_be_followed_matters_only_as_a_stack_file(tmp_path):
    (folder(tmp_path, m__tf__json="{}") / "result").symlink_to("x" * 300)
    assert read(tmp_path).config.resources == {}
    (tmp_path / "result").rename(tmp_path / "n.tf.json")
    assert "n.tf.json: Cannot read" in errors(tmp_path)[0]


def test_hcl_var_files_serve_any_stack(tmp_path):
    folder(tmp_path, m__tf__yaml="variable: {a: {default: 1}}", terraform__tfvars="a = 2")
    assert read(tmp_path).variables["a"].raw == 2


def test_aliases_and_locals_cannot_blow_up():
    aliases = [f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 12)]
    assert "Aliases expand" in errors("\n".join(["x-0: &a0 x", *aliases]))[0]
    for grow in (lambda one: [one] * 9, lambda one: one * 9):
        growing = {f"l{n}": grow(f"${{local.l{n - 1}}}") for n in range(1, 30)}
        assert "limit" in errors({"locals": {"l0": "x", **growing}})[0]


def test_size_and_instances_are_limited(tmp_path, monkeypatch):
    assert "500,000 instances" in errors(things(a={"count": 10**30}))[0]
    assert "500,000 instances" in errors(things(a={"count": 300_000}, b={"count": 300_000}))[0]
    monkeypatch.setattr("shadowplan.config.gather.disk.LIMIT_BYTES", 10)
    assert "larger than" in errors(folder(tmp_path, m__tf__yaml="locals: {a: 1}"))[0]


def test_sources_survive_msgpack_and_hold_only_declared_variables():
    source = things(a={"text": "${var.a}", "size": 0.1, "names": ("x", Path("y"))})
    environ = {"TF_VAR_a": "mine", "TF_VAR_other": "hunter2"}
    source |= {"variable": {"a": {}}}
    packed = gather(source, environ=environ).sources.pack()
    value, _ = config(read(source, environ=environ))
    assert (value["text"], value["size"], value["names"]) == ("mine", Decimal("0.1"), ["x", "y"])
    assert b"hunter2" not in packed


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "No value was given. Pass --var size=VALUE"),
        ({"assignments": ["size=hunter2"]}, "--var: var.size: A map|takes a literal"),
        ({"assignments": ["hunter2"]}, "NAME=VALUE"),
        (
            {"variables": {"size": {"hunter2": "x"}}},
            "var.size: Invalid value: a number is required",
        ),
        ({"variables": {"size": {}, "sise": 1}}, 'Did you mean "size"'),
        ({"variables": {"size": b"hunter2"}}, "not a bytes"),
        ({"var_files": ["missing.json"]}, "missing.json: Cannot read"),
    ],
)
def test_a_bad_variable_is_refused_without_its_value(given, words):
    with pytest.raises(InputError, match=words) as raised:
        read({"variable": {"size": {"type": "map(number)", "sensitive": True}}}, **given)
    assert "hunter2" not in str(raised.value)


def test_an_undeclared_name_in_a_var_file_is_a_warning(tmp_path):
    folder(tmp_path, m__tf__yaml="variable: {size: {default: 1}}", v__yaml="\nsise: 2")
    (warning,) = gather(tmp_path, read_given(var_files=[tmp_path / "v.yaml"])).warnings
    assert warning.endswith(
        'v.yaml:2: var.sise: The stack declares no such variable. Did you mean "size"?'
    )


def test_requirements_need_no_variable_values(tmp_path):
    assert not has_stack_files(tmp_path)
    main = """
terraform: {required_providers: {toy: {source: registry.terraform.io/Acme/toy, version: ">= 1"}}}
provider: {toy: {version: "< 2"}}
variable: {needed: }
data: {local_file: {a: }}
"""
    assert has_stack_files(folder(tmp_path, m__tf__yml=main))
    found = gather(tmp_path, complete=False).config
    assert {one: found.constraint(one) for one in found.requirements} == {
        "acme/toy": ">= 1, < 2",
        "hashicorp/local": "",
    }


def test_every_planning_case_parses():
    cases = json.loads((Path(__file__).parents[1] / "cases/planning.json").read_text())
    for step in (step for case in cases for step in case["steps"]):
        stack = gather(step["config"]).config
        names = {name for blocks in step["config"]["resource"].values() for name in blocks}
        assert names <= {one.address.name for one in stack.resources.values()}


def test_yaml_is_imported_only_for_yaml():
    code = "import sys, shadowplan.config.gather as p; p.gather({}); "
    code += "sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
