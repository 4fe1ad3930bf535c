"""Drift as a state of its own. The scheduler's part is in test_drift_watch.py."""

import re

import msgspec
import pytest

from shadowplan.errors import RunFailedError
from shadowplan.fleet.drift.store import read_drift
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from tests.support import parts
from tests.support.tofu import Tofu
from tests.support.watching import strict, watch_once

A, FILE = "restapi_object.a", "local_file.note"


class Watched:
    def __init__(self, fleet, stack, journal):
        self.fleet, self.stack, self.journal = fleet, stack, journal

    def once(self):
        return watch_once(self.fleet, self.stack)

    @property
    def drift(self):
        return read_drift(self.journal, self.stack)

    @property
    def alerts(self):
        entries = redis_of(self.journal).xrange(partition_of(self.stack).alerts)
        found = [msgspec.msgpack.decode(fields[b"a"], type=Alert) for _, fields in entries]
        own = [one for one in found if (one.stack, one.kind) == (self.stack, "drift")]
        return [(one.address, one.action) for one in own]


@pytest.fixture
def watch(running_fleet, stack):
    with running_fleet.journal() as journal:
        pass
    with redis_of(journal):
        yield Watched(running_fleet, stack, journal)


def edit(api, known_as, **fields):
    api.objects[api.ids(known_as)[0]].update(fields)


@pytest.fixture
def note(tmp_path):
    return tmp_path / "note"


def local_files(*paths):
    return {"local_file": {one.name: {"filename": str(one), "content": "x"} for one in paths}}


def follower(of):
    return {"random_pet": {"follower": {"keepers": {"of": of}}}}


def test_an_object_that_is_missing_for_one_pass_is_still_destroyed(client, stack, note, watch):
    client.apply({"resource": local_files(note)}, stack=stack).wait()
    before = client.state(stack)
    away = note.rename(note.with_name("away"))
    watch.once()
    assert (watch.drift[FILE].gone, watch.alerts) == (True, [(FILE, "gone")])
    assert client.state(stack) == before

    away.rename(note)
    watch.once()
    assert watch.drift == {}
    client.destroy(stack=stack).wait()
    assert not note.exists()


def test_a_watch_moves_neither_state_nor_outputs_nor_a_saved_plan(client, stack, api, watch):
    files = strict(api.stack(a={"size": 1})) | {
        "output": {"o": {"value": f"${{{A}.api_response}}"}}
    }
    client.apply(files, stack=stack).wait()
    before, plan = client.state(stack), client.plan(stack=stack).wait().plan
    edit(api, "a", size=2)
    watch.once()
    assert client.state(stack) == before
    client.apply(plan_id=plan.id).wait()
    assert list(watch.drift) == [A], "a plan from before the drift does not mend it"


@pytest.mark.parametrize("first", ["watch", "refresh", "plan", "apply"])
@pytest.mark.parametrize("kind", ["edited", "gone", "referred"])
def test_drift_alerts_once_whoever_meets_it_first_and_lasts_until_it_is_mended(
    client, stack, api, note, watch, first, kind
):
    files = strict(api.stack(a={"size": 1}, b={}))
    files["resource"] |= follower(f"${{{A}.api_response}}") | local_files(note)
    drifted = FILE if kind == "gone" else A
    client.apply(files, stack=stack).wait()
    watch.once()
    assert (watch.drift, watch.alerts) == ({}, [])
    if kind == "gone":
        note.unlink()
    else:
        edit(api, "a", **{"edited": {"size": 2}, "referred": {"seen": 1}}[kind])
    edit(api, "b", seen=1)
    meet = {"watch": watch.once} | {
        verb: lambda verb=verb: getattr(client, verb)(stack=stack).wait()
        for verb in ("refresh", "plan", "apply")
    }

    meet[first]()
    assert watch.alerts == [(drifted, "gone" if kind == "gone" else "changed")]
    if first != "apply":
        since = watch.drift[drifted].since
        for again in ("watch", "plan", "refresh", "watch", "plan", "refresh"):
            meet[again]()
            assert {address: one.since for address, one in watch.drift.items()} == {drifted: since}
        meet["apply"]()
    assert watch.drift == {}
    watch.once()
    assert (watch.drift, len(watch.alerts)) == ({}, 1)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("field", ["size", "seen"])
