"""The API as a program in any language uses it."""

import asyncio
import base64
import json
import os
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from shadowplan import AsyncClient, Client
from shadowplan.client.remote import RemoteService
from shadowplan.client.session import Session
from shadowplan.client.waiting import EventReader
from shadowplan.service import uploads
from shadowplan.service.files import Files
from shadowplan.service.runs import all_errors
from shadowplan.settings import load_settings
from shadowplan.values import exact_json
from shadowplan_workers.api.waiting import while_connected
from tests.journal.test_tls import write_certificate
from tests.support.served import Served
from tests.support.tofu import Tofu


def test_a_template_runs_with_one_request_and_its_stack_keeps_its_variables(
    served, template, stack
):
    service = served.holder(stack, "apply")
    variables = {"size": 2, "plan": "paid"}
    assert (
        service.finish(stack, kind="apply", template=template, variables=variables)["status"]
        == "succeeded"
    )
    service.finish(stack, kind="apply", template=template, variables={"size": 3})
    outputs = service.get(f"stacks/{stack}/outputs").json
    assert (outputs["size"]["value"], outputs["plan"]["value"]) == (3, "paid")
    assert outputs == served.fleet.json("output", "--json", "--stack", stack)

    service.run(
        "apply", "--template", template, "--stack", stack, "--var", "size=1", "--auto-approve"
    )
    assert service.client.outputs(stack)["size"] == 1
    mistyped = service.request(
        "POST", f"stacks/{stack}/runs", {"kind": "apply", "template": "tenat"}
    )
    assert (mistyped.status, 'mean "tenant"' in mistyped.json["detail"]) == (400, True)


def test_a_state_that_is_pushed_with_a_template_keeps_the_stacks_variables(served, template, stack):
    client = served.fleet.client
    client.apply(template=template, stack=stack, variables={"size": 2, "plan": "paid"}).wait()
    state = base64.b64encode(json.dumps(client.state(stack)).encode()).decode()
    service = served.holder(stack, "apply,files")

    pushed = service.finish(stack, kind="push", template=template, state=state, force=True)

    assert pushed["status"] == "succeeded"
    client.apply(stack=stack).wait()
    assert client.outputs(stack)["plan"] == "paid"


def test_a_template_is_rolled_out(served, template, stack, tmp_path):
    served.fleet.client.apply(template=template, stack=stack, variables={"size": 2}).wait()
    content = {
        "variable": {"size": {}},
        "resource": {"random_pet": {"name": {"length": "${var.size}"}}},
        "output": {"new": {"value": "${var.size}"}},
    }
    (tmp_path / "main.tf.json").write_text(json.dumps(content))
    served.fleet.run("publish", stack, tmp_path)
    served.fleet.run("rollout", "--template", stack, "--stack", stack, "--auto-approve")
    assert served.fleet.client.outputs(stack) == {"new": 2}


def test_a_variable_file_that_git_does_not_track_is_never_published(served, tmp_path):
    (tmp_path / "main.tf").write_text('variable "password" {}')
    (tmp_path / "terraform.tfvars").write_text('password = "of the last tenant"')
    assert "terraform.tfvars" in served.fleet.run("publish", "leaky", tmp_path, code=1).stderr


def test_an_idempotency_key_is_a_header(served, template, stack):
    service = served.holder(stack, "apply")
    body = {"kind": "apply", "template": template, "variables": {"size": 1}}
    runs = [
        service.request("POST", f"stacks/{stack}/runs", body, Idempotency_Key=key)
        for key in ("a", "a", "50%ab", "50%cd")
    ]
    ids = [run.json["id"] for run in runs]
    assert ids[0] == ids[1] and len(set(ids)) == 3
    again = service.client.apply(template=template, stack=stack, idempotency_key="a")
    assert again.id == runs[0].json["id"]


