"""Every route is put to every right, in and out of the token's scope.

The table is written out here, and not derived from the code, so that it is a second opinion.
"""

import base64
import json
from string import Template
from urllib.parse import quote

import pytest

from shadowplan.client.session import Session
from shadowplan.journal.connection import redis_of
from shadowplan.replay.findings.store import Counted, Findings, Group
from shadowplan.replay.findings.verdicts import skipped
from shadowplan.service.files import Files
from shadowplan.service.tokens import RIGHTS
from shadowplan.settings import load_settings
from shadowplan.values import exact_json
from tests.support.served import ALL_RIGHTS
from tests.support.servers import ROOT

STACK, OTHER = "rights-acme-7f3a", "rights-elsewhere"
SECRETS = ["variable-7c1d9e2b55", "literal-0b44aa81f3", "map-key-91ee07c2d4", "739104628551"]
FILES = {
    "variable": {
        "password": {"sensitive": True},
        "pin": {"sensitive": True, "default": int(SECRETS[3])},
        "size": {"default": 1},
    },
    "resource": {
        "random_password": {"made": {"length": 20, "special": False}},
        "local_sensitive_file": {"literal": {"filename": "secret.txt", "content": SECRETS[1]}},
        "terraform_data": {
            "copies": {
                "input": {
                    "url": "db://admin:${var.password}@host",
                    "made": "${random_password.made.result}",
                    "pin": "${var.pin}",
                },
                "triggers_replace": '${sensitive({"' + SECRETS[2] + '" = var.size})}',
                "provisioner": {"local-exec": {"command": "echo ${self.output.url}"}},
            }
        },
    },
    "output": {
        "password": {"value": "${var.password}", "sensitive": True},
        "copy": {"value": "${nonsensitive(var.password)}"},
        "size": {"value": "${var.size}"},
    },
}

ANY = {"read"}
PLANS = {"plan", "apply"}
# Each is a route, what follows it in the request, a body, and the rights that allow it. A pair of
# rights is needed together. No request here changes the stack, even when it is allowed.
ABOUT_ONE_STACK = [
    ("GET stacks/{stack}", "", None, ANY),
    ("DELETE stacks/{stack}", "", None, {"apply"}),
    ("GET stacks/{stack}/current-run", "", None, ANY),
    ("GET stacks/{stack}/drift", "", None, ANY),
    ("GET stacks/{stack}/ephemeral-variables", "?plan_id=$plan_id", None, ANY),
    ("GET stacks/{stack}/history", "?address=terraform_data.copies", None, ANY),
    ("GET stacks/{stack}/instance", "?address=terraform_data.copies", None, ANY),
    ("GET stacks/{stack}/instance", "?address=local_sensitive_file.literal", None, ANY),
    ("GET stacks/{stack}/instances", "", None, ANY),
    ("GET stacks/{stack}/outputs", "", None, ANY),
    ("GET stacks/{stack}/readers", "", None, ANY),
    ("GET stacks/{stack}/runs", "", None, ANY),
    ("GET stacks/{stack}/state", "", None, {"secrets"}),
    ("GET stacks/{stack}/state", "?at=$id", None, {"secrets"}),
    ("GET stacks/{stack}/tfstate", "", None, {"secrets"}),  # It has sensitive outputs.
    ("GET stacks/{stack}/unknown-outcomes", "", None, ANY),
    ("POST stacks/{stack}/recordings", "", '{"run": ""}', {"record"}),
    ("POST stacks/{stack}/runs", "", '{"kind": "plan", "refresh": false}', PLANS),
    ("POST stacks/{stack}/runs", "", '{"kind": "refresh", "targets": ["no.such"]}', PLANS),
    ("POST stacks/{stack}/runs", "", '{"kind": "apply", "targets": ["no.such"]}', {"apply"}),
    ("POST stacks/{stack}/runs", "", '{"kind": "destroy", "targets": ["no.such"]}', {"apply"}),
    ("POST stacks/{stack}/runs", "", '{"kind": "taint", "targets": ["no.such"]}', {"apply"}),
    (
        "POST stacks/{stack}/runs",
        "",
        '{"kind": "plan", "files": $files}',
        {"plan,files", "apply,files"},
    ),
    ("POST stacks/{stack}/runs", "", '{"kind": "push", "state": "$no_state"}', {"apply,files"}),
    ("GET runs/{id}", "?wait=1", None, ANY),
    ("POST runs/{id}/cancel", "", None, {"apply"}),  # It is an apply.
    ("GET runs/{id}/errors", "", None, ANY),
    ("GET runs/{id}/events", "", None, ANY),
    ("GET runs/{id}/log", "", None, ANY),
    ("GET runs/{id}/plan", "", None, ANY),
    ("GET runs/{id}/stream", "", None, ANY),
    ("GET plans/{plan_id}", "", None, ANY),
    ("GET plans/{plan_id}/approvals", "", None, ANY),
    ("POST plans/{plan_id}/approvals", "", None, {"approve"}),
    ("GET plans/{plan_id}/run", "", None, ANY),
    ("GET rollouts/{rollout_id}", "", None, ANY),
    ("POST rollouts/{rollout_id}/cancel", "", None, {"apply"}),
    ("POST rollouts/{rollout_id}/start", "", None, {"apply"}),
]
ABOUT_MANY_STACKS = [
    ("POST files/missing", "", '{"digests": []}', ANY),
    ("GET preview-targets", "", None, ANY),
    ("POST previews", "", '{"roots": [{"stacks": ["$stack"], "files": $files}]}', {"preview"}),
    ("POST rollouts", "", '{"pattern": "rights-a*", "files": $files}', {"apply,files"}),
    ("GET rollouts", "", None, ANY),
    ("POST runs/lookup", "", '{"ids": ["$id"]}', ANY),
    ("GET attention", "", None, ANY),
    ("GET group", "?name=$group&with_lines=true", None, ANY),
    ("GET group/cause", "?name=$group&cause=$cause", None, ANY),
    ("GET groups", "", None, ANY),
    ("GET instances", "?type=*", None, ANY),
    ("GET runs", "", None, ANY),
    ("GET stacks", "", None, ANY),
    ("GET status", "", None, ANY),
]
GRANTS = [*RIGHTS, "plan,files", "apply,files"]


