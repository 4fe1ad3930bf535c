import os
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from shadowplan.lifecycle import provider as calls
from shadowplan.lifecycle.provider import CallFailed
from shadowplan.providers.catalog import Build
from shadowplan.providers.plugin import launch, process
from shadowplan.providers.pool import ProviderPool
from shadowplan.values.codec import NULL
from tests.support.api import Api
from tests.support.waiting import running


@pytest.fixture
def new_pool(tmp_path):
    with ExitStack() as stack:
        yield lambda **limits: stack.enter_context(ProviderPool(cache=tmp_path, **limits))


@pytest.fixture
def api():
    with Api() as api:
        yield api


@pytest.fixture
def threads(api):
    with ThreadPoolExecutor(16) as executor:
        yield executor
        api.reset_rules()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def encode(schema, values):
    return schema.codec.encode(dict.fromkeys(schema.block.type.attributes) | values)


def lease(pool, build, key="", **settings):
    def configure(provider):
        config = encode(pool.schemas(build).provider, settings)
        assert provider.call(calls.CONFIGURE, {"config": config}) == {}
        return key

    return pool.lease(build, key, configure)


def pid_of(pool, build, key=""):
    with lease(pool, build, key) as (provider, _):
        return provider.pid


def create(provider, schema, type_name, values):
    config = encode(schema, values)
    request = {"type_name": type_name, "prior_state": NULL, "config": config}
    plan = provider.call(calls.PLAN, request | {"proposed_new_state": config})
    answer = provider.call(calls.APPLY, request | plan)
    assert not answer.get("diagnostics")
    return schema.codec.decode(answer["new_state"])


def create_object(pool, build, api, name):
    with lease(pool, build, api.url, **api.provider()) as (provider, _):
        schema = pool.schemas(build).resource("restapi_object")
        return provider.pid, create(provider, schema, "restapi_object", api.resource(name))["id"]


def script(tmp_path, text, mode=0o755):
    path = tmp_path / "provider"
    path.write_text(text)
    path.chmod(mode)
    return Build("acme/script", "1.0.0", "script", (str(path),))


@pytest.mark.parametrize("name", ["random", "old"])
def test_a_protocol_5_provider_creates_and_leaves_nothing_behind(new_pool, builds, name):
    pool = new_pool()
    with lease(pool, builds[name]) as (provider, _):
        schema = pool.schemas(builds[name]).resource("random_pet")
        assert create(provider, schema, "random_pet", {"length": 3})["id"].count("-") == 2
        folder = Path(provider.address.removeprefix("unix:")).parent
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert provider.protocol == 5 and '"trace"' not in provider.output
    pool.close()
    assert not running(provider.pid) and not folder.exists()
    with pytest.raises(CallFailed, match="shutting down"):
        pid_of(pool, builds[name])


def test_diagnostics_and_flags_come_through(new_pool, builds):
    pool = new_pool()
    schema = pool.schemas(builds["random"]).resource("random_password")
    request = {"type_name": "random_password", "config": encode(schema, {"length": 0})}
    with lease(pool, builds["random"]) as (provider, _):
        found = provider.call(calls.VALIDATE, request)["diagnostics"]
    assert {(one["severity"], *one["path"]) for one in found} == {("error", "length")}
    assert schema.block.attributes["result"].sensitive and schema.plan_destroy
    assert not pool.schemas(builds["old"]).resource("random_password").plan_destroy


def test_the_process_that_gave_the_schemas_is_the_first_to_be_configured(new_pool, builds):
    pool = new_pool()
    pool.schemas(builds["random"])
    [spare] = pool.processes()
    assert pid_of(pool, builds["random"], "a") == spare.pid != pid_of(pool, builds["random"], "b")