@pytest.mark.parametrize("name", ["a b", "100%25", "ü?#x", "..", "a+b@c"])
def test_any_name_and_any_number_crosses_unchanged(all_rights, name):
    number = "12345678901234567890.12345678901234567890123"
    content = {"variable": {"n": {"default": 0}}, "output": {"n": {"value": "${var.n}"}}}
    assert all_rights.client.apply(content, stack=name).wait().stack == name
    body = f'{{"kind": "apply", "variables": {{"n": {number}}}}}'.encode()
    started = all_rights.request("POST", f"stacks/{quote(name).replace('.', '%2E')}/runs", body)
    all_rights.client.run(started.json["id"]).wait()
    assert str(all_rights.client.outputs(name)["n"]) == number


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "stacks/a/runs", b"{", 400, "not JSON"),
        ("POST", "stacks/a/runs", b"", 400, "needs a JSON object"),
        ("POST", "stacks/a/runs", b'\xef\xbb\xbf{"kind": "aply"}', 400, "aply"),
        ("POST", "stacks/m%FCller/runs", {"kind": "plan"}, 400, "not UTF-8"),
        ("GET", f"runs/run-{'f' * 20}", None, 404, "no run"),
        ("GET", f"plans/plan-{'f' * 20}", None, 404, "no plan"),
        ("GET", f"runs/run-{'f' * 20}/stream?after=1", None, 400, "after"),
        ("POST", "stacks/a/runs", {"kind": "aply"}, 400, "aply"),
        ("POST", "stacks/a/runs", {"kind": "apply", "varables": {}}, 400, "varables"),
        ("POST", "stacks/a/runs", {"kind": "refresh", "destroy": True}, 400, "takes no destroy"),
        ("POST", "stacks/a%2Fb/runs", {"kind": "plan"}, 400, "cannot name a stack"),
        ("GET", "stacks?limt=1", None, 400, "limt"),
        ("GET", "stacks?limit=0", None, 400, "limit"),
        ("GET", "runs/latest", None, 400, "not the id of a run"),
        ("GET", f"runs/run-{'0' * 20}?wait=nan", None, 400, "wait"),
        ("GET", "nothing", None, 404, "openapi.json"),
        ("PUT", "stacks", None, 405, "openapi.json"),
        ("GET", "stacks/never-applied/tfstate", None, 403, "no stack"),
        ("GET", "stacks/a/b/tfstate", None, 403, ""),
    ],
)
def test_a_mistake_is_a_problem_that_says_what_is_wrong(
    all_rights, method, path, body, status, words
):
    answer = all_rights.request(method, path, body)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/problem+json")
    assert answer.json["status"] == status and words in answer.json["detail"]


def test_lists_are_paged(all_rights, stack):
    names = [f"{stack}-{number}" for number in range(3)]
    for run in [
        all_rights.client.apply({"output": {"a": {"value": 1}}}, stack=name) for name in names
    ]:
        run.wait()
    first = all_rights.get(f"stacks?pattern={stack}-*&limit=2").json
    rest = all_rights.get(f"stacks?pattern={stack}-*&after={first['more_after']}").json
    assert [each["name"] for each in first["stacks"] + rest["stacks"]] == names
    assert rest["more_after"] is None


def test_a_runs_events_and_errors_are_paged(served, stack):
    failing = {"precondition": {"condition": "${count.index < 0}", "error_message": "No."}}
    content = {"resource": {"terraform_data": {"a": {"count": 3, "lifecycle": failing}}}}
    run_id = served.fleet.client.plan(content, stack=stack).id
    holder = served.holder(stack)
    assert holder.get(f"runs/{run_id}?wait=100").json["status"] == "failed"
    addresses = [f"terraform_data.a[{index}]" for index in range(3)]

    first = holder.get(f"runs/{run_id}/errors?limit=2").json
    rest = holder.get(f"runs/{run_id}/errors?start={first['more_from']}").json
    assert (len(first["errors"]), rest["more_from"]) == (2, None)
    assert sorted([*first["errors"], *rest["errors"]]) == addresses

    whole = holder.get(f"runs/{run_id}/events").json
    first = holder.get(f"runs/{run_id}/events?limit=5").json
    rest = holder.get(f"runs/{run_id}/events?after={first['cursor']}").json
    assert (len(first["events"]), first["has_more"], rest["has_more"]) == (5, True, False)
    assert first["events"] + rest["events"] == whole["events"]
    assert sorted(event["address"] for event in whole["events"] if event["error"]) == addresses
    assert holder.request("GET", f"runs/{run_id}/stream", Last_Event_ID="x").status == 400

    class ShortPages:
        def call(self, operation):
            return served.call(replace(operation, limit=2))

    assert list(all_errors(ShortPages(), run_id)) == addresses
    assert [
        event.address for event in EventReader(run_id).read_new(ShortPages()) if event.error
    ] == [event["address"] for event in whole["events"] if event["error"]]