def test_drift_that_is_undone_by_hand_is_over(client, stack, api, watch, stored, field):
    files = strict(api.stack(a={"size": 1, "seen": 1}))
    files["resource"]["restapi_object"]["a"]["data"] = '{"name":"a","seen":1,"size":1}'  # As read.
    files["resource"] |= follower(f"${{{A}.api_data.seen}}")
    client.apply(files, stack=stack).wait()
    edit(api, "a", **{field: 2})
    client.refresh(stack=stack).wait() if stored else watch.once()
    assert list(watch.drift) == [A]
    edit(api, "a", **{field: 1})
    watch.once()
    assert (watch.drift, len(watch.alerts)) == ({}, 1)


def test_drift_names_every_attribute_and_alerts_again_when_it_grows(client, stack, api, watch):
    files = strict(api.stack(a={"size": 1}))
    files["resource"] |= follower(f"${{{A}.api_response}}")
    client.apply(files, stack=stack).wait()
    edit(api, "a", seen=1)
    watch.once()
    first = watch.drift[A]
    assert first.attributes == ("api_data[*]", "api_response")
    edit(api, "a", size=2)
    watch.once()
    assert watch.drift[A].attributes == ("api_data[*]", "api_response", "data")
    assert (len(watch.alerts), watch.drift[A].since) == (2, first.since)


def test_drift_outlasts_an_apply_that_fails_to_mend_it(client, stack, api, watch):
    client.apply(strict(api.stack(a={"size": 1}, b={"size": 1})), stack=stack).wait()
    edit(api, "a", size=2), edit(api, "b", size=2)
    api.fail("update", "a", status=400)
    with pytest.raises(RunFailedError):
        client.apply(stack=stack).wait()
    assert list(watch.drift) == [A]
    watch.once()
    assert (list(watch.drift), len(watch.alerts)) == ([A], 2)
    client.forget(A, stack=stack).wait()
    assert watch.drift == {}


def test_a_plan_of_other_files_notes_no_drift(client, stack, note, watch):
    client.apply({"resource": local_files(note)}, stack=stack).wait()
    note.unlink()
    client.plan({"resource": local_files(note) | follower("")}, stack=stack).wait()
    assert (watch.drift, watch.alerts) == ({}, [])


def test_only_the_instance_that_a_changed_plan_refers_to_has_drifted(client, stack, api, watch):
    files = strict(api.stack("a"))
    files["resource"]["restapi_object"]["a"] |= {"count": 3, "data": '{"name": "n${count.index}"}'}
    keepers = {"of": "${restapi_object.a[count.index].api_response}"}
    ignoring = {
        "keepers": {"of": f"${{{A}[2].api_response}}"},
        "lifecycle": {"ignore_changes": "all"},
    }
    files["resource"]["random_pet"] = {"two": {"count": 2, "keepers": keepers}, "deaf": ignoring}
    client.apply(files, stack=stack).wait()
    edit(api, "n1", seen=1), edit(api, "n2", seen=1)
    watch.once()
    assert list(watch.drift) == [f"{A}[1]"]


def test_an_adopted_instance_is_watched_before_its_first_apply(client, stack, api, watch):
    client.apply(strict(api.stack(a={"size": 1})), stack=stack).wait()
    state = client.state(stack)
    client.forget(A, stack=stack).wait()
    client.push_state(state, stack=stack, force=True).wait()
    edit(api, "a", seen=1)
    watch.once()
    assert watch.drift == {}
    edit(api, "a", size=2)
    watch.once()
    assert watch.alerts == [(A, "changed")]


@pytest.mark.parametrize("refreshed", [False, True])
def test_drift_stays_with_its_object_through_edits_of_state(client, stack, api, watch, refreshed):
    client.apply(strict(api.stack(a={"size": 1})), stack=stack).wait()
    edit(api, "a", size=2)
    if refreshed:
        client.refresh(stack=stack).wait()
    else:
        watch.once()
    since = watch.drift[A].since

    client.move(A, "restapi_object.b", stack=stack).wait()
    assert list(watch.drift) == ["restapi_object.b"]
    client.move("restapi_object.b", A, stack=stack).wait()
    client.push_state(client.state(stack), stack=stack).wait()
    assert list(watch.drift) == [A]
    watch.once()
    assert watch.drift[A].since == since and watch.alerts == [(A, "changed")]

    state = client.state(stack)
    state["resources"][0]["instances"][0]["attributes"]["data"] = "{}"
    client.push_state(state, stack=stack, force=True).wait()
    assert watch.drift == {}