@pytest.mark.parametrize(("name", "calls_made"), [("random", 1), ("old", 2)])
def test_cached_schemas_need_no_process_and_no_call_unless_the_provider_does(
    new_pool, builds, name, calls_made
):
    first = new_pool().schemas(builds[name]).resource("random_pet")
    pool = new_pool()
    assert pool.schemas(builds[name]).resource("random_pet") == first and not pool.processes()
    pid_of(pool, builds[name])
    assert [one.calls for one in pool.processes()] == [calls_made]


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_schema_cache_is_fetched_again(new_pool, builds, tmp_path, kept):
    new_pool().schemas(builds["random"])
    [cached] = tmp_path.glob("schemas*/*")
    os.truncate(cached, kept)
    assert "random_pet" in new_pool().schemas(builds["random"]).resource_names


def test_threads_share_one_process_per_configuration(new_pool, builds, api, threads):
    pool, gate = new_pool(), api.hold("create")
    with Api() as other:
        work = [threads.submit(create_object, pool, builds["restapi"], api, n) for n in "abcd"]
        gate.wait(4)
        other_pid, _ = create_object(pool, builds["restapi"], other, "z")
        gate.open()
        [pid] = {one.result()[0] for one in work}
        assert (api.names(), api.peak, other.names()) == (list("abcd"), 4, ["z"])
    assert pid != other_pid
    assert {one.leases for one in pool.processes()} == {0}


def test_a_process_whose_configure_fails_is_not_kept(new_pool, builds):
    pool, seen = new_pool(max_processes=1), []

    def refuse(provider):
        seen.append(provider.pid)
        raise ValueError("bad credentials")

    with pytest.raises(ValueError, match="bad"), pool.lease(builds["random"], "", refuse):
        pass
    assert not running(seen[0])
    assert pid_of(pool, builds["random"]) != seen[0]


@pytest.mark.parametrize("limit", ["max_calls", "max_age_seconds", "max_memory_mb"])
def test_recycling_lets_a_call_in_flight_finish(new_pool, builds, api, threads, limit):
    pool = new_pool(**{limit: 0.001})
    gate = api.hold("create", "slow")
    slow = threads.submit(create_object, pool, builds["restapi"], api, "slow")
    gate.wait()
    new_pid, _ = create_object(pool, builds["restapi"], api, "quick")
    assert [one.retiring for one in pool.processes()] == [True, False]
    gate.open()
    old_pid, id_ = slow.result()
    assert api.ids("slow") == [id_] and old_pid != new_pid and not running(old_pid)


def test_a_worn_process_serves_on_while_there_is_no_room_for_another(new_pool, builds):
    pool = new_pool(max_processes=1, max_calls=1)
    with lease(pool, builds["random"]) as (provider, _):
        assert pid_of(pool, builds["random"]) == provider.pid
    assert pid_of(pool, builds["random"]) != provider.pid


def test_an_idle_worn_process_ends_unasked(new_pool, builds, monkeypatch):
    monkeypatch.setattr("shadowplan.providers.pool._TIDY_SECONDS", 0.01)
    pid = pid_of(new_pool(max_calls=1), builds["random"])
    eventually(lambda: not running(pid))


def test_at_the_cap_the_longest_idle_process_makes_room(new_pool, builds):
    pool = new_pool(max_processes=2)
    pids = [pid_of(pool, builds["random"], key) for key in "abac"]
    assert [one.config_key for one in pool.processes()] == ["a", "c"]
    assert pids[0] == pids[2] and not running(pids[1])


def test_at_the_cap_a_lease_waits_for_a_busy_process(new_pool, builds, threads):
    pool = new_pool(max_processes=1)
    with lease(pool, builds["random"], "a") as (provider, _):
        waiting = threads.submit(pid_of, pool, builds["random"], "b")
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
    assert waiting.result() != provider.pid


