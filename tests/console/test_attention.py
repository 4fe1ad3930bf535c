"""In a browser: what has gone wrong leads the console, with its reason in place."""

import json
import shlex
from contextlib import suppress
from types import SimpleNamespace

import pytest

from shadowplan import RunFailedError
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.store import Append
from shadowplan.records.events import Effect, Intent, JobEvent
from shadowplan_workers.alerting.links import instance_link, run_link
from tests.support import parts
from tests.support.api import Api
from tests.support.console import Console
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.watching import strict

pytestmark = pytest.mark.browser

CANDIDATE = ("--candidate", "hashicorp/random@3.4.1")
TENANT = """
terraform {
  required_providers { random = "3.1.0" }
}
module "db" { source = "./db" }
resource "terraform_data" "user" {
  count            = 130
  triggers_replace = module.db.id
}
resource "terraform_data" "keys" { for_each = toset(["a  b", "a b", "team \\"blue\\""]) }
"""
DB = """
module "inner" {
  source = "../inner"
  count  = 11
}
resource "random_password" "this" {
  length    = 9
  min_upper = 2
}
output "id" { value = random_password.this.id }
"""


def ended(run):
    with suppress(RunFailedError):
        run.wait()
    return run


def stage(fleet, api):
    client, found = fleet.client, SimpleNamespace(fleet=fleet, api=api)
    fleet.write(DB, "tenant/db/main.tf")
    fleet.write('resource "terraform_data" "a" {}', "tenant/inner/main.tf")
    found.shop = client.apply(fleet.write(TENANT, "tenant/main.tf").parent, stack="shop").wait()

    files = api.stack("bad", "good")
    files["resource"]["terraform_data"] = {
        "after": {"count": 3, "input": "${restapi_object.bad.id}"}
    }
    api.fail("create", "bad", status=400, says="the quota is used up")
    found.failed = ended(client.apply(files, stack="broken"))
    gate = api.hold("create", "slow")
    files = json.loads(json.dumps(files).replace("bad", "slow"))
    found.cancelled = client.apply(files, stack="stopped")
    gate.wait()
    found.cancelled.cancel()
    gate.open()
    ended(found.cancelled)
    wrong = {"resource": {"terraform_data": {"a": {"count": 1, "input": "${[][count.index]}"}}}}
    found.invalid = ended(client.apply(wrong, stack="wrong"))

    for name in ("drifted", "unread"):
        client.apply(strict(api.stack(**{name: {"size": 1}})), stack=name).wait()
    api.objects[api.ids("drifted")[0]]["size"] = 2
    api.fail("read", "unread", status=403)
    client.refresh(stack="drifted").wait()
    found.unread = ended(client.refresh(stack="unread"))
    fleet.run("replay", "shop", *CANDIDATE, code=2)
    client.apply(
        {"resource": {"terraform_data": {"a": {"triggers_replace": 1}}}}, stack="t-1"
    ).wait()
    client.rollout({"resource": {"terraform_data": {"a": {"triggers_replace": 2}}}}, stack="t-*")
    with fleet.journal() as journal:
        Feeds(journal).create_group("staging-build", from_now=True)
    return found


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    plugins = parts.plugin_dir(random=["3.1.0", "3.4.1"], restapi="3.0.0")
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, Api() as api:
        fleet = Fleet(tmp_path_factory.mktemp("estate"), server.url, plugins)
        try:
            fleet.worker()
            found = stage(fleet, api)
            found.console = Console(fleet)
            yield found
        finally:
            fleet.close()


@pytest.fixture
def page(browser, estate):
    page = browser.new_page(base_url=estate.console.url, viewport={"width": 390, "height": 800})
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()


def attention(page):
    page.goto("/")
    return " ".join(page.get_by_label("What needs attention").inner_text().split())


def outcomes(page, run):
    page.goto(run_link(run.id))
    rows = page.locator("section > header:has(.end .badge)").all()
    return {one.locator("a").inner_text(): one.locator(".end .badge").inner_text() for one in rows}


def test_failures_drift_and_what_an_upgrade_would_do_lead_the_page(page):
    told = attention(page)
    assert "random_password would be replaced: min_upper" in told
    assert "ago, on stacks shop" in told and "Nothing needs attention" not in told
    assert "The group staging-build" in page.inner_text("main")
    assert "0 of 1 stack done, 1 held" in page.inner_text("main")
    assert "The roll-out to t-* is held" in told
    assert "The group staging-build has no live shadow" in told
    page.get_by_role("link", name="Objects of drifted have drifted").click()
    assert "restapi_object.drifted has drifted" in page.inner_text("main")
    page.goto("/")
    page.get_by_role("link", name="of 4 stacks failed").click()
    assert page.locator("td.name").all_inner_texts() == ["broken", "stopped", "unread", "wrong"]
    assert "idle" not in page.inner_text("main")


