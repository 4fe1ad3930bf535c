"""The recorder's readers: of command lines, HCL, HTTP/2, and of calls that could be anyone's."""

import json
from types import SimpleNamespace

import hpack
import pytest

from shadowplan.addresses import parse_address
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.providers.plugin.frames import PREFACE, frame
from shadowplan.settings import Settings
from shadowplan_workers.recorder.matching import CallIndex, hand_out
from shadowplan_workers.recorder.proxy.traffic import Traffic, message_in
from shadowplan_workers.recorder.tool.command import parse_command
from shadowplan_workers.recorder.tool.declarations import ConfigFacts
from shadowplan_workers.recorder.tool.queries import Tool
from shadowplan_workers.recorder.tool.stack_files import read_tools_files

DECOYS = """
  # lifecycle { ignore_changes = all }
  /* } } */
  a = "}${join("}", ["{", "\\"}"])} $${ %{ if true }{%{ endif }"
  b = <<-END
    } lifecycle { ignore_changes = all }
    END
  c = { for k, v in {} : k => v }
  nested {
    lifecycle { ignore_changes = "all" }
  }
"""


def declarations(folder, files, *, tofu=True):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    command = parse_command(["tofu", f"-chdir={folder}", "plan"], {})
    gathered = read_tools_files(command, Settings(), {}, {}, is_tofu=tofu).gathered
    return ConfigFacts(gathered and gathered.config)


def ignoring(listed, before=""):
    return f'resource "t" "n" {{\n{before}\n lifecycle {{\n ignore_changes = {listed}\n }}\n}}\n'


@pytest.mark.parametrize(
    ("line", "environment", "expected"),
    [
        ("tofu apply -var a=b saved", {}, ("apply", "saved", False, [])),
        ("tofu -chdir=x apply -destroy --replace a.b", {}, ("apply", "", True, ["a.b"])),
        ("tofu plan -destroy=false -replace=a.b", {}, ("plan", "", False, ["a.b"])),
        (
            "tofu plan",
            {"TF_CLI_ARGS_plan": "-replace 'a.b[\"c d\"]'"},
            ("plan", "", False, ['a.b["c d"]']),
        ),
        ("tofu destroy", {"TF_CLI_ARGS": "'unclosed"}, ("destroy", "", True, [])),
        ("tofu", {}, ("", "", False, [])),
    ],
)
def test_a_command_line_is_read_as_the_tool_reads_it(line, environment, expected):
    command = parse_command(line.split(), environment)
    found = (command.verb, command.saved_plan, command.destroys, command.values("replace"))
    assert found == expected


def test_a_folder_that_cannot_be_entered_is_left_for_the_tool_to_refuse(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert parse_command(["tofu", f"-chdir={tmp_path}/loop", "plan"], {}).folder.name == "loop"


@pytest.mark.parametrize("state", ['{"version":4}', '{\n  "a": {\n  }\n}', ""])
def test_a_pulled_state_is_found_among_warnings(tmp_path, monkeypatch, state):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".terraform").mkdir()
    (tmp_path / ".terraform/terraform.tfstate").write_text('{"backend": {"type": "s3"}}')
    (tmp_path / "tool").write_text(f"#!/bin/sh\necho 'Warning: {{old}}'\necho '{state}'\necho end")
    (tmp_path / "tool").chmod(0o755)
    assert Tool(parse_command(["./tool", "plan"], {})).state(after=False) == state.encode()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.tf": ignoring("[size]", DECOYS)}, ("size",)),
        ({"a.tf": "\ufeff" + ignoring("[size]", DECOYS).replace("\n", "\r\n")}, ("size",)),
        (
            {"a.tf": ignoring('[\n tags["a,*"], # why\n disk[0].size,\n]')},
            ('tags["a,\\*"]', "disk[0].size"),
        ),
        ({"a.tf": ignoring('["size", disk.0.size]')}, ("size", "disk[0].size")),
        ({"a.tf": ignoring("[tags.Name]")}, ("tags.Name",)),  # The engine passes over it on a map.
        ({"a.tf": ignoring("all")}, "all"),
        ({"z.tf": ignoring("all"), "a_override.tf": ignoring("[size]")}, ("size",)),
        ({"a.tf": ignoring("all"), "a.tofu": ignoring("[size]")}, ("size",)),
        ({"a.tf": "resource t n {\n lifecycle { ignore_changes = [size] }\n}"}, ("size",)),
        ({"a.tf": 'resource "t" "n" { a = "unclosed'}, ()),
        (
            {
                "a.tf.json": json.dumps(
                    {"resource": [{"t": {"n": {"lifecycle": {"ignore_changes": ['tags["k"]']}}}}]}
                )
            },
            ('tags["k"]',),
        ),
    ],
)
def test_ignore_changes_is_read_from_the_files(tmp_path, files, expected):
    found = declarations(tmp_path, files).resource(parse_address("t.n[0]")).lifecycle
    wanted = Lifecycle(ignore_all=True) if expected == "all" else Lifecycle(ignore_changes=expected)
    assert found == wanted


