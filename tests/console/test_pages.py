import html
import re

import pytest

from shadowplan.service.backend import Backend
from shadowplan.service.local import LocalService
from shadowplan.settings import load_settings
from shadowplan_workers.alerting.links import instance_link, link, run_link
from shadowplan_workers.console.pages import PAGES
from tests.support.console import Console
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

SHADOW_ACL = [
    *("on", ">word", "-@all", "+hello", "+ping"),
    "(%R~sp:journal:* +smembers +hget +hmget +hkeys +hlen +hscan +xrange)",
    "(~sp:feed:* +xrange +xinfo|stream +xinfo|groups +xpending)",
    "(%R~sp:shadow:* +hget +hmget +hgetall +hkeys +smembers)",
]


def is_one_of_many(path):
    return "random_pet.web" in path and "%5B0%5D" not in path


@pytest.fixture(scope="module")
def pages(site):
    return site.console.crawl(skip=is_one_of_many)


def test_every_link_leads_to_a_page_of_this_host_and_every_page_is_linked(pages):
    assert {path: page.status for path, page in pages.items() if page.status != 200} == {}
    assert all(re.match(r"/(?!/)", path) for path in pages)
    assert {path[1:].partition("?")[0] for path in pages} >= set(PAGES)


def test_no_page_holds_a_secret(site, pages):
    sources = {path: html.unescape(page.source) for path, page in pages.items()}
    assert [path for path, text in sources.items() if any(s in text for s in site.secrets)] == []
    masked = {path.partition("?")[0] for path in sources if "(sensitive value)" in sources[path]}
    assert masked >= {"/instance", "/job", "/run"}


def test_markup_and_direction_marks_stay_text(site, pages):
    assert not any(
        "<img src=x" in page.source or "\u202e" in page.source for page in pages.values()
    )
    showing = {path.partition("?")[0] for path, page in pages.items() if site.markup in page.text}
    assert showing >= {"/stacks", "/stack", "/instance", "/job", "/run", "/report", "/cause"}
    assert "<img src=x" not in site.console.get(link("search", q=f'">{site.markup}')).source


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/", "The outcome of 1 create is unknown"),
        ("/", "The group next has no live shadow 1 job waiting"),
        ("/", "2 of 4 instances would be replaced with hashicorp/random@3.4.1"),
        ("/", "blind skipped everything"),
        ("/search?q=SHOP+password", "1 instance "),
        ("/search?q=*", "No instance matches"),
        ("/search?show=unknown", "random_pet.lost shop outcome unknown"),
        ("/stack?name=many", "1 to 50 of 60"),
        ("/stack?name=many&page=999", "51 to 60 of 60"),
        ("/stack?name=many&page=-1%00", "1 to 50 of 60"),
        ("/stack?name=many&q=%5B5", "11 instances"),
        ("/stack?name=shop", "5 instances"),
        ("/instance?id=shop/random_pet.lost", "shadowplan resolve random_pet.lost --stack shop"),
        ("/instance?id=shop/random_password.db", "result (sensitive value)"),
        ("/instance?id=shop/local_file.motd", "Refresh drift"),
        ("/instance?id=pushed/random_password.db", "The values are not shown"),
        ("/job?id=shop/local_file.motd@1", 'content null "hello" "hello" "hello"'),
        ("/job?id=shop/random_pet.lost@2", "Not shown: output, planned_private"),
    ],
)
def test_a_page_says_what_the_journal_holds(site, path, said):
    assert said in site.console.get(path).text


@pytest.mark.parametrize(
    "path",
    [
        *("/nothing", "/templates/base.html", "/stack", "/stack?name=%FF", "/instance?id=shop"),
        *("/run?id=x", f"/run?id=run-{'0' * 20}", "/report?id=gone", "/cause?report=next&id=1"),
        *("/job?id=shop/local_file.motd@2", f"/job?id=shop/local_file.motd@{'9' * 30}", "/job"),
    ],
)
def test_what_does_not_exist_gets_a_page_that_says_so(site, path):
    page = site.console.get(path)
    assert (page.status, "Not found" in page.text) == (404, True)


def test_indexes_are_listed_in_the_order_of_numbers(site):
    listed = re.findall(r"random_pet\.web\[(\d+)\]", site.console.get("/stack?name=many").text)
    assert listed == [str(number) for number in range(50)]


def test_a_run_shows_its_plan_worst_first_and_without_no_ops(site):
    text = site.console.get(run_link(site.plan.id)).text
    assert "All 3 Replace 2 Create 1" in text and "# forces replacement" in text
    assert text.index("local_file.env must be replaced") < text.index("motd will be created")
    assert "random_password.db" not in text
    assert "must be" not in site.console.get(link("run", id=site.plan.id, show="create")).text


