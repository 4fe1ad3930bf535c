"""What a trial does around the plan: the control, credentials, secrets and the report."""

import json
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from shadowplan.journal.connection import redis_of
from shadowplan.journal.feeds import Feeds
from shadowplan.lifecycle.extensions.policies import Policy
from shadowplan.providers import mirror
from shadowplan.providers.schemas import ProviderSchemas
from shadowplan.replay.findings.report import reproduce
from shadowplan.replay.findings.store import Findings, Group
from shadowplan.replay.findings.verdicts import CONTROL_FAILED, OUTCOMES
from shadowplan.replay.preview.impacts import CONTROL_TOO
from shadowplan.replay.preview.lone_instances import NO_CONFIG
from shadowplan.settings import load_settings
from shadowplan.shadow_settings import IgnoreRule, ProviderOverride, ShadowSettings
from tests.support.journals import everything_in
from tests.support.project import Fleet, replayed
from tests.support.recording import SECRET
from tests.support.redis_server import RedisServer
from tests.support.replayed import replay_report
from tests.support.sentry import SentryMock
from tests.support.waiting import until

CANDIDATE = "acme/vault@2.0.0"
STAGING = {"VAULT_IS_STAGING": "1", "VAULT_TOKEN": "reader"}


def package_dir(root, source, version):
    return Path(mirror.source_dirs(root, source)[0], version, mirror.PLATFORM)


def install(folder, version, attribute):
    binary = package_dir(folder, "acme/vault", version) / "terraform-provider-vault"
    binary.parent.mkdir(parents=True)
    path, python = shlex.quote(str(Path(__file__).parent)), shlex.quote(sys.executable)
    command = f"{python} -m shadowplan.sdk.serve vault_provider:{attribute}"
    binary.write_text(f"#!/bin/sh\n# {folder}\nPYTHONPATH={path} exec {command}\n")
    binary.chmod(0o755)


class Vault(Fleet):
    def apply(self, stack, entries, **more):
        store = self.folder / stack
        store.mkdir(exist_ok=True)
        blocks = {name: {"name": name, **config} for name, config in entries.items()}
        required = {"vault": {"source": "acme/vault", "version": "1.0.0"}}
        source = {
            "terraform": {"required_providers": required},
            "provider": {"vault": {"folder": str(store), "token": "writer", "role": "admin"}},
            "resource": {"vault_entry": blocks},
        }
        self.client.apply(source | more, stack=stack).wait()
        return store

    def trial(self, stack, policies=(), **shadow):
        with self.journal() as journal:
            chosen = ShadowSettings(candidate=CANDIDATE, stacks=(stack,), **shadow)
            return replay_report(
                journal, replace(load_settings(), shadow=chosen, policies=policies)
            )


