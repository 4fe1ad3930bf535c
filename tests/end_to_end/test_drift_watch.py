import json

import pytest

from shadowplan.fleet.drift.schedule import slot_of
from shadowplan.fleet.drift.store import blind_watches
from shadowplan.fleet.queue.store import list_runs
from tests.support.sentry import SentryMock
from tests.support.waiting import until
from tests.support.watching import strict


@pytest.fixture
def sentry(fleet):
    with SentryMock() as mock:
        fleet.env["SENTRY_DSN"] = mock.dsn
        yield mock


def watch(fleet, interval=0.5):
    fleet.write(f"[[drift_watch]]\ninterval_seconds = {interval}\n", "shadowplan.toml")
    return fleet.spawn("scheduler")


def after_more_refreshes(fleet, stack, address, count=3):
    with fleet.journal() as journal:
        start = journal.head(stack, address).number
        until(lambda: journal.head(stack, address).number >= start + count)


def alerts(worker, sentry):
    """Kind and count of each Sentry issue, once the worker has sent all that it had."""
    worker.terminate()
    assert worker.wait() == 0
    last = [events[-1] for events in sentry.issues.values()]
    return sorted((event["tags"]["kind"], event["extra"]["count"]) for event in last)


def test_a_file_edited_behind_the_fleets_back_alerts_once_with_two_schedulers(fleet, sentry):
    worker = fleet.worker()
    note = {"filename": str(fleet.folder / "note.txt"), "content": "as planned"}
    stack = {"resource": {"local_file": {"note": note}, "random_pet": {"still": {}}}}
    fleet.client.apply(stack, stack="shop").wait()
    watch(fleet), watch(fleet)
    after_more_refreshes(fleet, "shop", "random_pet.still")
    assert not sentry.events

    (fleet.folder / "note.txt").write_text("edited by hand")
    sentry.wait_for(lambda: sentry.events)
    after_more_refreshes(fleet, "shop", "random_pet.still")

    assert alerts(worker, sentry) == [("drift", 1)]
    assert len(sentry.events) == 1
    assert sentry.events[0]["message"] == "Drift in local_file (the object is gone)"
    assert "as planned" not in sentry.text


def test_a_watch_that_cannot_read_alerts_once_until_it_can_again(fleet, api, sentry):
    worker = fleet.worker()
    fleet.client.apply(api.stack("a", "b"), stack="shop").wait()
    fleet.client.push_state(fleet.client.state("shop"), stack="no-files").wait()
    refusal = api.fail("read", status=403)
    watch(fleet, 0.3)
    with fleet.journal() as journal:
        until(lambda: len(blind_watches(journal)) == 2)
        after_more_refreshes(fleet, "shop", "restapi_object.a")
        blind = blind_watches(journal)["shop"]
        assert (blind.unread, len(fleet.client.run(blind.run).errors)) == (2, 2)
        refusal.open()
        until(lambda: list(blind_watches(journal)) == ["no-files"])

    # A slow watch is overdue before it fails, and that is another issue.
    assert [kind for kind, count in alerts(worker, sentry) for _ in range(count)] == [
        "watch-blind"
    ] * 2


def test_two_schedulers_start_one_refresh_per_interval(fleet, api):
    fleet.worker()
    fleet.client.apply(api.stack("a"), stack="shop").wait()
    schedulers = [watch(fleet, 1), watch(fleet, 1)]
    after_more_refreshes(fleet, "shop", "restapi_object.a", 4)
    for scheduler in schedulers:
        scheduler.terminate()
        assert scheduler.wait() == 0

    lines = [json.loads(line) for one in schedulers for line in one.log.read_text().splitlines()]
    started = {line["run"]: line["time"] for line in lines if "run" in line}
    with fleet.journal() as journal:
        until(lambda: not list_runs(journal, "open"))
        entries = list(journal.history("shop", "restapi_object.a"))[3:]
        assert len(list_runs(journal, "ended")) <= 3, "uneventful runs are forgotten"
    assert len(entries) == len(started)
    assert len(entries) <= (entries[-1].milliseconds - entries[0].milliseconds) / 1000 + 3


def test_only_drift_that_changes_a_plan_alerts(fleet, api, sentry):
    worker = fleet.worker()
    stack = strict(api.stack("harmless", "ignored", "edited", "referred"))
    blocks = stack["resource"]["restapi_object"]
    blocks["ignored"]["lifecycle"] = {"ignore_changes": ["data"]}
    stack["resource"]["random_pet"] = {
        "follower": {"keepers": {"of": "${restapi_object.referred.api_response}"}}
    }
    fleet.client.apply(stack, stack="shop").wait()
    watch(fleet)
    after_more_refreshes(fleet, "shop", "random_pet.follower", 2)

    for name, field in [("harmless", "seen"), ("referred", "seen")]:
        api.objects[api.ids(name)[0]][field] = "by the server"
    for name in ("ignored", "edited"):
        api.objects[api.ids(name)[0]]["name"] = "renamed"
    after_more_refreshes(fleet, "shop", "random_pet.follower")

    assert sum(count for _, count in alerts(worker, sentry)) == 2
    assert {event["message"] for event in sentry.events} == {
        "Drift in restapi_object (api_data[*], api_response)",
        "Drift in restapi_object (api_data[*], api_response, data)",
    }
    examples = {one for event in sentry.events for one in event["extra"]["examples"]}
    assert examples == {"shop/restapi_object.edited", "shop/restapi_object.referred"}


def test_a_diff_that_returns_after_each_apply_is_reported_as_not_converging(fleet, api, sentry):
    worker = fleet.worker()
    fleet.write(strict(api.stack(a={"size": 1})))
    said = []
    for _ in range(4):
        said.append(fleet.run("apply", "--auto-approve", "--stack", "shop").text)
        api.objects[api.ids("a")[0]]["size"] = 2  # As an API that rounds up would.

    assert ["is not converging" in text for text in said] == [False, False, True, True]
    assert alerts(worker, sentry) == [("drift", 1), ("not-converging", 1)]


def test_a_background_refresh_yields_to_an_apply(fleet, api):
    fleet.worker("--concurrency", 1)
    names = [f"n{number}" for number in range(6)]
    fleet.client.apply(api.stack(*names), stack="shop").wait()
    gate = api.hold("read", times=1)
    scheduler = watch(fleet)
    gate.wait()
    scheduler.kill()
    (background,) = fleet.json("status", "--json")["runs"][:1]

    run = fleet.client.apply(api.stack(*names, "new"), stack="shop")
    gate.open()
    run.wait()

    assert fleet.client.run(background["id"]).status == "cancelled"


def test_stacks_are_spread_over_the_interval():
    def turn(stack):
        return next(t for t in range(1, 61) if slot_of(stack, 60, t) > slot_of(stack, 60, t - 1))

    turns = [turn(f"tenant-{number}") for number in range(600)]
    assert max(map(turns.count, set(turns))) < 30