def test_each_change_is_done_failed_or_held_back_with_its_reason(page, estate):
    held = {f"terraform_data.after[{index}]": "held back" for index in range(3)}
    made = {"restapi_object.good": "done"}
    assert outcomes(page, estate.failed) == held | made | {"restapi_object.bad": "failed"}
    assert page.get_by_text("the quota is used up").count() == 2
    assert page.get_by_text("It waits for what failed: restapi_object.bad").count() == 3
    assert (
        outcomes(page, estate.cancelled).items() >= (held | {"restapi_object.slow": "done"}).items()
    )
    assert page.get_by_text("The run was cancelled first").count() >= 3
    page.goto(run_link(estate.invalid.id))
    assert "index" in page.inner_text(".note pre") and not page.locator(".note a").count()
    page.goto(run_link(estate.unread.id))
    assert "1 of 1 could not be checked" in page.inner_text("main")
    assert "No drift was found" not in page.inner_text("main")


def test_keys_and_every_kind_of_id_are_found(page, estate):
    def search(words):
        page.goto("/")
        page.get_by_label("Find an instance").fill(words)
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: not url.endswith("/"))
        return page.inner_text("h1")

    search('team "blue"')
    assert page.locator("td.name").count() == 1
    search("keys a b")
    assert {'terraform_data.keys["a  b"]', 'terraform_data.keys["a b"]'} <= set(
        page.locator("td.name").all_inner_texts()
    )
    for written in (estate.shop.id[4:12], estate.shop.id, estate.shop.plan.id):
        assert search(written) == "Apply of shop"
    assert "terraform_data.user[0]" in search("shop/terraform_data.user[0]@1") + page.inner_text(
        "main"
    )


def test_modules_are_a_tree_in_the_order_of_their_numbers(page):
    page.goto("/stack?name=shop")
    inner = [f"module.inner[{index}]" for index in range(11)]
    assert page.locator(".tree a").all_inner_texts() == ["module.db", *inner]
    page.locator(".tree a").nth(3).click()
    assert "1 instance in module.db.module.inner[2]" in page.inner_text("main")


def test_a_cause_shows_its_cascade_its_place_and_both_sides_on_a_phone(page):
    page.goto("/findings")
    page.get_by_role("link", name="random_password would be replaced").click()
    text = page.inner_text("main")
    assert "db/main.tf:8" in text and "and 110 more" in text
    assert "It follows from module.db.random_password.this" in text
    assert page.locator("section h2").first.inner_text() == "module.db.random_password.this"
    assert page.inner_text("dd.command").endswith("--job shop/module.db.random_password.this")
    assert "Followed by" in page.locator("section").first.inner_text()
    users = page.locator("footer a.mono").all_inner_texts()
    assert users[:12] == [f"terraform_data.user[{index}]" for index in range(12)]
    page.goto("/job?id=shop/module.db.random_password.this@3")
    for url in (page.url, None):
        page.goto(url) if url else page.go_back()
        edges = page.eval_on_selector_all(
            ".values td", "all => all.map(e => e.getBoundingClientRect().right)"
        )
        assert edges and max(edges) <= 390


def test_the_resolve_command_runs_as_it_is_printed(page, estate):
    doubt = Effect(intents={"t": Intent(run="", job="", step="create", unknown=True)})
    address = 'terraform_data.keys["it\'s"]'
    with estate.fleet.journal() as journal:
        journal.append([Append(stack="shop", address=address, event=JobEvent(effect=doubt))])
    page.goto(instance_link(f"shop/{address}"))
    command = shlex.split(page.locator("pre").first.inner_text())
    assert "is resolved" in estate.fleet.run(*command[1:]).stdout


def test_a_narrower_replay_leaves_a_wider_ones_findings_open_and_a_wider_one_closes_them(
    page, estate
):
    fleet, cause = estate.fleet, "random_password would be replaced"
    files = {"terraform": {"required_providers": {"random": "3.1.0"}}}
    fleet.client.apply(files | {"resource": {"random_pet": {"a": {}}}}, stack="calm").wait()
    fleet.run("replay", "calm", *CANDIDATE)
    fleet.run("replay", "--type", "random_pet", *CANDIDATE)
    assert cause in attention(page)

    fleet.run("replay", "shop", "calm", *CANDIDATE, "--ignore", "*=accepted")
    assert cause not in attention(page)
    page.goto("/findings")
    assert cause not in page.inner_text("main")