@pytest.fixture(scope="module")
def _vault(tmp_path_factory):
    plugins = tmp_path_factory.mktemp("plugins")
    install(plugins, "1.0.0", "first")
    install(plugins, "2.0.0", "second")
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        fleet = Vault(tmp_path_factory.mktemp("vault"), server.url, plugins)
        fleet.env["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
        with replayed(fleet):
            fleet.worker()
            yield fleet


@pytest.fixture
def vault(_vault, monkeypatch):
    monkeypatch.setattr(_vault, "env", _vault.env | STAGING)
    return _vault


def found(report):
    return {
        one["address"].removeprefix("vault_entry."): (one["kind"], *one["paths"])
        for one in report.document()["findings"]
    }


def contents(journal):
    held = everything_in(redis_of(journal))
    return {key: held[key] for key in held if key.startswith((b"sp:journal:", b"sp:feed:"))}


def test_each_kind_is_reported_with_noise_cancelled_and_no_secret_or_write(vault):
    entries = {name: {} for name in ("fine", "lose", "crash", "drifted", "missing")}
    entries |= {name: {"secret": SECRET} for name in ("refuse", "reveal")}
    entries |= {"move": {"lifecycle": {"prevent_destroy": True}}}
    entries |= {"child": {"note": "${vault_entry.move.region}"}}
    entries |= {"grandchild": {"depends_on": ["vault_entry.child"]}}
    store = vault.apply("kinds", entries)
    (store / "drifted").write_text("edited")
    (store / "missing").unlink()
    files = {path: path.read_text() for path in store.iterdir()}
    with vault.journal() as journal, SentryMock() as sentry:
        before = contents(journal)
        arguments = ("replay", "kinds", "--candidate", CANDIDATE)
        done = vault.run(*arguments, "--json", code=2, env={"SENTRY_DSN": sentry.dsn})
        assert contents(journal) == before
    assert {path: path.read_text() for path in store.iterdir()} == files
    document = json.loads(done.stdout)
    by_name = {one["address"].partition(".")[2]: one for one in document["findings"]}
    assert {name: (one["kind"], *one["paths"]) for name, one in by_name.items()} == {
        "move": ("replace", "region"),
        "lose": ("create",),
        "crash": ("error",),
        "refuse": ("error",),
        "reveal": ("update", "note"),
        "child": ("update", "note"),
    }
    assert [document[one] for one in OUTCOMES] == [2, 6, 1, 1]
    assert document["skipped_because"][0]["examples"][0]["job"] == "kinds/vault_entry.missing"
    assert document["ignored_because"][0]["reason"] == CONTROL_TOO
    assert by_name["move"]["dependents"] == ["vault_entry.child", "vault_entry.grandchild"]
    assert "Depended on by vault_entry.child, vault_entry.grandchild" in by_name["move"]["message"]
    assert by_name["move"]["sides"] == [{"path": "region", "real": '"north"', "shadow": '"south"'}]
    assert "prevent_destroy" in by_name["move"]["message"]
    assert "cannot read (sensitive value)" in by_name["refuse"]["message"]
    assert len(sentry.issues) == 5
    assert SECRET not in done.text + sentry.text
    assert not any(text in sentry.text for text in ("cannot read", "south", "north"))
    shown = vault.run("groups", "show", f"replay {CANDIDATE} (stacks kinds)").stdout
    assert shown.startswith(f"1 of 10 instances would be replaced with {CANDIDATE}; ")
    assert 'region: "north" -> "south"' in shown and SECRET not in shown


def test_when_the_control_fails_the_instance_is_skipped_until_staging_has_credentials(vault):
    vault.apply("denied", {"fine": {}})
    vault.env |= {"VAULT_TOKEN": "", "READ_ONLY": "reader"}
    done = vault.run("replay", "denied", "--candidate", CANDIDATE, code=1)
    assert CONTROL_FAILED in done.stdout and "access denied" in done.stdout
    assert "has no role, token" in done.stdout and "Everything was skipped" in done.stderr
    reader = ProviderOverride(source="acme/vault", from_environment={"token": "READ_ONLY"})
    assert vault.trial("denied", providers=(reader,)).counts == {"matched": 1}
    asked = vault.trial("denied", providers=(replace(reader, keep_identity=True),))
    assert "production's role" in asked.skipped[CONTROL_FAILED][0].detail
    vault.env["READ_ONLY"] = SECRET
    [refused] = vault.trial("denied", providers=(reader,)).skipped[CONTROL_FAILED]
    assert "access denied to (sensitive value)" in refused.detail


def test_neither_a_deny_policy_nor_a_refusal_in_passing_turns_a_verdict_into_an_error(vault):
    store = vault.apply("guarded", {"move": {}})
    (store / "throttled").touch()
    report = vault.trial("guarded", policies=(Policy(deny=("replace",)),))
    assert found(report) == {"move": ("replace", "region")}
    assert not (store / "throttled").exists()


def test_ctrl_c_does_not_wait_for_a_candidate_that_hangs(vault):
    store = vault.apply("hangs", {"hang": {}})
    replay = vault.spawn("replay", "hangs", "--candidate", CANDIDATE)
    until((store / "hanging").exists)
    # Any thread may get a process's signal. One that is named gets it first, which wakes no other.
    threads = {int(name) for name in os.listdir(f"/proc/{replay.pid}/task")}
    os.kill(min(threads - {replay.pid}), signal.SIGINT)
    assert (replay.wait(timeout=60), replay.log.read_text().strip()) == (1, "Interrupted.")


def test_without_a_refresh_a_finding_is_unconfirmed_and_a_path_can_be_ignored(vault):
    vault.apply("unread", {"move": {}, "move_too": {}, "lose": {}})
    report = vault.trial("unread", refresh=False)
    assert found(report) == {"move": ("replace", "region"), "move_too": ("replace", "region")}
    assert all(one["unconfirmed"] for one in report.document()["findings"])
    rule = IgnoreRule(path="region", reason="we are moving")
    report = vault.trial("unread", ignore=(rule,))
    assert found(report) == {"lose": ("create",)}
    assert len(report.ignored["region: we are moving"]) == 2


def test_a_data_source_is_read_only_when_named_and_its_random_values_cancel(vault):
    store = vault.apply("clock", {"fine": {}}, data={"vault_clock": {"now": {}}})
    reads = (store / "reads.log").read_text()
    assert vault.trial("clock").counts == {"matched": 1, "skipped": 1}
    assert (store / "reads.log").read_text() == reads
    report = vault.trial("clock", read_data=("vault_clock",))
    assert found(report) == {"data.vault_clock.now": ("differs", "edition")}
    again = reproduce(Group(name="next", candidate=CANDIDATE), report.causes[0].cause, "")
    assert again == f"shadowplan replay --candidate {CANDIDATE} --read-data vault_clock"


def test_s11_each_version_is_asked_for_its_schemas_once(vault, monkeypatch, tmp_path):
    vault.apply("schemas", {name: {} for name in "abc"})
    vault.env["XDG_CACHE_HOME"] = str(tmp_path)
    fetch, asked = ProviderSchemas.fetch, []
    monkeypatch.setattr(ProviderSchemas, "fetch", lambda *a: asked.append(a[2]) or fetch(*a))
    assert vault.trial("schemas").counts == {"matched": 3}
    assert sorted(asked) == ["acme/vault 1.0.0", "acme/vault 2.0.0"]


def test_what_cannot_be_tried_is_not_covered(vault, tmp_path):
    vault.apply("covered", {"fine": {}, "hidden": {"secret": SECRET}})
    vault.client.push_state(vault.client.state("covered"), stack="pushed").wait()
    assert list(vault.trial("pushed").skipped) == [NO_CONFIG]
    report = vault.trial("covered")
    assert (report.counts["matched"], list(report.skipped)) == (2, [])
    install(tmp_path, "2.0.0", "second")
    vault.env["SHADOWPLAN_PLUGIN_DIRS"] = str(tmp_path)
    assert "acme/vault 1.0.0, cannot be run here" in " ".join(vault.trial("covered").skipped)


def test_a_candidate_is_tried_on_an_export_with_no_redis(vault):
    vault.apply("exported", {"fine": {}, "move": {}})
    vault.run("export", "estate", "exported")
    nowhere = {"SHADOWPLAN_JOURNAL_URL": "unix:///no/redis"}
    arguments = ("replay", "--json", "--from", "estate", "--candidate", CANDIDATE)
    document = vault.json(*arguments, code=2, env=nowhere)
    assert (document["matched"], document["findings"][0]["address"]) == (1, "vault_entry.move")


def test_an_api_sees_only_reads_from_a_candidate(running_fleet, client, stack, api, tmp_path):
    client.apply(api.stack("a", "b"), stack=stack).wait()
    api.requests.clear()
    [binary] = running_fleet.plugin_dir.glob("registry.terraform.io/hashicorp/restapi/*/*/*")
    later = package_dir(tmp_path, "hashicorp/restapi", "3.0.1")
    later.mkdir(parents=True)
    shutil.copy(binary, later)
    both = {"SHADOWPLAN_PLUGIN_DIRS": f"{running_fleet.plugin_dir}:{tmp_path}"}
    document = running_fleet.json(
        "replay", stack, "--json", "--candidate", "hashicorp/restapi@3.0.1", env=both
    )
    assert document["matched"] == 2
    assert [request.operation for request in api.requests] == ["read"] * 2


def test_a_running_candidate_group_keeps_each_instances_latest_verdict(vault):
    vault.apply("live", {"fine": {}, "move": {}})

    def counts():
        with vault.journal() as journal:
            counted = Findings(redis_of(journal), journal.keyring).report(CANDIDATE).status.counts
            return [
                counted["matched"],
                counted["mismatched"],
                Feeds(journal).lags()[CANDIDATE],
            ]

    with SentryMock() as sentry:
        options = ("live", "--candidate", CANDIDATE)
        shadow = vault.spawn("shadow", *options, env={"SENTRY_DSN": sentry.dsn})
        sentry.wait_for(lambda: sentry.events, timeout=120)
        vault.apply("live", {"fine": {}, "other": {}})
        until(lambda: counts() == [2, 0, 0])
        shadow.terminate()
        assert shadow.wait() == 0
    assert [(one["level"], one["extra"]["count"]) for one in sentry.events] == [("fatal", 1)]
    assert "changes nothing in 2 instances" in vault.run("groups", "show", CANDIDATE).stdout
