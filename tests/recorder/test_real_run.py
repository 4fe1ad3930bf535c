"""The real run comes first."""

import json
import os
import pty
import re
import signal
import stat
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from shadowplan.providers.mirror import PLATFORM
from tests.faults.rig import children
from tests.support import firewall
from tests.support.estate import TOOLS, restapi, restapi_object, tool_objects
from tests.support.project import COMMAND
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("stock_tofu")

FILE = """
    variable "content" {}
    resource "local_file" "a" {
      filename = "a.txt"
      content  = var.content
    }
"""
PET = 'resource "random_pet" "a" {}'


@contextmanager
def on_terminal(command, estate):
    """Gives the process, a function to type with, and one that reads up to some text."""
    ours, theirs = pty.openpty()
    quiet = ("TF_IN_AUTOMATION", "TF_INPUT", "TF_CLI_ARGS")
    process = subprocess.Popen(
        ["setsid", "--ctty", *map(str, command)],
        cwd=estate.folder,
        env={name: value for name, value in estate.env.items() if name not in quiet},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)

    def read(until=None):
        shown = b""
        with suppress(OSError):
            while not (until and shown.endswith(until)):
                shown += os.read(ours, 1 if until else 65536)
        return shown

    try:
        yield process, lambda keys: os.write(ours, keys), read
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def start_apply(estate, **options):
    return estate.spawn("apply", "-auto-approve", command=estate.command(), **options)


def descendants(pid):
    found = children(pid, "")
    return found + [below for child in found for below in descendants(child)]


