"""What a stack's files can make the client pack, and what expressions then see."""

import json

import pytest

from shadowplan import Client, InputError, ShadowplanError
from shadowplan.addresses import ROOT_INSTANCE
from shadowplan.config.bundle import Bundle
from shadowplan.lifecycle.jobs import Subject
from shadowplan.replay.preview.data_sources import is_plain_look_up
from shadowplan.values.bridge import to_typed
from shadowplan.values.wire_value import plain
from tests.support.toy_stack import evaluation, read


def value(folder, expression, files=()):
    for name, text in {"main.tf": "", **dict(files)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "output.tf").write_text(f'output "it" {{ value = {expression} }}')
    return plain(to_typed(evaluation(read(folder)).output(ROOT_INSTANCE, "it")).value)


@pytest.mark.parametrize("source", ["../outside", "../"])
def test_calling_a_folder_does_not_open_it_unless_it_is_a_module_beside_the_stack(tmp_path, source):
    files = {"main.tf": f'module "m" {{ source = "{source}" }}', "../outside/key": "x"}
    with pytest.raises(InputError, match=r"allow_paths|left out"):
        value(tmp_path / "stack", 'file("../outside/key")', files | {"../above.tf": ""})


def test_a_variable_file_that_is_a_link_to_elsewhere_is_refused(tmp_path):
    (tmp_path / "stack").mkdir()
    (tmp_path / "secret").write_text("a: 1")
    (tmp_path / "stack/a.auto.tfvars.yaml").symlink_to(tmp_path / "secret")
    with pytest.raises(InputError, match="link to outside"):
        value(tmp_path / "stack", "1", {"main.tf": 'variable "a" {}'})


def test_one_allowed_path_is_not_taken_letter_by_letter(fleet, tmp_path):
    (tmp_path / "outside").write_text("x")
    stack = {"output": {"a": {"value": f'${{file("{tmp_path}/outside")}}'}}}
    fleet.worker()
    client = Client(journal_url=fleet.url, key=fleet.key, allow_paths="/srv/x")
    with client, pytest.raises(ShadowplanError, match="allow_paths"):
        client.apply(stack, stack="s").wait()


def test_an_installed_module_sees_its_own_files_and_that_others_are_missing(tmp_path):
    source = "git::https://git.example/m.git"
    manifest = {"Modules": [{"Key": "m", "Source": source, "Dir": ".terraform/modules/m"}]}
    looks = 'fileexists(NO), fileset(path.module, "p/*"), try(file(NO), 1)'
    looks = looks.replace("NO", '"${path.module}/no"')
    files = {
        "main.tf": f'module "m" {{ source = "{source}" }}',
        ".terraform/modules/modules.json": json.dumps(manifest),
        ".terraform/modules/m/main.tf": f'output "o" {{ value = [{looks}] }}',
        ".terraform/modules/m/p/a.json": "",
    }
    assert value(tmp_path, "jsonencode(module.m.o)", files) == '[false,["p/a.json"],1]'


def test_fileset_lists_every_name_or_says_which_it_cannot(tmp_path):
    names = ["a\u202fb.png", "terraform-provider-notes.md"]
    files = {f"site/{name}": "" for name in names}
    assert list(value(tmp_path, 'tolist(fileset("site", "**"))', files)) == names
    with pytest.raises(InputError, match="tfvars is left out"):
        value(tmp_path, 'fileset("site", "*")', {"site/dev.tfvars": ""})


def test_fileset_refuses_a_folder_that_is_left_out_only_if_it_would_look_inside(tmp_path):
    files = {".terraformignore": "deps/\n", "site/a.html": "", "site/deps/b": ""}
    for pattern, names in {"*": ["a.html"], "o*/b": []}.items():
        assert list(value(tmp_path, f'tolist(fileset("site", "{pattern}"))', files)) == names
    for pattern in ("**/b", "*/b", "{a,deps/b}"):
        with pytest.raises(InputError, match="is left out"):
            value(tmp_path, f'fileset("site", "{pattern}")', files)


def test_a_path_from_a_sensitive_value_is_not_shown(tmp_path):
    secret = 'variable "s" {\n sensitive = true\n default = "a,/hunter2"\n}'
    with pytest.raises(InputError, match="sensitive path") as raised:
        value(tmp_path, '[for p in slice(split(",", var.s), 1, 2) : file(p)]', {"main.tf": secret})
    assert "hunter2" not in str(raised.value)


def test_try_catches_an_output_that_a_module_lacks(tmp_path):
    files = {
        "main.tf": 'module "m" {\n source = "./m"\n count = 1\n}',
        "m/main.tf": 'provider "toy" {}',
    }
    assert value(tmp_path, 'try(module.m[0].missing, "else")', files) == "else"
    with pytest.raises(InputError, match='no output "missing"'):
        value(tmp_path, "module.m[0].missing", files)


@pytest.mark.timeout(20)
def test_locals_share_one_allowance(tmp_path):
    large = "".join(f'  a{n} = indent(33000000, "\\n")\n' for n in range(1000))
    with pytest.raises(InputError, match="steps to evaluate"):
        value(tmp_path, "1", {"main.tf": f"locals {{\n{large}}}"})


@pytest.mark.parametrize(
    ("config", "is_read"),
    [
        ({"chart": "chart"}, True),
        ({"chart": "nginx", "repository": "https://charts.example"}, True),
        ({"chart": "oci://charts.example/nginx"}, True),
        ({"chart": "plugin://c.tgz"}, False),
        ({"chart": "c", "repository": "../../outside"}, False),
        ({"chart": "/outside/c", "repository": "https://charts.example"}, False),
        ({"chart": "chart", "dependency_update": True}, False),
    ],
)
def test_a_preview_renders_only_a_chart_of_the_bundle_or_of_a_repository(config, is_read):
    subject = Subject(
        stack="", address="", type="helm_template", source="hashicorp/helm", version="", build=""
    )
    bundle = Bundle({"chart/Chart.yaml": b""}, {})
    assert is_plain_look_up(subject, config, bundle) is is_read