def test_a_stream_has_all_events_of_a_run_with_more_than_a_page_of_them(served, stack):
    content = {"resource": {"terraform_data": {"a": {"count": 501}}}}
    run = served.fleet.client.plan(content, stack=stack).wait()
    stream = served.holder(stack).get(f"runs/{run.id}/stream").text
    assert stream.count('"status":"succeeded","operation"') == 501
    assert stream.count("event: end") == 1


@pytest.mark.parametrize("kind", ["apply", "refresh", "destroy"])
def test_a_run_on_a_mistyped_name_leaves_no_stack_that_needs_attention(served, stack, kind):
    holder = served.holder(stack, "apply")
    assert holder.finish(stack, kind=kind)["status"] == "failed"
    assert holder.get("stacks").json["stacks"] == []


def test_a_destroy_carries_out_only_a_plan_to_destroy(served, template, stack):
    holder = served.holder(stack, "apply")
    plan_id = holder.finish(stack, kind="plan", template=template, variables={"size": 1})["plan_id"]
    refused = holder.request(
        "POST", f"stacks/{stack}/runs", {"kind": "destroy", "plan_id": plan_id}
    )
    assert (refused.status, "is no destroy" in refused.json["detail"]) == (400, True)

    assert holder.finish(stack, kind="apply", plan_id=plan_id)["status"] == "succeeded"
    plan_id = holder.finish(stack, kind="plan", destroy=True)["plan_id"]
    assert holder.finish(stack, kind="destroy", plan_id=plan_id)["status"] == "succeeded"


def test_the_client_takes_a_token_as_a_file_has_it_and_a_number_as_a_key(served, stack):
    with Client(url=served.url, token=served.holder(stack, "plan").token + "\r\n") as client:
        assert client.stacks() == []
        first = served.fleet.client.plan(stack=stack, idempotency_key=7)
        assert client.plan(stack=stack, idempotency_key=7).id == first.id


def test_a_canary_may_be_larger_than_any_fleet(served, template, stack):
    served.fleet.client.apply(template=template, stack=stack, variables={"size": 1}).wait()
    body = {"pattern": stack, "canary": 10**30}
    assert served.holder(stack, "apply").request("POST", "rollouts", body).status == 200


def test_a_wait_ends_with_its_time_or_its_run_and_events_stream(served, all_rights, stack, api):
    gate = api.hold("create")
    run = all_rights.client.apply(api.stack("a"), stack=stack)
    gate.wait()
    assert all_rights.get(f"runs/{run.id}?wait=0.05").json["status"] == "running"
    gate.open()
    stream = all_rights.get(f"runs/{run.id}/stream")
    assert stream.headers["Content-Type"].startswith("text/event-stream")
    sent = [json.loads(line[5:]) for line in stream.text.splitlines() if line.startswith("data:")]
    assert [message["status"] for message in sent] == ["started", "succeeded", "succeeded"]
    assert (sent[0]["address"], sent[-1]["id"]) == ("restapi_object.a", run.id)


def test_the_async_client_works_with_a_token(served, template, stack):
    holder = served.holder(stack, "apply")

    async def provision():
        async with AsyncClient(url=served.url, token=holder.token) as client:
            run = await client.apply(template=template, stack=stack, variables={"size": 2})
            events = [event.status async for event in run.events()]
            return events, (await run.wait()).status, (await client.outputs(stack))["size"]

    assert asyncio.run(provision()) == (["started", "succeeded"], "succeeded", 2)


def test_a_file_is_sent_once_and_its_digest_gives_it_to_nobody_else(served, stack, monkeypatch):
    owner, other = (served.holder(f"{stack}*", "apply,files") for _ in range(2))
    content = os.urandom(200_000).hex()
    owner.write(content, "large.txt")
    owner.write('output "sum" { value = filemd5("large.txt") }', "main.tf")
    sizes, request = [], RemoteService._request

    def measured(self, route, operation):
        sizes.append(len(exact_json.dumps(operation)))
        return request(self, route, operation)

    monkeypatch.setattr(RemoteService, "_request", measured)
    owner.client.apply(owner.folder, stack=stack).wait()
    assert max(sizes) > len(content)
    sizes.clear()
    owner.write('output "more" { value = 1 }', "more.tf")
    owner.client.apply(owner.folder, stack=f"{stack}-2").wait()
    assert max(sizes) < 5000
    assert owner.client.outputs(f"{stack}-2")["sum"] == owner.client.outputs(stack)["sum"]

    with Session(load_settings(url=served.url, token=other.token)) as session:
        files = Files.of(session.gather(owner.folder))
    (digest,) = uploads.digests_in(files)
    assert other.request("POST", "files/missing", {"digests": [digest]}).json == {
        "digests": [digest]
    }
    body = exact_json.dumps({"kind": "plan", "files": uploads.without_contents(files, [digest])})
    assert other.request("POST", f"stacks/{stack}-3/runs", body).status == 409