def named(pids, text):
    def command_line(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/cmdline").read_text()
        return ""

    return [pid for pid in pids if text in command_line(pid)]


@pytest.mark.parametrize(("program", "answer"), [(TOOLS[0], b"yes"), (TOOLS[1], b"no")])
def test_prompts_colours_and_the_exit_code_are_as_without_us(estates, program, answer):
    estate = estates(program).init(FILE)

    def converse(command):
        with on_terminal(command, estate) as (process, type_, read):
            shown = b""
            for reply in (b"hello", answer):
                shown += read(b"Enter a value:\x1b[0m \x1b[0m")
                type_(reply + b"\n")
            shown += read()
            return re.sub(rb"after \d+s", b"", shown), process.wait()

    plain, plain_code = converse([estate.tool.binary, "apply"])
    for name in ("a.txt", "terraform.tfstate"):
        (estate.folder / name).unlink(missing_ok=True)
    recorded, code = converse(estate.command("apply"))
    shown, _, note = recorded.partition(b"shadowplan: ")
    assert (shown, code) == (plain, plain_code)
    assert b"\x1b[32m" in shown and note.startswith(b"Recorded ")
    assert list(estate.objects()) == (["local_file.a"] if answer == b"yes" else [])


@pytest.mark.parametrize("sent", ["by the terminal", "to the group", "to us alone"])
def test_one_interrupt_reaches_the_tool_once(estate, api, sent):
    estate.init(restapi(api) + restapi_object("b", "depends_on = [restapi_object.a]"))
    estate.write(restapi_object("c", "depends_on = [restapi_object.b]"), "more.tf")
    gate = api.hold("create", "b")
    with on_terminal(estate.command("apply", "-auto-approve"), estate) as (process, type_, read):
        gate.wait()
        if sent == "by the terminal":
            type_(b"\x03")
        else:
            (os.killpg if sent == "to the group" else os.kill)(process.pid, signal.SIGINT)
        read(b"Gracefully shutting down")
        time.sleep(0.4)  # A second interrupt would come within this time.
        gate.open()
        shown = read()
        assert process.wait() == 1
    assert b"Two interrupts" not in shown
    assert "c" not in api.creates
    assert estate.objects() == tool_objects(estate.tool.state()) != {}


def test_killing_redis_during_an_apply_costs_one_warning(estate, api, tmp_path):
    estate.init(restapi(api) + restapi_object("b", "depends_on = [restapi_object.a]"))
    gate = api.hold("create", "a")
    with RedisServer(tmp_path / "redis") as redis:
        process = start_apply(estate, env={"SHADOWPLAN_JOURNAL_URL": redis.url})
        gate.wait()
        redis.kill()
        gate.open()
        assert process.wait() == 0
    warnings = re.findall(r"shadowplan: .*", process.log.read_text())
    assert len(warnings) == 1 and "cannot be reached" in warnings[0]
    assert api.names() == ["a", "b"] and len(tool_objects(estate.tool.state())) == 2

    estate.record("plan")  # The next recording catches up.
    assert estate.objects() == tool_objects(estate.tool.state())


@pytest.mark.usefixtures("new_interpreters")
def test_the_apply_outlives_the_recorder_and_leaves_nothing_behind(estate, api):
    estate.init(restapi(api) + restapi_object("b", "depends_on = [restapi_object.a]"))
    estate.tool.apply("-target=restapi_object.a")
    gate = api.hold("create", "b")
    process = start_apply(estate)
    gate.wait()
    family = descendants(process.pid)
    tool = named(family, "apply")[0]
    folder = Path(
        re.search(r'"String": "([^"]+)"', Path(f"/proc/{tool}/environ").read_text())[1]
    ).parent
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert all(one.is_socket() for one in folder.iterdir())
    until(lambda: len(named(family, "terraform-provider")) == 1, what="earlier providers to end")
    process.kill()
    process.wait()
    gate.open()
    until(lambda: not folder.exists() and not named(family, "/"), what="the run to end")
    assert len(tool_objects(estate.tool.state())) == 2


@pytest.mark.usefixtures("new_interpreters")
def test_a_provider_that_dies_is_not_replaced_by_an_unconfigured_one(estate, api):
    estate.init(restapi(api) + restapi_object("b"))
    gate = api.hold("create")
    process = estate.spawn("apply", "-auto-approve", "-parallelism=1", command=estate.command())
    gate.wait()
    for pid in named(descendants(process.pid), "terraform-provider"):
        os.kill(pid, signal.SIGKILL)
    assert process.wait() == 1
    shown = process.log.read_text()
    assert shown.count("Plugin did not respond") == 2, shown
    assert "left nothing in the state to name it by" in shown


def test_a_plan_changes_no_file_and_keeps_its_exit_code(estate):
    estate.init(FILE)

    def files():
        return {one: one.is_file() and one.read_bytes() for one in estate.folder.rglob("*")}

    arguments = ("plan", "-detailed-exitcode", "-var=content=x")
    plain, before = estate.tool.run(*arguments, check=False), files()
    done = estate.record(*arguments, code=2)
    assert (done.stdout, done.stderr, files()) == (plain.stdout, plain.stderr, before)
    assert estate.last_run() == {"local_file.a": ["diff:create"]}
    assert estate.states() == {}


@pytest.mark.parametrize("wrong", ["checksum", "version"])
def test_a_provider_that_the_tool_would_refuse_is_still_refused(estate, wrong):
    estate.init(PET)
    if wrong == "checksum":
        lock = estate.folder / ".terraform.lock.hcl"
        lock.write_text(re.sub(r"h1:.{8}", "h1:AAAAAAAA", lock.read_text()))
    else:
        estate.write('terraform {\n required_providers { random = "< 3.0" }\n}', "versions.tf")
    done = estate.apply(code=1, warned=True)
    assert "dependency lock file" in done.stderr
    assert not (estate.folder / "terraform.tfstate").exists()


@pytest.mark.parametrize(
    ("env", "stack", "said"),
    [
        ({"SHADOWPLAN_KEY": "mistyped"}, ["--stack", "shop"], "not a whole key"),
        ({"SHADOWPLAN_LEASE_SECONDS": "soon"}, ["--stack", "shop"], "SHADOWPLAN_LEASE_SECONDS"),
        ({}, [], "Add --stack NAME"),
    ],
)
def test_a_mistake_in_our_settings_does_not_stop_the_run(estate, env, stack, said):
    estate.init(PET)
    done = estate.run("record", *stack, "--", estate.tool.binary, "apply", "-auto-approve", env=env)
    assert done.stderr.count("\n") == 1 and said in done.stderr
    assert list(tool_objects(estate.tool.state())) == ["random_pet.a"]


@pytest.mark.parametrize(
    ("first", "recorded"),
    [
        ("export PLUGIN_CLIENT_CERT=anyone", True),  # As those built on PyPI's `tf`: always TLS.
        ('[ -n "$PLUGIN_CLIENT_CERT" ] || exit 1', True),
        ('grep -q tofu "/proc/$PPID/comm" || exit 1', False),
    ],
)
def test_a_choosy_provider_does_not_break_the_run(estates, tmp_path, first, recorded):
    mirror = firewall.install(tmp_path / "mirror", "firewall", "tests.support.firewall:provider")
    for script in mirror.glob("*/*/*/*/*/*"):
        script.write_text(script.read_text().replace("\n", f"\n{first}\n", 1))
    estate = estates(plugin_dir=mirror).init("""
        terraform {
          required_providers { firewall = { source = "acme/firewall" } }
        }
        resource "firewall_wall" "a" {}
    """)
    estate.apply(warned=not recorded)
    assert list(tool_objects(estate.tool.state())) == ["firewall_wall.a"]
    assert list(estate.objects()) == ["firewall_wall.a"] * recorded


def test_a_mistake_in_the_tools_own_setting_is_not_called_our_bug(estate):
    done = estate.init(PET).apply(env={"TF_REATTACH_PROVIDERS": "[1]"}, code=1, warned=True)
    assert "TF_REATTACH_PROVIDERS is not a JSON object" in done.stderr


def test_on_another_system_the_tool_runs_unrecorded(estate):
    estate.init(PET)
    start = (
        "from shadowplan_workers.recorder import session; "
        "session.OS = 'darwin'; import shadowplan_workers.__main__"
    )
    command = [COMMAND[0], "-c", start, *estate.command("apply", "-auto-approve")[len(COMMAND) :]]
    process = estate.spawn(command=command)
    assert process.wait() == 0 and "Recording needs Linux" in process.log.read_text()
    assert estate.states() == {} and tool_objects(estate.tool.state())


def test_other_commands_just_run_and_a_missing_program_is_an_error(estate):
    assert estate.record("version").stdout.startswith("OpenTofu v")
    assert estate.run("record", "--", "sh", "-c", "exit 7", code=7).text == ""
    assert "Cannot run no-such-tool" in estate.run("record", "no-such-tool", "plan", code=1).stderr


@pytest.mark.parametrize("syntax", ["hcl", "json"])
def test_a_provider_that_the_user_overrides_is_left_alone(estate, syntax):
    estate.init(PET + FILE)
    own = estate.plugin_dir / "registry.opentofu.org/hashicorp/random/3.9.0" / PLATFORM
    settings = Path(estate.env["TF_CLI_CONFIG_FILE"])
    overrides = f'{{\n dev_overrides {{\n "hashicorp/random" = "{own}"\n }}\n'
    settings.write_text(settings.read_text().replace("{\n", overrides, 1))
    if syntax == "json":
        methods = {"dev_overrides": {"hashicorp/random": str(own)}}
        settings.write_text(json.dumps({"provider_installation": [methods]}))
    estate.apply("-var=content=x")
    assert list(estate.objects()) == ["local_file.a"]


def test_providers_get_the_folder_and_environment_of_whoever_asked_for_them(estate, api):
    """Here a wrapper adds a setting, and a provisioner runs the tool again in another folder."""
    estate.write(FILE, "inner/main.tf")
    estate.tool.run("-chdir=inner", "init")
    inner = f"{estate.tool.binary} -chdir=inner apply -auto-approve -var content=inner"
    source = restapi(api, extra=f'provisioner "local-exec" {{ command = "{inner}" }}')
    estate.init(re.sub(r"uri .*", "", source) + FILE)
    wrapper = f'#!/bin/sh\nREST_API_URI={api.url} exec {estate.tool.binary} "$@"'
    estate.write(wrapper, "wrapped").chmod(0o755)
    command = f"{' '.join(COMMAND)} record --stack shop -- ./wrapped apply -auto-approve "
    piped = command + """-var-file=<(echo 'content = "outer"')"""
    subprocess.run(["bash", "-c", piped], cwd=estate.folder, env=estate.env, check=True)
    assert (estate.folder / "inner/a.txt").read_text() == "inner"
    assert estate.objects()["local_file.a"]["content"] == "outer"
    assert api.names() == ["a"]