def test_under_churn_no_call_fails_and_no_configuration_is_mixed(new_pool, builds, threads):
    pool, build = new_pool(max_processes=3, max_calls=20), builds["random"]
    schema, keys, lock = pool.schemas(build).resource("random_id"), {}, threading.Lock()

    def job(number):
        key = str(number // 10 % 5)
        with lease(pool, build, key) as (provider, configured), lock:
            assert keys.setdefault(provider.pid, key) == key == configured
            assert len(pool.processes()) <= 3
            return create(provider, schema, "random_id", {"byte_length": 8})["hex"]

    assert len(set(threads.map(job, range(150)))) == 150
    assert len(keys) > 5


def test_a_death_in_a_call_counts_as_sent_and_the_process_is_replaced(
    new_pool, builds, api, threads
):
    pool, gate = new_pool(), api.hold("create", "a", after=True)
    work = threads.submit(create_object, pool, builds["restapi"], api, "a")
    gate.wait()
    [doomed] = pool.processes()
    os.kill(doomed.pid, signal.SIGQUIT)
    with pytest.raises(CallFailed, match=r"during ApplyResourceChange \(UNAVAILABLE\)") as failed:
        work.result()
    assert failed.value.sent and "goroutine" in failed.value.output
    assert "goroutine" not in str(failed.value)
    assert create_object(pool, builds["restapi"], api, "b")[0] != doomed.pid
    assert api.creates == {"a": 1, "b": 1}


def test_a_call_to_a_process_known_dead_was_not_sent(new_pool, builds):
    with lease(new_pool(), builds["random"]) as (provider, _):
        os.kill(provider.pid, signal.SIGKILL)
        eventually(lambda: not provider.alive)
        with pytest.raises(CallFailed, match="killed by signal 9 before") as failed:
            provider.call(calls.APPLY, {})
    assert not failed.value.sent


def test_only_an_apply_has_no_deadline(new_pool, builds, monkeypatch):
    pool = new_pool()
    schema = pool.schemas(builds["time"]).resource("time_sleep")
    config = encode(schema, {"create_duration": "200ms"})
    request = {"type_name": "time_sleep", "config": config, "planned_state": config}
    with lease(pool, builds["time"]) as (provider, _):
        monkeypatch.setattr(process, "CALL_SECONDS", 0.05)
        assert "diagnostics" not in provider.call(calls.APPLY, request | {"prior_state": NULL})
        os.kill(provider.pid, signal.SIGSTOP)
        eventually(lambda: ") T " in Path(f"/proc/{provider.pid}/stat").read_text())
        with pytest.raises(CallFailed, match="DEADLINE_EXCEEDED"):
            provider.call(calls.READ, request)
        os.kill(provider.pid, signal.SIGCONT)
        monkeypatch.undo()
    assert pid_of(pool, builds["time"]) != provider.pid


def test_closing_lets_a_call_in_flight_finish(new_pool, builds, api, threads):
    pool, gate = new_pool(), api.hold("create")
    work = threads.submit(create_object, pool, builds["restapi"], api, "a")
    gate.wait()
    pool.close()
    gate.open()
    pid, id_ = work.result()
    assert api.ids("a") == [id_] and not running(pid)


@pytest.mark.parametrize(
    ("text", "mode", "message"),
    [
        ("\x7fELF cut short", 0o755, "Exec format error"),
        ("#!/bin/sh\n", 0o644, "Permission denied"),
        ("#!/bin/sh\necho hunter2; exit 3", 0o755, "exited with status 3 before it announced"),
        ("#!/bin/sh\nsleep 600 & exit 4", 0o755, "exited with status 4"),
        ("#!/bin/sh\necho '1|4|unix|/nowhere|grpc|'; sleep 600", 0o755, "speaks protocol 4"),
        ("#!/bin/sh\necho '1|5|unix|/nowhere|netrpc'; sleep 600", 0o755, "over gRPC is needed"),
        (f"#!/bin/sh\necho '1|6|unix|/nowhere|grpc|{'A' * 80}'; sleep 600", 0o755, "set up TLS"),
    ],
)
def test_a_broken_binary_is_reported_and_takes_no_room(new_pool, tmp_path, text, mode, message):
    pool = new_pool(max_processes=1)
    for _ in range(2):
        with pytest.raises(CallFailed, match=rf"acme/script 1\.0\.0 .*{message}") as failed:
            pool.schemas(script(tmp_path, text, mode))
    assert not failed.value.sent and "hunter2" not in str(failed.value)
    assert ("hunter2" in failed.value.output) == ("hunter2" in text)


@pytest.mark.parametrize(
    "first",
    [
        '[ -n "$PLUGIN_CLIENT_CERT" ] || exit 1',
        ': "${PLUGIN_CLIENT_CERT:=nobody}"; export PLUGIN_CLIENT_CERT',
    ],
    ids=["exits", "trusts nobody"],
)
def test_a_provider_that_insists_on_our_certificate_gets_it(new_pool, builds, tmp_path, first):
    pool = new_pool()
    build = script(tmp_path, f"#!/bin/sh\n{first}\nexec {builds['random'].command[0]}")
    values = {"length": 2, "keepers": {"large": "x" * 3_000_000}}
    with lease(pool, build) as (provider, _):
        made = create(provider, pool.schemas(build).resource("random_pet"), "random_pet", values)
    assert made["keepers"] == values["keepers"]


def test_a_binary_that_never_announces_itself_is_given_up(new_pool, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "START_SECONDS", 0.1)
    with pytest.raises(CallFailed, match="did not announce itself"):
        new_pool().schemas(script(tmp_path, "#!/bin/sh\nsleep 600"))


def test_a_noisy_provider_is_drained_and_only_the_tail_kept(new_pool, builds, tmp_path):
    noise = "yes chatter | head -c 300000"
    text = f"#!/bin/sh\n{noise}; {noise} >&2; exec {builds['random'].command[0]}"
    with lease(new_pool(), script(tmp_path, text)) as (provider, _):
        assert "chatter" in provider.output and len(provider.output) < 40_000


def test_what_a_provider_prints_after_its_start_is_drained_too(new_pool, builds, api):
    pool, build = new_pool(), builds["restapi"]
    values = api.resource("a", filler="x" * 200_000) | {"debug": True}
    with lease(pool, build, **api.provider(debug=True)) as (provider, _):
        create(provider, pool.schemas(build).resource("restapi_object"), "restapi_object", values)
        eventually(lambda: "xxxx" in provider.output)


def test_a_provider_inherits_all_but_our_secrets_in_a_session_of_its_own(new_pool, builds):
    private = dict.fromkeys(["SHADOWPLAN_KEY", "SENTRY_DSN", "CELERY_BROKER_URL"], "hunter2")
    environment = private | {"TF_LOG_SDK_PROTO_DATA_DIR": "hunter2", "TF_VAR_a-b": "kept"}
    environment |= {"SENTRY_AUTH_TOKEN": "kept", "SENTRY_BASE_URL": "kept"}
    pid = pid_of(new_pool(environment=environment), builds["random"])
    inherited = Path(f"/proc/{pid}/environ").read_text()
    assert "hunter2" not in inherited and inherited.count("=kept") == 3
    assert os.getsid(pid) == pid and os.readlink(f"/proc/{pid}/cwd") == os.getcwd()


WORKER = """
import os, sys, threading
from shadowplan.providers.plugin.process import PluginProcess
started = []
thread = threading.Thread(target=lambda: started.append(PluginProcess(sys.argv[1:], {}, "p")))
thread.start()
thread.join()
assert started[0].call("GetProviderSchema", {})
print(started[0].pid, started[0].address, flush=True)
sys.stdin.read()
"""


def test_providers_outlive_their_thread_and_die_with_a_killed_worker(builds):
    command = [sys.executable, "-c", WORKER, *builds["random"].command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as worker:
        pid, address = worker.stdout.readline().split()
        assert running(pid)
        os.killpg(worker.pid, signal.SIGKILL)
    folder = Path(address.removeprefix("unix:")).parent
    eventually(lambda: not running(pid) and not folder.exists())


def test_a_deep_temporary_folder_does_not_break_the_socket(new_pool, builds, tmp_path, monkeypatch):
    deep = tmp_path / ("deep" * 30)
    deep.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    pool = new_pool(environment={"TMPDIR": str(deep)})
    assert running(pid_of(pool, builds["random"])) and running(pid_of(pool, builds["old"]))