@pytest.mark.parametrize("refreshed", [False, True])
def test_a_destroy_names_what_it_could_not_find(client, stack, note, watch, refreshed):
    client.apply({"resource": local_files(note, note.with_name("there"))}, stack=stack).wait()
    note.unlink()
    if refreshed:
        client.refresh(stack=stack).wait()
    text = str(client.destroy(stack=stack).wait().plan)
    assert f"Check that these are gone:\n  # {FILE}\n\n" in text
    assert watch.drift == {}


def test_a_watch_reads_a_providers_token_afresh_and_stores_none(
    client, stack, api, watch, tmp_path
):
    token, other = tmp_path / "token", tmp_path / "other"
    token.write_text("old"), other.write_text("")
    files = api.stack("a", provider={"bearer_token": "${data.local_file.token.content}"})
    sources = {"token": {"filename": str(token)}, "other": {"filename": str(other)}}
    client.apply(files | {"data": {"local_file": sources}}, stack=stack).wait()
    before = client.state(stack)
    token.write_text("rotated"), other.unlink()
    watch.once()
    assert api.requests[-1].headers["Authorization"] == "Bearer rotated"
    assert client.state(stack) == before


def test_a_refresh_ends_with_what_it_found_and_what_it_could_not_check(client, stack, api):
    client.apply(strict(api.stack("a", "b", "c")), stack=stack).wait()
    edit(api, "a", size=2)
    api.fail("read", "b", status=403)
    run = client.refresh(stack=stack)
    with pytest.raises(RunFailedError):
        run.wait()
    assert str(run.plan).endswith("Refreshed 2 of 3: 1 drifted, 1 could not be checked.")


def test_a_plan_shows_the_drift_that_tofu_shows(client, stack, api, tmp_path):
    names = "direct", "local", "output", "idle", "unused", "other", "behind", "between"
    files = strict(api.stack(*names, "keyed", "indexed", "splat", "own"))
    blocks = files["resource"]["restapi_object"]
    for name in ("keyed", "indexed", "splat"):
        blocks[name] |= {"count": 2}
    blocks["between"]["query_string"] = "of=${restapi_object.behind.api_data.name}"
    blocks["between"]["debug"] = "${restapi_object.idle.debug}"
    keepers = {
        "direct": "${restapi_object.direct.api_response}",
        "local": "${local.one}",
        "other": "${restapi_object.other.id}",
        "between": "${restapi_object.between.query_string}",
        "gone": "${local_file.gone.id}",
        "keyed": "${restapi_object.keyed[1].api_data.name}",
        "indexed": "${restapi_object.indexed[count.index].api_response}",
    }
    files["resource"]["random_pet"] = {
        "changing": {"count": 1, "keepers": keepers},
        "still": {"keepers": {"of": "${restapi_object.idle.id}"}},
    }
    files["resource"] |= local_files(tmp_path / "gone", tmp_path / "lost")
    files["locals"] = {"one": "${restapi_object.local.api_response}"}
    files["output"] = {
        "one": {"value": "${restapi_object.output.api_response}"},
        "all": {"value": "${restapi_object.splat[*].api_response}"},
    }
    tofu = Tofu(tmp_path, parts.plugin_dir(**parts.CURRENT)).write(files).init()
    tofu.apply()
    client.apply(files, stack=stack).wait()
    (tmp_path / "gone").unlink(), (tmp_path / "lost").unlink()
    for data in api.objects.values():
        data["seen"] = 1
        if data["name"] in ("own", "behind", "keyed"):
            data["name"] += "!"

    ours, theirs = client.plan(stack=stack).wait().plan, tofu.run("plan").stdout

    assert shown_drift(str(ours)) == shown_drift(theirs)
    assert {"direct", "local", "output", "behind", "gone", "keyed[1]"} <= set(shown_drift(theirs))
    drifted = [{one["address"] for one in p["resource_drift"]} for p in (ours.json(), tofu.plan())]
    assert drifted[0] == drifted[1]


def shown_drift(text):
    """By name, the attributes that are shown as changed, or None if it is gone."""
    found = re.findall(r"# \w+\.(\S+) has (changed|been deleted)\n(.*?)\n\n", text, re.S)
    return {
        name: sorted(re.findall(r"^ {6}[-+~] (\w+)", body, re.M)) if what == "changed" else None
        for name, what, body in found
    }


def test_a_plan_with_no_changes_shows_no_drift(client, stack, api):
    client.apply(strict(api.stack("a")), stack=stack).wait()
    edit(api, "a", seen=1)
    plan = client.plan(stack=stack).wait().plan
    assert (str(plan), len(plan.json()["resource_drift"])) == ("No changes.", 1)