def name_of(row):
    return f"{row[0]}{row[1]} {row[2] or ''}".strip()


@pytest.fixture(scope="module")
def names(served):
    """What the table's blanks stand for, on a stack that has planted secrets."""
    client = served.with_shadow().fleet.client
    run = client.apply(FILES, stack=STACK, variables={"password": SECRETS[0]}).wait()
    with served.fleet.inside():
        rollout = client.rollout(FILES | {"locals": {"new": 1}}, stack=STACK)
    plan = client.plan(stack=STACK, variables={"size": 2}).wait().plan
    with Session(load_settings(journal_url=served.fleet.url, key=served.fleet.key)) as session:
        files = Files.of(session.gather({"output": {"a": {"value": 1}}}))
    env = {"SHADOWPLAN_CUSTOMIZERS": "tests.api.rules:quote_the_input", "PYTHONPATH": str(ROOT)}
    causes = served.fleet.json("replay", "--type", "terraform_data", "--json", code=2, env=env)[
        "causes"
    ]
    groups = {group["name"] for group in served.fleet.json("groups", "--json")["groups"]}
    return {
        "group": quote(min(groups - {"previews"})),
        "cause": causes[0]["id"],
        "stack": STACK,
        "id": run.id,
        "plan_id": plan.id,
        "rollout_id": rollout.id,
        "files": exact_json.dumps(files).decode(),
        "no_state": base64.b64encode(b"no state").decode(),
    }


@pytest.fixture(scope="module")
def planted(served, names):
    made = next(
        resource["instances"][0]["attributes"]["result"]
        for resource in served.fleet.client.state(STACK)["resources"]
        if resource["type"] == "random_password"
    )
    return [*SECRETS, made]


@pytest.fixture(scope="module")
def holders(served):
    return {grant: served.holder("rights-acme-*", grant) for grant in GRANTS}


@pytest.fixture(scope="module")
def outsiders(served):
    return [served.holder(OTHER, grant) for grant in (*GRANTS, ALL_RIGHTS)]


def send(holder, row, names):
    route, query, body, _ = row
    method, path = route.split()
    path = path.format_map({name: quote(value) for name, value in names.items()})
    data = None if body is None else Template(body).substitute(names).encode()
    return holder.request(method, path + Template(query).substitute(names), data)


def allows(grant, allowing):
    return any(set(needed.split(",")) <= {"read", *grant.split(",")} for needed in allowing)


def test_the_table_has_every_route_of_the_document(served):
    document = served.request("GET", "openapi.json").json
    routes = {
        f"{method.upper()} {path.removeprefix('/api/v1/')}"
        for path, methods in document["paths"].items()
        for method in methods
    }
    assert routes == {row[0] for row in ABOUT_ONE_STACK + ABOUT_MANY_STACKS}


@pytest.mark.parametrize("row", ABOUT_ONE_STACK + ABOUT_MANY_STACKS, ids=name_of)
def test_only_the_rights_that_are_listed_allow_it_and_no_secret_comes_without_its_right(
    served, holders, names, planted, row
):
    assert send(served, row, names).status == 401
    for grant, holder in holders.items():
        answer = send(holder, row, names)
        assert answer.status < 500 and answer.status != 401, (grant, answer.text)
        assert (answer.status != 403) == allows(grant, row[3]), (grant, answer.text)
        if row[0].startswith("GET") and allows(grant, row[3]) and "current-run" not in row[0]:
            assert answer.status == 200, (grant, answer.text)
        if grant != "secrets":
            assert [secret for secret in planted if secret in answer.text] == [], grant


