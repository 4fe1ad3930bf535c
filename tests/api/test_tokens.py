import base64
import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shadowplan import Client, InputError
from shadowplan.journal.connection import redis_of
from shadowplan.service import tokens
from shadowplan.service.tokens import ListTokens
from tests.support.project import Project
from tests.support.served import Served, TokenHolder


def test_a_token_is_made_listed_and_revoked_and_its_name_is_never_used_again(served):
    fleet = served.fleet
    made = fleet.run(
        "tokens", "create", "ci", "--stacks", "a-*", "--stacks", "b", "--can", "plan,files"
    )
    (token,) = made.stdout.split()
    assert "can reach the secrets" in made.stderr

    def listed():
        return next(
            each for each in fleet.json("tokens", "--json")["tokens"] if each["name"] == "ci"
        )

    holder = TokenHolder(served, "ci", token)
    assert (listed()["stacks"], listed()["rights"]) == (["a-*", "b"], ["read", "plan", "files"])
    assert listed()["last_used"] is None
    assert holder.get("stacks").status == 200
    assert listed()["last_used"] and token not in fleet.run("tokens").stdout

    fleet.run("tokens", "revoke", "ci")
    assert holder.get("stacks").status == 401 and listed()["status"] == "revoked"
    assert "revoked" in holder.run("stacks", code=1).stderr
    again = fleet.run("tokens", "create", "ci", "--stacks", "*", code=1)
    assert again.stdout == "" and "never used twice" in again.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["x", "--stacks", "*", "--can", "aply"], 'mean "apply"'),
        (["x", "--stacks", ""], "--stacks is empty"),
        (["x", "--stacks", "a-*,b-*"], "Repeat it"),
        (["a b", "--stacks", "*"], "cannot name a token"),
        (["x", "--stacks", "*", "--expires", "0"], "must expire"),
    ],
)
def test_a_mistaken_token_is_not_made(served, arguments, words):
    assert words in served.fleet.run("tokens", "create", *arguments, code=1).stderr


def test_only_a_whole_token_that_has_not_expired_is_taken(served, monkeypatch):
    good = served.holder("*")
    with monkeypatch.context() as earlier:
        earlier.setattr(tokens, "_now", lambda: int(time.time() * 1000) - 86_401_000)
        expired = served.holder("*", expires="1d")
    wrong = good.token[:-1] + ("1" if good.token[-1] == "0" else "0")
    for header in ("", "Bearer", f"Bearer {wrong}", f"Bearer {expired.token}", "Basic %%%"):
        answer = served.request("GET", "stacks", Authorization=header)
        assert (answer.status, answer.headers["Content-Type"]) == (401, "application/problem+json")
    basic = "Basic " + base64.b64encode(f"anyone:{good.token}".encode()).decode()
    assert served.request("GET", "stacks", Authorization=basic).status == 200
    from_a_page = {"Authorization": basic, "Origin": "https://example.com"}
    assert served.request("POST", "runs/lookup", {"ids": []}, **from_a_page).status == 403