def test_a_body_that_is_too_large_is_refused_before_it_is_read(served):
    for can, megabytes in (("apply", 2), ("apply,files", 97)):
        with socket.create_connection(("127.0.0.1", served.web.port), timeout=60) as connection:
            connection.sendall(
                b"POST /api/v1/stacks/a/runs HTTP/1.1\r\nHost: localhost\r\n"
                b"Authorization: Bearer %b\r\nContent-Length: %d\r\n\r\n"
                % (served.holder("*", can).token.encode(), megabytes << 20)
            )
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_second_server_takes_the_same_tokens_and_limits_each_by_itself(served):
    slow = Served(served.fleet, env={"SHADOWPLAN_API_REQUESTS_PER_SECOND": "0.001"})
    busy, calm = slow.holder("*"), slow.holder("*")
    assert busy.get("stacks").status == 200
    refused = busy.get("stacks")
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert calm.get("stacks").status == 200
    assert served.request("GET", "stacks", Authorization=f"Bearer {busy.token}").status == 200
    slow.web.process.terminate()
    assert slow.web.process.wait() == 0


def test_tofu_reads_a_stacks_outputs_and_never_a_mask(served, stack, tmp_path):
    client, reader = served.fleet.client, served.holder(stack)
    outputs = {"vpc": {"value": {"id": "vpc-1", "size": 0.5}}}
    client.apply({"output": outputs}, stack=stack).wait()
    config = {
        "address": f"{served.url}/api/v1/stacks/{stack}/tfstate",
        "username": "x",
        "password": "${var.token}",
    }
    tofu = Tofu(tmp_path, served.fleet.plugin_dir).write(
        {
            "variable": {"token": {}},
            "data": {"terraform_remote_state": {"net": {"backend": "http", "config": config}}},
            "output": {
                "all": {"value": "${data.terraform_remote_state.net.outputs}", "sensitive": True}
            },
        }
    )
    tofu.apply(f"-var=token={reader.token}")
    assert tofu.state()["outputs"]["all"]["value"] == {"vpc": {"id": "vpc-1", "size": 0.5}}

    outputs["password"] = {"value": "hunter2-hunter2", "sensitive": True}
    client.apply({"output": outputs}, stack=stack).wait()
    assert tofu.apply(f"-var=token={reader.token}", check=False).returncode == 1
    tofu.apply(f"-var=token={served.holder(stack, 'secrets').token}")
    assert tofu.state()["outputs"]["all"]["value"]["password"] == "hunter2-hunter2"


def test_https_needs_a_certificate_that_is_trusted(served, tmp_path):
    certificate, holder = write_certificate(tmp_path, "127.0.0.1"), served.holder("none")

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removeprefix("/under/api/v1/")
            answer = served.request("GET", path, Authorization=self.headers["Authorization"])
            self.send_response(answer.status)
            self.end_headers()
            self.wfile.write(answer.text.encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        env = {"SHADOWPLAN_URL": f"https://127.0.0.1:{proxy.server_port}/under/"}
        assert "SSL_CERT_FILE" in holder.run("stacks", env=env, code=1).stderr
        trusting = env | {"SSL_CERT_FILE": str(certificate)}
        assert holder.json("stacks", "--json", env=trusting)["stacks"] == []
        proxy.shutdown()


def test_a_wait_ends_when_its_caller_has_gone():
    """Otherwise it would count against the token's open requests for up to an hour."""

    async def hang_up():
        return {"type": "http.disconnect"}

    async def wait_and_hang_up():
        never = asyncio.get_running_loop().create_future()
        return await while_connected(never, hang_up), never.cancelled()

    assert asyncio.run(wait_and_hang_up()) == (None, True)