@pytest.mark.parametrize("row", ABOUT_ONE_STACK, ids=name_of)
def test_a_stack_out_of_scope_is_answered_as_one_that_does_not_exist(outsiders, names, row):
    absent = names | {
        name: names[name][:-4] + "0000" for name in ("stack", "id", "plan_id", "rollout_id")
    }
    for outsider in outsiders:
        real, unreal = send(outsider, row, names), send(outsider, row, absent)
        assert real.status in ((403,) if "tfstate" in row[0] else (403, 404)), real.text
        expected = unreal.text
        for name in names:
            expected = expected.replace(absent[name], names[name])
        assert (real.status, real.text) == (unreal.status, expected)


@pytest.mark.parametrize("row", ABOUT_MANY_STACKS, ids=name_of)
def test_a_list_leaves_out_what_is_out_of_scope(outsiders, names, row):
    for outsider in outsiders:
        answer = send(outsider, row, names)
        assert [
            name for name in ("stack", "id", "plan_id", "rollout_id") if names[name] in answer.text
        ] == []


def test_with_the_right_the_same_answers_do_hold_the_secrets(holders, names, planted):
    """Otherwise the search for them above could not fail."""
    for path in (f"plans/{names['plan_id']}", f"stacks/{STACK}/state"):
        text = holders["secrets"].get(path).text
        assert [secret for secret in planted if secret not in text] == []
    assert SECRETS[0] in holders["secrets"].get(f"stacks/{STACK}/outputs").text


def test_masked_answers_keep_what_is_not_secret(holders, names):
    reader = holders["read"]
    assert reader.client.outputs(STACK) == {
        "copy": "(sensitive value)",
        "password": "(sensitive value)",
        "size": 1,
    }
    assert reader.run("output", "password", "--raw", "--stack", STACK, code=1).stdout == ""
    plan = json.loads(reader.run("show", names["plan_id"], "--json").stdout)
    assert plan["output_changes"]["size"]["after"] == 2
    assert plan["variables"] == {
        "password": {"value": "(sensitive value)"},
        "pin": {"value": "(sensitive value)"},
        "size": {"value": 2},
    }


def test_a_suggestion_names_only_stacks_in_scope(served, names):
    holder = served.holder("rights-acme-7f3b")
    assert STACK not in holder.get("stacks/rights-acme-7f3b").text
    assert STACK in served.holder("rights-*").get("stacks/rights-acme-7f3b").text


def causes_seen_by(holder):
    return [cause for group in holder.get("groups").json["groups"] for cause in group["causes"]]


def test_a_stack_that_takes_a_deleted_ones_name_inherits_nothing(served, stack):
    content = {"variable": {"v": {}}, "resource": {"terraform_data": {"a": {"input": "${var.v}"}}}}
    first = served.holder(stack, ALL_RIGHTS).client
    old = first.apply(content, stack=stack, variables={"v": "old"}, idempotency_key="1").wait()
    plan_id = old.plan.id
    env = {"SHADOWPLAN_CUSTOMIZERS": "tests.api.rules:quote_the_input", "PYTHONPATH": str(ROOT)}
    served.fleet.run("replay", "--stack", stack, code=2, env=env)
    assert causes_seen_by(served.holder(stack))
    first.destroy(stack=stack).wait()
    first.delete_stack(stack)

    second = served.holder(stack, ALL_RIGHTS)
    new = second.client.apply(content, stack=stack, variables={"v": "new"}, idempotency_key="1")
    assert [run.id for run in second.client.runs(stack)] == [new.wait().id] != [old.id]
    for path in (f"runs/{old.id}", f"runs/{old.id}/plan", f"plans/{plan_id}"):
        assert second.get(path).status == 404
    for path in (f"stacks/{stack}/history?address=terraform_data.a", "status", "runs", "attention"):
        assert old.id not in second.get(path).text
    assert second.request("POST", "runs/lookup", {"ids": [old.id]}).json == {"runs": []}
    assert causes_seen_by(second) == []