def test_terraform_passes_over_a_tofu_file(tmp_path):
    files = {"a.tf": ignoring("all"), "a.tofu": ignoring("[size]")}
    assert (
        declarations(tmp_path, files, tofu=False)
        .resource(parse_address("t.n"))
        .lifecycle.ignore_all
    )


def test_a_module_instance_finds_its_module(tmp_path):
    files = {
        "a.tf": 'module "a" { source = "./outer" }',
        "outer/a.tf": 'module "b" { source = "../inner" }',
        "inner/a.tf": ignoring("all"),
    }
    address = parse_address('module.a["module.x"].module.b[0].t.n')
    assert declarations(tmp_path, files).resource(address).lifecycle.ignore_all


def test_a_reference_that_is_broken_across_lines_is_no_literal(tmp_path):
    source = (
        'variable "size" {}\nresource "t" "n" {\n size = (var\n.size)\n tags = {\n a = 1\n }\n}'
    )
    declared = declarations(tmp_path, {"a.tf": source}).resource(parse_address("t.n"))
    assert declared.literals == {"tags"}


@pytest.mark.parametrize(
    ("calls", "wanted", "given", "twins"),
    [
        ("xx", {"a": "x", "b": "x"}, {"a": "x", "b": "x"}, []),
        ("xy", {"a": "xy", "b": "x"}, {"a": "y", "b": "x"}, []),
        ("xy", {"a": "xy", "b": "xy"}, {}, ["a", "b"]),
        ("x", {"a": "x", "b": "x"}, {}, ["a", "b"]),
        ("x", {"a": "x", "b": ""}, {"a": "x"}, []),
    ],
)
def test_a_call_is_handed_out_only_where_that_is_no_guess(calls, wanted, given, twins):
    pool = CallIndex((SimpleNamespace(signature=one) for one in calls), lambda one: one.signature)
    options = {who: [b for key in keys for b in pool.at(key)] for who, keys in wanted.items()}
    found, ambiguous = hand_out(options)
    assert ({who: one.signature for who, one in found.items()}, ambiguous) == (given, twins)


@pytest.mark.parametrize("chunk", [1, 7, 10_000])
def test_calls_are_found_however_the_bytes_are_cut(chunk):
    encoder, message = hpack.Encoder(), b"\0\0\0\0\3abc"
    names = ["ReadResource", "OpenEphemeralResource", "ReadResource", "ReadResource", "Stop"]
    sent, answered = PREFACE + frame(4, 0, 0), b""
    for index, name in enumerate(names):
        stream, block = 2 * index + 1, encoder.encode({":path": f"/tfplugin5.Provider/{name}"})
        sent += frame(1, 0, stream, block[:1]) + frame(9, 4, stream, block[1:])
        sent += frame(0, 8, stream, b"\2" + message[:6] + b"\0\0") + frame(
            0, 1, stream, message[6:]
        )
        answered += frame(0, 0, stream, message if name != "Stop" else message[:6])
    traffic = Traffic()
    traffic.opened(1, "hashicorp/random", 0)
    for feed, data in ((traffic.sent, sent), (traffic.answered, answered)):
        for start in range(0, len(data), chunk):
            feed(1, data[start : start + chunk], 1)
    found = [(c.method.name, message_in(c.request), message_in(c.response)) for c in traffic.calls]
    assert found == [("ReadResource", b"abc", b"abc")] * 3 + [("StopProvider", b"abc", None)]