def test_a_run_shows_its_drift_or_its_failures(site):
    assert "local_file.motd has been deleted" in site.console.get(run_link(site.refresh.id)).text
    assert "1 failure local_file.a failed" in site.console.get(run_link(site.failed.id)).text


def test_searching_for_a_runs_id_opens_it(site):
    assert site.console.get(f"/search?q={site.big.id}").headers["Location"] == run_link(site.big.id)


def test_a_sentry_alert_links_to_its_cause_whose_command_reproduces_it(site):
    text = site.console.get(site.alert["extra"]["console"].removeprefix(site.console.url)).text
    assert "random_password would be replaced: min_upper" in text
    assert "min_upper 0 2 Depended on by local_file.env" in text
    command = re.search(r"shadowplan (replay .*? --job \S+)", text)[1]
    assert "min_upper" in site.fleet.run(*command.split(), code=2).text


def test_an_upgrade_report_leads_with_the_harm_and_warns_of_no_rollback(pages):
    text = next(page.text for path, page in pages.items() if path.startswith("/report?id=replay"))
    assert "Upgrade report 2 of 4 instances would be replaced" in text
    assert "there is no rollback to 3.1.0" in text


def test_no_list_decrypts_more_than_its_page(site, monkeypatch):
    with site.fleet.inside(), Backend(load_settings(), read_only=True) as backend:
        journal = backend.journal
        opened, real = [], journal.keyring.open
        monkeypatch.setattr(journal.keyring, "open", lambda *a: opened.append(a) or real(*a))
        backend.secrets.of(site.big.stack)  # Each event is read once, for the secrets in it.
        for path, query, most in [
            ("", {}, 4),  # A roll-out and its stack, for the concerns and for its card.
            ("stacks", {}, 2),
            ("stack", {"name": "many"}, 50 + 2),  # With that roll-out and the stack.
            ("search", {"q": "random"}, 50),
            (
                "run",
                {"id": site.big.id},
                25 + 4,
            ),  # With the plan, the stack's files and two contexts.
        ]:
            opened.clear()
            PAGES[path][0](LocalService(backend), query)
            assert len(opened) == most, path


def test_metrics_count_jobs_calls_lag_verdicts_and_unknown_outcomes(site):
    until(lambda: site.console.metrics().get(("shadowplan_jobs_total", "create", "failed")))
    metrics = site.console.metrics()
    assert all(name.startswith("shadowplan_") for name, *_ in metrics)
    assert metrics["shadowplan_call_seconds_count", "ApplyResourceChange"] == 66
    assert metrics["shadowplan_call_seconds_bucket", "+Inf", "ApplyResourceChange"] == 66
    expected = {
        ("shadowplan_outcome_unknown",): 1,
        ("shadowplan_queue_depth", "apply"): 0,
        ("shadowplan_workers", "apply"): 1,
        ("shadowplan_shadow_lag_jobs", "next"): 1,
        ("shadowplan_shadows", "next"): 0,
        ("shadowplan_verdicts", "next", "mismatched"): 1,
        ("shadowplan_up", "findings"): 1,
    }
    assert {key: metrics[key] for key in expected} == expected


def test_a_staging_console_shows_findings_with_the_shadows_rights(site):
    site.server.client.execute_command("ACL", "SETUSER", "staging", *SHADOW_ACL)
    env = {
        "SHADOWPLAN_JOURNAL_URL": site.server.url.replace("://", "://staging:word@"),
    }
    console = Console(site.fleet, env)
    pages = console.crawl(skip=is_one_of_many)
    assert {path: page.status for path, page in pages.items() if page.status != 200} == {}
    assert any("In config Production Shadow content" in page.text for page in pages.values())
    shown = pages[instance_link("shop/random_password.db")].source
    shown += console.get("/job?id=shop/random_password.db@3").source
    assert "min_upper" in shown and not any(secret in shown for secret in site.secrets)
    assert console.metrics()["shadowplan_shadow_lag_jobs", "next"] == 1


def test_an_empty_journal_then_an_unserved_run_then_outages_are_each_explained(fleet, tmp_path):
    fleet.replays_clean = False
    with RedisServer(tmp_path / "findings") as findings:
        console = Console(fleet, {"SHADOWPLAN_FINDINGS_URL": findings.url})
        pages = console.crawl()
        assert {page.status for page in pages.values()} == {200}
        assert "The journal is empty" in pages["/"].text
    run = fleet.client.plan({"output": {"a": {"value": 1}}}, stack="waiting")
    assert 'http-equiv="refresh"' in console.get(run_link(run.id)).source
    assert "No worker serves the diff queue" in console.get("/").text
    assert "Findings cannot be read" in console.get("/").text
    assert console.get("/findings").status == 503
    metrics = console.metrics()
    assert (metrics["shadowplan_up", "findings"], metrics["shadowplan_queue_depth", "diff"]) == (
        0,
        1,
    )
    console.process.terminate()
    assert console.process.wait() == 0