@pytest.mark.parametrize("pattern", ["{stack}", "*"])
def test_a_group_shows_a_token_no_address_of_a_deleted_stack(served, stack, pattern):
    def find_gap(address, number):
        verdict = skipped(f"{stack}/{address}", number, "it could not be tried")
        with served.fleet.journal() as journal:
            findings = Findings(redis_of(journal), journal.keyring)
            findings.register(Group(name=stack))
            findings.count(stack, [Counted(verdict, None, verdict.id, "")])

    def gaps():
        return holder.get(f"group?name={stack}").json["gaps"]["it could not be tried"]

    client, holder = served.fleet.client, served.holder(pattern.format(stack=stack))
    client.apply({"resource": {"terraform_data": {"old": {}}}}, stack=stack).wait()
    find_gap("terraform_data.old", 0)
    client.destroy(stack=stack).wait()
    assert gaps() == [f"{stack}/terraform_data.old"]
    client.delete_stack(stack)
    client.apply({"resource": {"terraform_data": {"new": {}}}}, stack=stack).wait()
    find_gap("terraform_data.old", 1)  # A job of the deleted stack, replayed only now.
    find_gap("terraform_data.new", 0)

    assert gaps() == [f"{stack}/terraform_data.new"]
    served.fleet.run("groups", "delete", stack)


def test_another_stacks_run_or_plan_cannot_be_taken_into_ones_own(served, names):
    outsider = served.holder(OTHER, ALL_RIGHTS)
    for field, name in (("from_run", "id"), ("plan_id", "plan_id")):
        answer = outsider.request(
            "POST", f"stacks/{OTHER}/runs", {"kind": "apply", field: names[name]}
        )
        assert answer.status == 404 and STACK not in answer.text


def test_a_query_cannot_guess_at_a_secret(holders, names):
    where = quote(f'self.output.url == "db://admin:{SECRETS[0]}@host"')
    path = f"instances?type=terraform_data&where={where}"
    assert len(holders["secrets"].get(path).json["instances"]) == 1
    assert holders["read"].get(path).json["instances"] == []


def test_a_rollout_of_a_template_takes_no_variable_files_from_a_proposal(holders, template):
    file = {"origin": "a.tfvars", "text": "size = 9", "owner": "code"}
    proposal = {"sources": {}, "var_files": {"a.tfvars": file}}
    body = {"pattern": STACK, "template": template, "proposal": proposal}
    answer = holders["apply"].request("POST", "rollouts", body)
    assert answer.status == 400 and "only with files" in answer.text


def test_what_a_failed_provisioner_printed_needs_the_right_to_secrets(served, stack):
    client = served.fleet.client
    client.apply({"resource": {"terraform_data": {"a": {}}}}, stack=stack).wait()
    failing = {"provisioner": {"local-exec": {"command": "printf 'minted-%s' 5e1f; exit 3"}}}
    with served.fleet.inside():
        rollout = client.rollout(
            {"resource": {"terraform_data": {"a": {}, "b": failing}}}, stack=stack
        )
    run = client.runs(stack)[0].id
    reader, trusted = served.holder(stack), served.holder(stack, "secrets")
    paths = [f"runs/{run}/{part}" for part in ("errors", "log", "events", "stream")]
    for path in (*paths, "rollouts", f"rollouts/{rollout.id}"):
        assert "minted-5e1f" in trusted.get(path).text, path
        text = reader.get(path).text
        assert "minted-5e1f" not in text and "local-exec failed" in text, path

    client.destroy(stack=stack).wait()
    client.delete_stack(stack)
    assert trusted.get(f"rollouts/{rollout.id}").status == 404
    assert trusted.get("rollouts").json == {"rollouts": []}


def test_what_a_provisioner_printed_is_withheld_too_if_its_failure_only_warns(served, stack):
    step = {"command": "printf 'minted-%s' 5e1f; exit 3", "on_failure": "continue"}
    files = {"resource": {"terraform_data": {"a": {"provisioner": {"local-exec": step}}}}}
    path = f"runs/{served.fleet.client.apply(files, stack=stack).wait().id}/log"

    assert "minted-5e1f" in served.holder(stack, "secrets").get(path).text
    text = served.holder(stack).get(path).text
    assert "minted" not in text and "status 3" in text


def test_a_stacks_instances_and_a_runs_log_are_paged(served, stack):
    files = {"resource": {"terraform_data": {"a": {"count": 11}, "b": {}}}}
    run, holder = served.fleet.client.apply(files, stack=stack).wait(), served.holder(stack)
    addresses = [*(f"terraform_data.a[{index}]" for index in range(11)), "terraform_data.b"]

    def instances(query):
        return holder.get(f"stacks/{stack}/instances?limit=4&{query}").json

    assert instances("") == {"addresses": addresses[:4], "more_after": addresses[3]}
    after = f"after={quote(addresses[7])}"
    assert instances(after) == {"addresses": addresses[8:], "more_after": None}
    assert instances(f"{after}&address=terraform_data.a")["addresses"] == addresses[8:11]
    log = [holder.get(f"runs/{run.id}/log?limit=6&start={start}").json for start in (0, 6)]
    assert [page["more_from"] for page in log] == [6, None]
    assert {entry["address"] for page in log for entry in page["entries"]} == set(addresses)


def test_the_state_of_a_missing_stack_is_no_404_with_a_last_slash_either(holders):
    assert holders["read"].get("stacks/rights-acme-missing/tfstate/").status == 403