def test_doctor_warns_of_a_token_in_use_that_will_soon_expire(served, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(tokens, "_now", lambda: int(time.time() * 1000) - 80 * 86_400_000)
        expiring, unused = served.holder("*", expires="90d"), served.holder("*", expires="90d")
    short_lived, fresh = served.holder("*", expires="1d"), served.holder("*", expires="90d")
    for holder in (expiring, short_lived, fresh):
        assert holder.get("stacks").status == 200

    text = served.fleet.run("doctor", code=None).stdout

    assert f"The token {expiring.name} expires in 10 days." in text
    assert not any(f"{holder.name} expires" in text for holder in (unused, short_lived, fresh))


def test_revoking_ends_open_waits_and_streams(served, stack, api):
    gate, holder = api.hold("create"), served.holder(stack)
    run = served.fleet.client.apply(api.stack("a"), stack=stack)
    gate.wait()
    connection = http.client.HTTPConnection("127.0.0.1", served.web.port, timeout=60)
    headers = {"Authorization": f"Bearer {holder.token}"}
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(holder.get, f"runs/{run.id}?wait=600")
        connection.request("GET", f"/api/v1/runs/{run.id}/stream", headers=headers)
        stream = connection.getresponse()
        assert stream.status == 200 and stream.readline()
        holder.revoke()
        assert "revoked" in stream.read().decode()
        assert waiting.result(timeout=60).status == 401
    gate.open()
    run.wait()


def test_a_restore_keeps_the_revocations_that_it_can_know_and_names_the_other_tokens(
    fleet, tmp_path
):
    served = Served(fleet)
    good, leaked, revoked_before = (served.holder("*") for _ in range(3))
    fleet.run("tokens", "revoke", revoked_before.name)
    fleet.run("backup", tmp_path / "backup")
    fleet.run("tokens", "revoke", leaked.name)

    def statuses():
        return [holder.get("stacks").status for holder in (good, leaked, revoked_before)]

    assert leaked.name not in fleet.run("restore", tmp_path / "backup").stdout
    assert statuses() == [200, 401, 401], "this journal still knows its tokens"

    with fleet.journal() as journal:
        redis_of(journal).flushall()
    said = fleet.run("restore", tmp_path / "backup").stdout
    assert statuses() == [200, 200, 401]
    assert good.name in said and leaked.name in said and revoked_before.name not in said


def test_a_backup_has_tokens_and_templates_but_no_tokens_text(fleet, tmp_path):
    holder = Served(fleet).holder("*")
    fleet.run("publish", "pets", fleet.write({"resource": {"random_pet": {"a": {}}}}))
    fleet.run("compact", "--all")
    fleet.run("backup", tmp_path / "backup")
    with fleet.journal() as journal:
        stored = journal.keyring.plain(
            redis_of(journal).hget("sp:secret:tokens", holder.name), holder.name
        )
        assert holder.token[-20:].encode() not in stored
        redis_of(journal).flushall()
    fleet.run("restore", tmp_path / "backup")
    assert holder.get("stacks").status == 200
    fleet.worker()
    fleet.client.apply(template="pets", stack="shop").wait()


def test_a_token_can_do_nothing_that_needs_the_key(all_rights, tmp_path):
    for command in (
        ["tokens"],
        ["publish", "x", Project(tmp_path).write({})],
        ["backup", "file"],
        ["worker"],
    ):
        assert "SHADOWPLAN_KEY" in all_rights.run(*command, code=1).stderr
    assert "takes the token" in all_rights.run("doctor").stdout
    assert not (all_rights.folder / ".shadowplan").exists()
    assert not ListTokens.route


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"SHADOWPLAN_URL": "", "SHADOWPLAN_TOKEN": "t"}, "unset CI secret"),
        ({"SHADOWPLAN_TOKEN": "t"}, "unset CI secret"),
        ({"SHADOWPLAN_URL": "http://127.0.0.1:1"}, "needs a token"),
        ({"SHADOWPLAN_URL": "127.0.0.1", "SHADOWPLAN_TOKEN": "t"}, "not a server's address"),
    ],
)
def test_half_of_the_settings_never_starts_a_new_journal(tmp_path, env, words):
    assert words in Project(tmp_path).run("stacks", env=env, code=1).stderr
    assert not (tmp_path / ".shadowplan").exists()


def test_plain_http_beyond_loopback_must_be_allowed_by_name(monkeypatch):
    """A client connects only for a request, and none is made here."""
    with pytest.raises(InputError, match=r"SHADOWPLAN_PLAIN_HTTP_HOSTS=web\.invalid"):
        Client(url="http://web.invalid", token="t").close()
    monkeypatch.setenv("SHADOWPLAN_PLAIN_HTTP_HOSTS", "web.invalid")
    Client(url="http://web.invalid", token="t").close()


def test_a_run_says_which_token_asked(served, template, stack):
    holder = served.holder(stack, "apply")
    run = holder.finish(stack, kind="apply", template=template, variables={"size": 1}, message="hi")
    assert (run["by"], run["message"], run["status"]) == (holder.name, "hi", "succeeded")
    assert {"id", "stack", "kind", "commit"} <= run.keys()
    assert json.loads(holder.run("stacks", "--json").stdout) == holder.get("stacks").json


def test_a_variable_that_a_token_sends_with_a_saved_plan_confines_the_run(served, stack, tmp_path):
    outside = tmp_path / "outside"
    content = {
        "variable": {"command": {"ephemeral": True}},
        "resource": {
            "terraform_data": {"a": {"provisioner": {"local-exec": {"command": "${var.command}"}}}}
        },
    }
    plan = served.fleet.client.plan(content, stack=stack, variables={"command": "true"}).wait().plan
    variables = {"command": f"touch {outside}"}
    run = served.holder(stack, "apply").finish(
        stack, kind="apply", plan_id=plan.id, variables=variables
    )
    assert (run["phase"], run["status"], outside.exists()) == ("apply", "failed", False)
