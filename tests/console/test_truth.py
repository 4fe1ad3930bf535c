"""In a browser, on a fleet of each test's own: the console never shows green over trouble."""

import os
import shlex
import signal
import time
from contextlib import suppress

import pytest

from shadowplan import RunFailedError
from shadowplan_workers.alerting.links import instance_link, report_link, run_link
from tests.support import parts
from tests.support.console import Console
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

pytestmark = pytest.mark.browser

CALM = "Nothing needs attention"
CANDIDATE = ("--candidate", "hashicorp/random@3.4.1")
ONE = {"resource": {"terraform_data": {"a": {}}}}


@pytest.fixture
def upgradable(tmp_path, redis_url):
    fleet = Fleet(tmp_path, redis_url, parts.plugin_dir(random=["3.1.0", "3.4.1"]))
    fleet.worker()
    yield fleet
    fleet.close()


def old_random(**resources):
    return {"terraform": {"required_providers": {"random": "3.1.0"}}, "resource": resources}


def shown(page, console, path="/"):
    page.goto(console.url + path)
    return " ".join(page.inner_text("main").split())


def ended(run):
    with suppress(RunFailedError):
        run.wait()
    return run


def test_the_only_worker_has_died_in_a_run(page, fleet, api):
    worker, console = fleet.worker(env={"SHADOWPLAN_LEASE_SECONDS": "2"}), Console(fleet)
    gate = api.hold("create", "a")
    fleet.client.apply(api.stack("a"), stack="s")
    gate.wait()
    assert CALM in shown(page, console)
    worker.kill()
    until(lambda: "No worker serves the apply queue" in shown(page, console))


def test_a_targeted_apply_does_not_clear_the_stacks_failure(page, fleet, api):
    fleet.worker()
    console, files = Console(fleet), api.stack("good", "bad")
    api.fail("create", "bad", times=1)
    ended(fleet.client.apply(files, stack="s"))
    fleet.client.apply(files, stack="s", targets=["restapi_object.good"]).wait()
    assert "The last change or refresh of s failed" in shown(page, console)
    fleet.client.apply(files, stack="s").wait()
    assert CALM in shown(page, console)


def test_a_roll_out_that_stopped_says_why_until_it_is_mended(page, fleet, api):
    fleet.worker()
    console = Console(fleet)
    for number in range(3):
        fleet.client.apply(api.stack() | ONE, stack=f"t-{number}").wait()
    files = api.stack("new")
    files["resource"] |= ONE["resource"]
    api.fail("create", times=1, status=400, says="the quota is used up")
    fleet.client.rollout(files, stack="t-*")

    text = shown(page, console)
    assert "The roll-out to t-* has failed, at 0 of 3 stacks" in text
    assert "the quota is used up" in text and "2 not reached" in text
    assert "the quota is used up" in shown(page, console, "/stack?name=t-0")
    fleet.client.rollout(files, stack="t-*")
    text = shown(page, console)
    assert CALM in text and "the quota is used up" not in text


def test_a_group_that_has_tried_nothing_is_no_all_clear_and_a_dead_one_gives_its_command(
    page, upgradable
):
    fleet, console = upgradable, Console(upgradable)
    fleet.client.apply(old_random(random_pet={"a": {}}), stack="shop").wait()
    command = ["shadow", "--group", "next", *CANDIDATE, "--stack", "no  such-*"]
    shadow = fleet.spawn(*command)
    until(lambda: "The group next has tried nothing" in shown(page, console))
    shadow.terminate()
    until(lambda: "The group next has no live shadow" in shown(page, console))
    assert shlex.split(page.locator(".concern code").first.inner_text())[1:] == command


def test_a_group_in_its_first_sweep_says_how_far_it_is(page, upgradable):
    fleet, console = upgradable, Console(upgradable)
    for number in range(10):
        fleet.client.apply(old_random(random_pet={"a": {}}), stack=f"t-{number}").wait()
    waiting = (
        "import os, time\n"
        "def wait(diff):\n"
        "    while diff.stack == 't-9' and not os.path.exists('go'):\n"
        "        time.sleep(0.05)\n"
    )
    fleet.write(waiting, "waiting.py")
    fleet.spawn("shadow", *CANDIDATE, env={"SHADOWPLAN_CUSTOMIZERS": "waiting:wait"})
    until(lambda: "8 of 10 stacks tried" in shown(page, console))
    assert CALM not in shown(page, console)
    fleet.write("", "go")
    until(lambda: CALM in shown(page, console))


def test_production_sees_that_stagings_group_is_dead_and_behind(page, fleet, tmp_path):
    fleet.worker()
    console = Console(fleet)
    with RedisServer(tmp_path / "findings") as findings:
        fleet.run("groups", "create", "next", env={"SHADOWPLAN_FINDINGS_URL": findings.url})
    fleet.client.apply(ONE, stack="s").wait()

    text, metrics = shown(page, console), console.metrics()
    lag = int(metrics["shadowplan_shadow_lag_jobs", "next"])
    assert lag > 0 and metrics["shadowplan_shadows", "next"] == 0
    assert "The group next has no live shadow" in text and f"Shadow lag, in jobs {lag}" in text


def test_a_cascade_is_counted_as_replay_counts_it(page, upgradable):
    fleet, console = upgradable, Console(upgradable)
    source = "${random_password.db.id}"
    files = old_random(
        random_password={"db": {"length": 9, "min_upper": 2}},
        terraform_data={
            "replaced": {"count": 2, "triggers_replace": source},
            "updated": {"count": 4, "input": source},
        },
    )
    fleet.client.apply(files, stack="shop").wait()
    headline = fleet.run("replay", *CANDIDATE, code=2).stdout.splitlines()[0]
    assert "3 of 7 instances would be replaced" in headline and "4 would be updated" in headline
    assert headline in shown(page, console)
    assert "3 would be replaced; 4 would be updated" in shown(page, console, "/findings")


