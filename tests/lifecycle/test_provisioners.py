import os
import signal
import subprocess
import sys
from itertools import islice

import pytest
from msgspec.structs import replace

from shadowplan import UNKNOWN, InputError
from shadowplan.fleet.queue.model import JobReport
from shadowplan.lifecycle.jobs import Provisioning, ProvisionJob
from shadowplan.lifecycle.provider import APPLY, PROVISION
from shadowplan.provisioners import MAX_OUTPUT, WITHHELD, Provisioners
from shadowplan.sdk import Provisioner
from shadowplan.service.printed import public_text
from shadowplan.values.codec import Codec
from shadowplan.values.from_plain import from_plain
from shadowplan.values.types import DYNAMIC
from tests.support.machines import Bench, said
from tests.support.waiting import running, until


def block(name="local-exec", sensitive=False, go_on=False, **config):
    encoded = Codec(DYNAMIC).encode(from_plain(DYNAMIC, config))
    return Provisioning(name=name, config=encoded, sensitive=sensitive, continue_on_failure=go_on)


def provision(*blocks, bench=None):
    bench = bench or Bench()
    created = bench.apply("create", bench.diff(None, {}), {}, unprovisioned=True).object
    assert created.tainted
    return bench.run(ProvisionJob, stored=created, provisioners=blocks)


def test_local_exec_takes_its_settings_and_not_our_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("SHADOWPLAN_KEY", "the-key")
    code = "import os; print(os.getcwd(), os.environ['N'], os.environ.get('SHADOWPLAN_KEY'))"
    settings = {"environment": {"N": 5}, "working_dir": str(tmp_path)}
    result = provision(block(command=code, interpreter=[sys.executable, "-c"], **settings))
    assert (result.output, result.object.tainted) == (f"{tmp_path} 5 None\n", False)


def test_credentials_from_the_environment_are_scrubbed_from_output(monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", "hvs.hunter2")
    monkeypatch.setenv("VAULT_TOKEN_NAME", "terraform")
    result = provision(block(command="echo $VAULT_TOKEN $VAULT_TOKEN_NAME; false"))
    assert result.output == "(sensitive value) terraform\n"
    assert "hvs." not in repr(result)


WORKER = """
from shadowplan.provisioners import LocalExec
LocalExec().provision({"command": "sleep 600 >&- 2>&- & echo $!"}, print)
LocalExec().provision({"command": "echo $$; sleep 600"}, print)
"""


def test_a_command_dies_with_its_worker_but_what_an_ended_one_left_running_stays():
    with subprocess.Popen([sys.executable, "-uc", WORKER], stdout=subprocess.PIPE) as worker:
        left, command = map(int, islice(filter(bytes.strip, worker.stdout), 2))
        worker.kill()
    until(lambda: not running(command), what="the command to die")
    assert running(left)
    os.kill(left, signal.SIGKILL)


def test_a_failure_leaves_the_taint_and_stops_later_provisioners():
    result = provision(block(command="echo oops >&2; exit 3"), block(command="echo later"))
    assert (result.object.tainted, result.output) == (True, "oops\n")
    assert "status 3" in said(result) and "Command: echo oops" in said(result)


@pytest.mark.parametrize(("quiet", "shown"), [(True, False), ("True", False), ("no", True)])
def test_quiet_is_read_as_yaml_writes_a_bool(quiet, shown):
    message = said(provision(block(command="exit 3", quiet=quiet)))
    assert ("status 3" in message, "Command:" in message) == (True, shown)


def test_on_failure_continue_turns_the_error_into_a_warning():
    result = provision(block(command="false", go_on=True), block(command="echo later"))
    assert (result.object.tainted, result.output) == (False, "later\n")
    assert [one.severity for one in result.diagnostics] == ["warning"]


def test_a_sensitive_config_withholds_the_output_and_the_command():
    result = provision(block(command="echo hunter2; false", sensitive=True))
    assert (result.output, "hunter2" in repr(result), "status 1" in said(result)) == (
        WITHHELD,
        False,
        True,
    )


def test_only_the_end_of_a_long_output_is_kept():
    output = provision(block(command=r"yes | head -n 200000; printf '\377end'")).output
    assert len(output) < MAX_OUTPUT + 100 and output.endswith("\ufffdend")


@pytest.mark.parametrize("config", [{"working_dir": "/no/such"}, {"environment": {"A": "\0"}}])
def test_a_command_that_cannot_start_is_an_error(config):
    assert "could not start" in said(provision(block(command="true", **config)))


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (block(command=UNKNOWN, environment={"A": UNKNOWN}), ""),
        (block(), 'needs a "command"'),
        (block(comand="x"), 'Did you mean "command"'),
        (block(command=["x"]), '"command" must be a string'),
        (block(command="x", interpreter="bash"), "a list of strings"),
        (block(command="x", quiet="hush"), '"quiet" must be true or false'),
        (block("remote-exec"), "is not supported"),
        (block("chef"), "has only local-exec"),
    ],
)
def test_a_diff_validates_provisioners_and_runs_none(one, message):
    bench = Bench()
    result = bench.diff(None, {}, provisioners=(one,))
    assert (message in said(result), result.change is None) == (True, bool(message))
    assert PROVISION not in bench.methods


def test_a_worker_that_does_not_allow_provisioners_runs_none(tmp_path):
    bench, one = Bench(), block(command=f"touch {tmp_path}/ran")
    bench.provisioners = Provisioners(allowed=False)
    assert "allow_provisioners" in said(bench.diff(None, {}, provisioners=(one,)))
    assert "allow_provisioners" in said(provision(one, bench=bench))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("command", "tainted", "methods"),
    [("true", False, [PROVISION, APPLY]), ("false", False, [PROVISION]), ("false", True, [APPLY])],
)
def test_a_failed_destroy_provisioner_prevents_the_destroy(command, tainted, methods):
    bench = Bench()
    planned = bench.diff(replace(bench.create(), tainted=tainted), None)
    result = bench.apply("delete", planned, provisioners=(block(command=command),))
    assert (bench.methods, result.object is None) == (methods, APPLY in methods)


class Announce(Provisioner):
    def provision(self, config, output):
        output(config["text"])
        raise RuntimeError(config["text"][:4])


def test_a_provisioner_from_the_settings_is_called_and_kept_discreet():
    bench = Bench()
    bench.provisioners = Provisioners(True, {"announce": f"{__name__}:Announce"})
    assert provision(block("announce", text="hello"), bench=bench).output == "hello"
    hidden = provision(block("announce", sensitive=True, text="hunter2"), bench=bench)
    assert "hunt" not in repr(hidden) and "RuntimeError" in said(hidden)
    with pytest.raises(InputError, match=r"must be a shadowplan\.sdk\.Provisioner"):
        Provisioners(True, {"odd": "os:getcwd"})


def test_the_output_in_a_report_of_an_earlier_release_is_withheld_though_nothing_marks_it():
    said = "a.b: Provisioner local-exec failed\n  It exited.\n  Command: mint\n  Output: minted"
    report = JobReport(job="provision::a.b", status="failed", message=said)
    shown = public_text(report, said)
    assert "It exited." in shown and "mint" not in shown
