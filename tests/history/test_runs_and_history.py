"""Who changed what, and why."""

import getpass

import pytest

from shadowplan import InputError
from shadowplan.service.runs import ListRuns, ListStackRuns
from tests.support import git

DATABASE = """
variable "size" {}
variable "password" { sensitive = true }
resource "terraform_data" "db" {
  input = { size = var.size, password = var.password }
}
"""


@pytest.fixture
def client(served):
    return served.fleet.client


def test_a_run_has_who_asked_its_commit_and_its_message(either_way, stack, tmp_path):
    project, code = either_way, tmp_path / "repository"
    commit = git.commit(code, {"main.tf": DATABASE})
    given = ("--stack", stack, "--var", "size=1", "--var", "password=first-planted")
    saved = project.json("plan", code, *given, "--message", "Add a <b>db</b>\nfor shop", "--json")
    project.run("apply", "--plan", saved["plan_id"])
    project.client.refresh(stack=stack).wait()
    (code / "main.tf").write_text(DATABASE + "\n")
    project.run("plan", code, *given)

    runs = project.json("runs", "--stack", stack, "--json")["runs"]

    assert [(run["kind"], run["commit"], run["clean"], run["message"]) for run in runs] == [
        ("plan", commit, False, ""),
        ("refresh", commit, True, ""),
        ("apply", commit, True, "Add a <b>db</b>\nfor shop"),
        ("plan", commit, True, "Add a <b>db</b>\nfor shop"),
    ]
    assert {run["by"] for run in runs} == {getattr(project, "name", getpass.getuser())}
    assert project.json("runs", "--json", "--limit", 4)["runs"] == runs
    table = project.run("runs", "--stack", stack).stdout.splitlines()
    assert table[1].endswith(f"{commit[:10]}-dirty")
    assert table[3].endswith("Add a <b>db</b> for shop")


@pytest.mark.parametrize("message", ["x" * 4001, "\udc80"])
def test_a_message_that_cannot_be_kept_is_refused(client, stack, message):
    with pytest.raises(InputError, match="The message"):
        client.plan({"resource": {"terraform_data": {"a": {}}}}, stack=stack, message=message)


def test_runs_are_paged_within_a_tokens_scope(served, client, stack):
    files = {"resource": {"terraform_data": {"a": {}}}}
    names = [f"{stack}-{name}" for name in ("a", "hidden", "a", "b", "hidden", "a")]
    ids = [client.plan(files, stack=name).wait().id for name in names]
    holder = served.holder(f"{stack}-?")

    def pages(path):
        page = holder.get(path).json
        yield [run["id"] for run in page["runs"]]
        while page["cursor"]:
            page = holder.get(f"{path}&after={page['cursor']}").json
            yield [run["id"] for run in page["runs"]]

    assert list(pages("runs?limit=3")) == [[ids[5], ids[3], ids[2]], [ids[0]]]
    assert list(pages(f"stacks/{stack}-a/runs?limit=2")) == [[ids[5], ids[2]], [ids[0]]]
    assert holder.get("runs?after=junk").status == 400
    assert [run.id for run in served.call(ListRuns(6)).runs] == ids[::-1]
    assert served.call(ListStackRuns(f"{stack}-b", 1)).cursor == ""


def test_history_shows_each_change_as_a_masked_diff_with_who_and_why(either_way, stack):
    project = either_way
    code = project.write(DATABASE, f"{stack}/main.tf").parent
    for size, password, why in [(1, "first-planted", "Create"), (2, "second-planted", "Grow")]:
        variables = {"size": size, "password": password}
        project.client.apply(code, stack=stack, variables=variables, message=why).wait()
    project.client.plan(stack=stack).wait()
    project.client.taint("terraform_data.db", stack=stack, message="It is slow").wait()
    project.client.destroy(stack=stack).wait()

    text = project.run("history", "terraform_data.db", "--stack", stack).stdout
    with_calls = project.run("history", "terraform_data.db", "--stack", stack, "--calls").stdout
    events = project.client.history("terraform_data.db", stack=stack)

    notable = [(event["outcome"], event["message"]) for event in events if event["notable"]]
    assert notable == [
        ("create", "Create"),
        ("update", "Grow"),
        ("taint", "It is slow"),
        ("delete", ""),
    ]
    assert "~ size = 1 -> 2" in " ".join(text.split())
    assert f"by {getattr(project, 'name', getpass.getuser())}\n      > Grow" in text
    assert "PlanResourceChange" in with_calls and "PlanResourceChange" not in text
    assert "planted" not in text + with_calls + str(events)


def test_a_stack_that_takes_a_deleted_ones_name_inherits_none_of_its_past(served, client, stack):
    def apply(text):
        files = {"resource": {"terraform_data": {"a": {"input": text}}}}
        return client.apply(files, stack=stack, idempotency_key="first").wait()

    earlier = apply("of the first tenant")
    client.destroy(stack=stack).wait()
    client.delete_stack(stack)
    assert "of the first tenant" in str(client.history("terraform_data.a", stack=stack))
    later = apply("of the second tenant")
    holder = served.holder(stack, "secrets,apply")

    assert later.id != earlier.id
    assert [run["id"] for run in holder.json("runs", "--json")["runs"]] == [later.id]
    assert [run.id for run in holder.client.runs(stack)] == [later.id]
    for reader in (client, holder.client):
        shown = str(reader.history("terraform_data.a", stack=stack))
        assert "of the second tenant" in shown and "first tenant" not in shown
        with pytest.raises(InputError, match=r"no run|since been deleted"):
            reader.state(stack, at=earlier.id)
        with pytest.raises(InputError, match=r"no run|since been deleted"):
            reader.plan(from_run=earlier.id, stack=stack)
    for path in ("", "/plan", "/errors"):
        assert holder.get(f"runs/{earlier.id}{path}").status == 404