def test_what_is_not_covered_is_named(page, upgradable):
    fleet, console = upgradable, Console(upgradable)
    fleet.client.apply(old_random(random_pet={"a": {}}), stack="shop").wait()
    fleet.client.push_state(fleet.client.state("shop"), stack="pushed").wait()
    fleet.run("replay", *CANDIDATE, code=1)
    shown(page, console, report_link("replay hashicorp/random@3.4.1"))
    page.get_by_role("link", name="pushed/random_pet.a").click()
    assert page.inner_text("h1") == "pushed"


def test_a_failed_run_shows_what_each_change_waits_for_and_no_output_that_was_not_saved(
    page, fleet, api
):
    fleet.worker()
    files = api.stack("first", "second", "good")
    files["resource"]["terraform_data"] = {
        f"after_{name}": {"input": f"${{restapi_object.{name}.id}}"} for name in ("first", "second")
    }
    files["output"] = {
        f"of_{name}": {"value": f"${{restapi_object.{name}.id}}"} for name in ("first", "good")
    }
    for name in ("first", "second"):
        api.fail("create", name)
    text = shown(page, Console(fleet), run_link(ended(fleet.client.apply(files, stack="s")).id))

    for name in ("first", "second"):
        assert f"It waits for what failed: restapi_object.{name}." in text
    outputs = page.locator("section", has_text="Outputs")
    assert "of_good" in outputs.locator("pre").inner_text()
    assert "of_first" not in outputs.locator("pre").inner_text()
    assert "Not saved The run did not get as far as of_first" in text
    page.get_by_role("link", name="Held back 2").click()
    listed = page.locator("section > header a.mono").all_inner_texts()
    assert listed == ["terraform_data.after_first", "terraform_data.after_second"]


def provisioned(command):
    return {
        "resource": {
            "terraform_data": {"a": {"provisioner": [{"local-exec": {"command": command}}]}}
        }
    }


def test_a_change_runs_while_its_provisioner_does_and_a_reload_keeps_what_is_typed(page, fleet):
    fleet.worker(env={"SHADOWPLAN_ALLOW_PROVISIONERS": "true"})
    console, go = Console(fleet), fleet.folder / "go"
    script = f"touch {go}.not; until [ -e {go} ]; do sleep 0.05; done; echo dias | rev; exit 7"
    run = fleet.client.apply(provisioned(script), stack="s")
    until(go.with_suffix(".not").exists)
    page.clock.install()
    shown(page, console, run_link(run.id))
    assert page.inner_text("section > header .end .badge") == "running"

    page.get_by_label("Filter addresses").fill("half typ")
    go.touch()
    ended(run)
    page.clock.run_for(11_000)
    assert page.get_by_label("Filter addresses").input_value() == "half typ"
    page.get_by_label("Filter addresses").fill("")
    page.get_by_label("Filter addresses").blur()
    page.clock.run_for(5_000)
    page.get_by_text("The command exited with status 7").first.wait_for()
    assert "output are withheld" in page.inner_text("main")
    assert "said" not in page.inner_text("main") and "dias" not in page.inner_text("main")


def test_a_worker_that_refuses_provisioners_is_named_as_the_reason(page, fleet):
    fleet.worker()
    run = ended(fleet.client.apply(provisioned("true"), stack="s"))
    assert "this worker refuses them" in shown(page, Console(fleet), run_link(run.id))


def test_depends_on_leads_to_the_instances_inside_a_for_each_module(page, fleet):
    fleet.worker()
    fleet.write('module "m" {\n source = "./m"\n for_each = toset(["x"])\n}', "main.tf")
    blocks = 'resource "terraform_data" "a" {}\nresource "terraform_data" "ab" {}\n'
    fleet.write(blocks + 'resource "terraform_data" "b" { input = terraform_data.a.id }', "m/m.tf")
    fleet.run("apply", "--stack", "s", "--auto-approve")
    shown(page, Console(fleet), instance_link('s/module.m["x"].terraform_data.b'))
    page.get_by_role("link", name="module.m.terraform_data.a").click()
    assert page.locator("td.name.mono > a").all_inner_texts()[-1:] == [
        'module.m["x"].terraform_data.a'
    ]
    assert "1 instance of" in page.inner_text("main")


def test_runs_say_who_asked_and_why_and_are_filtered_by_stack(page, fleet):
    fleet.worker()
    fleet.write(ONE)
    for stack in ("first", "second"):
        fleet.run("apply", "--stack", stack, "--auto-approve", "--message", f"for the {stack}")
    shown(page, Console(fleet), "/runs")
    page.get_by_label("Only this stack").fill("first")
    page.keyboard.press("Enter")
    page.wait_for_url("**stack=first")
    assert "for the first" in page.inner_text("main")
    assert "for the second" not in page.inner_text("main")


def test_a_redis_that_hangs_gives_a_503_within_five_seconds(page, tmp_path):
    with RedisServer(tmp_path) as server:
        fleet = Fleet(tmp_path / "fleet", server.url)
        try:
            console = Console(fleet)
            os.kill(server.process.pid, signal.SIGSTOP)
            began = time.monotonic()
            assert page.goto(console.url).status == 503
            assert time.monotonic() - began < 5
            assert console.metrics() == {
                ("shadowplan_up", "journal"): 0,
                ("shadowplan_up", "findings"): 0,
            }
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
            fleet.close()
