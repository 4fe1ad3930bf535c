"""In a browser: a stack's page shows its links, and a plan's page shows its approvals."""

import pytest

from shadowplan_workers.alerting.links import run_link
from tests.support.console import Console

pytestmark = pytest.mark.browser

READER = {
    "data": {
        "terraform_remote_state": {"n": {"backend": "shadowplan", "config": {"stack": "net"}}}
    },
    "resource": {"terraform_data": {"a": {"input": "${data.terraform_remote_state.n.outputs.id}"}}},
}


def network(value):
    return {"output": {"id": {"value": value}}}


def test_a_stack_shows_what_it_reads_and_what_reads_it(page, fleet):
    fleet.write('[[remote_states]]\nstacks = "app"\nread = "net"\n', "shadowplan.toml")
    fleet.worker()
    fleet.client.apply(network("old"), stack="net").wait()
    fleet.client.apply(READER, stack="app").wait()
    fleet.client.apply(network("new"), stack="net").wait()

    page.goto(Console(fleet).url + "/stacks")
    page.get_by_role("link", name="net", exact=True).first.click()
    assert "Read by app" in " ".join(page.inner_text("main").split())
    page.get_by_role("link", name="app", exact=True).first.click()
    assert "Reads net behind" in " ".join(page.inner_text("main").split())


def test_a_plan_shows_its_approvals(page, fleet):
    fleet.write('[[approvals]]\nstacks = "*"\ncount = 1\n', "shadowplan.toml")
    fleet.worker()
    console = Console(fleet)
    run = fleet.client.plan({"resource": {"terraform_data": {"a": {}}}}, stack="s")
    plan = run.wait().plan
    page.goto(console.url + run_link(run.id))
    assert "Approvals 0 of 1" in " ".join(page.inner_text("main").split())

    token = fleet.run("tokens", "create", "reviewer", "--stacks", "s", "--can", "approve").stdout
    bearer = {"Authorization": f"Bearer {token.strip()}"}
    page.set_extra_http_headers(bearer)
    assert page.request.post(f"{console.url}/api/v1/plans/{plan.id}/approvals", headers=bearer).ok
    page.reload()
    assert "Approvals 1 of 1 reviewer" in " ".join(page.inner_text("main").split())
