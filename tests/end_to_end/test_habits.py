"""What a user of tofu types works here too, and no argument is silently ignored."""

import json

import pytest

from shadowplan import InputError, RunFailedError, StalePlanError
from tests.support.project import Project, actions, attributes
from tests.support.watching import strict

PASSWORD = "correct-horse-battery"
SHOP = f"""
variable "size" {{ default = 1 }}
variable "password" {{
  default   = "{PASSWORD}"
  sensitive = true
}}
resource "terraform_data" "a" {{
  count = 2
  input = var.size
}}
resource "terraform_data" "b" {{ input = terraform_data.a[0].id }}
resource "terraform_data" "login" {{ input = {{ user = "admin", password = var.password }} }}
output "size" {{ value = var.size }}
output "password" {{
  value     = var.password
  sensitive = true
}}
"""
A0, A1, B, LOGIN = (f"terraform_data.{name}" for name in ("a[0]", "a[1]", "b", "login"))


@pytest.fixture
def files(tmp_path):
    return Project(tmp_path).write(SHOP, "main.tf").parent


@pytest.fixture
def shop(either_way, stack, files):
    """Runs a command on a stack that has been applied."""
    either_way.client.apply(files, stack=stack).wait()
    return lambda *words, **options: either_way.run(*words, "--stack", stack, **options)


@pytest.fixture(scope="module")
def fixed(running_fleet, tmp_path_factory):
    """The stack `fixed`, which no test changes, with its folder, a run and a plan."""
    folder = Project(tmp_path_factory.mktemp("fixed")).write(SHOP, "main.tf").parent
    running_fleet.client.apply(folder, stack="fixed").wait()
    run = running_fleet.client.plan(folder, stack="fixed", variables={"size": 2}).wait()
    (folder / "pulled").write_text(json.dumps(running_fleet.client.state("fixed")))
    return {"FOLDER": folder, "RUN": run.id, "PLAN": run.plan.id, "STATE": folder / "pulled"}


def test_state_list_takes_addresses_and_state_show_masks(shop):
    assert shop("state", "list", "terraform_data.a").stdout.split() == [A0, A1]
    assert shop("state", "list", A1, B).stdout.split() == [A1, B]
    missing = shop("state", "list", "terraform_data.bb", code=1)
    assert missing.stdout == "" and f'mean "{B}"' in missing.stderr

    shown = shop("state", "show", LOGIN).stdout
    assert shown.splitlines()[:2] == [f"# {LOGIN}:", 'resource "terraform_data" "login" {']
    assert '\n        user     = "admin"\n' in shown and "(sensitive value)" in shown
    assert PASSWORD not in shown
    assert 'mean "terraform_data.a[' in shop("state", "show", "terraform_data.a", code=1).stderr


@pytest.mark.parametrize("option", [[], ["--json"]])
def test_the_outputs_of_a_stack_that_was_never_applied_are_an_error(running_fleet, stack, option):
    done = running_fleet.run("output", *option, "--stack", stack, code=1)
    assert done.stdout == "" and f"no stack {stack}" in done.stderr


def test_a_stack_whose_first_plan_failed_has_no_outputs_either(client, stack):
    with pytest.raises(RunFailedError):
        client.apply({"resource": {"random_pet": {"a": {"length": "x"}}}}, stack=stack).wait()
    with pytest.raises(InputError, match="Nothing has been applied"):
        client.outputs(stack)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("state pull FOLDER --stack fixed", "Give only one"),
        ("state pull nowhere", "nowhere"),
        ("state push STATE --stack fixed --var size=3", "only with files"),
        ("state take-over --stack fixed --var size=3", "only with files"),
        ("state take-over --stack fixed", "managed here already"),
        ("apply nowhere --plan PLAN", "nowhere"),
        ("apply PLAN", "write --plan plan-"),
        ("preview nowhere", "nothing at 'nowhere'"),
        ("rollout FOLDER --stack fixed --allow destroy", "not 'destroy'"),
        ("apply --plan PLAN --stack other", "is for the stack fixed"),
        ("cancel RUN --stack other", "not of other"),
        ("wait RUN --stack other", "No such option"),
        ("status fixed --stack other", "Give only one"),
        ("doctor --health worker --shadow", "does not go with"),
        ("init --from conda-forge --provider null --var a=1", "does not go with"),
        ("stacks show fixed --after a", "--after"),
        ("stacks delete fixed --limit 1", "--limit"),
        ("plan --stack fixed --destroy --max-age 1h", "does not go with"),
        ("plan --stack fixed --refresh-only --no-refresh", "does not go with"),
        ("plan --stack fixed --refresh-only --destroy", "does not go with"),
        ("plan --stack fixed --refresh-only --replace terraform_data.b", "does not go with"),
        ("plan --stack fixed --target terraform_data.a --exclude terraform_data.b", "not go with"),
        ("plan --stack fixed --exclude terraform_data.c", "neither in the stack nor in its state"),
        ("plan --stack fixed --json --markdown", "does not go with"),
        ("plan --stack fixed --detach --detailed-exitcode", "does not go with"),
        ("plan FOLDER --stack fixed --template web", "does not go with"),
        ("plan --stack fixed --idempotency-key=", "is empty"),
        ("apply --stack fixed --json", "--auto-approve"),
        ("apply --stack fixed -auto-approve=maybe", "true or false"),
        ("-chdir=elsewhere plan", "PATH"),
    ],
)
def test_an_argument_that_would_have_no_effect_is_refused(running_fleet, fixed, command, words):
    arguments = [fixed.get(word, word) for word in command.split()]
    assert words in running_fleet.run(*arguments, code=1).stderr


def test_tofus_spellings_work(shop, either_way, stack, files):
    habit = ["-no-color", "-input=false", "-refresh=false", "-lock=true", "-parallelism=2"]
    refused = shop("apply", files, *habit, "-var", "size=2", input="yes\n", code=1)
    assert "-auto-approve" in refused.stderr and either_way.client.outputs(stack)["size"] == 1

    done = shop("apply", files, *habit, "-auto-approve", "-var=size=2", f"-target={A1}")
    assert "1 changed" in done.stdout and "Note" not in done.stderr
    planned = shop("plan", files, "-json", "-destroy=false", "-lock-timeout", "5m")
    assert actions(json.loads(planned.stdout)) == {A1: ["update"]}
    assert "-lock-timeout has no effect" in planned.stderr


@pytest.mark.parametrize(
    ("options", "winner"),
    [
        ("-var size=5 -var-file FILE", 7),
        ("-var-file=FILE -var=size=5", 5),
        ("--var size=5 --var-file FILE", 5),
    ],
)
def test_with_one_dash_the_last_variable_given_wins(running_fleet, stack, files, options, winner):
    (files / "seven.tfvars").write_text("size = 7\n")
    words = options.replace("FILE", str(files / "seven.tfvars")).split()
    plan = running_fleet.json("plan", files, "--stack", stack, "--json", *words)
    assert int(plan["variables"]["size"]["value"]) == winner


def test_a_saved_plan_is_shown_again_as_text_json_and_markdown(shop, either_way, stack, files):
    comment = shop("plan", files, "--var", "size=``` @all", "--markdown").stdout
    plan = either_way.client.runs(stack)[0].plan
    assert comment.startswith("### Plan: 0 to add, 2 to change, 0 to destroy.\n")
    before, inside, after = comment.split("````")
    assert plan.id in before and "@all" in inside and after == "\n"

    assert either_way.run("show", plan.id, "--markdown").stdout == comment
    assert either_way.json("show", plan.id, "--json") == plan.json()
    text = either_way.run("show", plan.id).stdout
    assert str(plan) in text and plan.id in text


def test_every_run_can_be_detached_repeated_and_waited_for(shop, either_way, stack, files):
    for command in (
        ["plan"],
        ["apply", "--auto-approve"],
        ["refresh"],
        ["taint", B],
        ["untaint", B],
        ["state", "mv", B, "terraform_data.c"],
        ["state", "rm", "terraform_data.c"],
        ["import", B, "an-id"],
        ["destroy", "--auto-approve"],
    ):
        options = ["--idempotency-key", "once", "--message", "why"]
        run_id = shop(*command, "--detach", *options).stdout.strip()
        run = either_way.json("wait", run_id, "--json")
        assert (run["id"], run["status"], run["message"]) == (run_id, "succeeded", "why")
        if command[0] in ("apply", "taint"):
            assert json.loads(shop(*command, "--json", *options).stdout)["id"] == run_id


def test_apply_json_is_one_document_with_no_secret(either_way, stack, files, api):
    done = either_way.run("apply", files, "--stack", stack, "--auto-approve", "--json")
    run = json.loads(done.stdout)
    assert (run["status"], run["changes"]["add"], run["errors"]) == ("succeeded", 4, {})
    assert run["outputs"]["size"]["value"] == 1 and "value" not in run["outputs"]["password"]
    assert PASSWORD not in done.text

    api.fail("create", status=400)
    failing = either_way.client.apply(api.stack("a"), stack=f"{stack}-2")
    run = either_way.json("wait", failing.id, "--json", code=1)
    assert (
        run["status"] == "failed" and run["errors"]["restapi_object.a"]["kind"] == "ProviderError"
    )


def test_state_mv_keeps_objects_and_what_depends_on_them(shop, either_way, stack, files):
    before = attributes(either_way.client.state(stack))
    shop("state", "mv", "terraform_data.a", "terraform_data.z")
    state = either_way.client.state(stack)
    assert attributes(state) == {key.replace(".a[", ".z["): before[key] for key in before}
    assert state["resources"][0]["instances"][0]["dependencies"] == ["terraform_data.z"]

    (files / "main.tf").write_text(SHOP.replace('"a"', '"z"').replace(".a[", ".z["))
    assert not either_way.client.plan(files, stack=stack).wait().plan.has_changes
    assert "already has" in shop("state", "mv", B, LOGIN, code=1).stderr


def test_a_refresh_only_plan_stores_nothing_until_it_is_applied(
    running_fleet, stack, api, tmp_path
):
    client, content = running_fleet.client, strict(api.stack("a"))
    content["resource"]["local_file"] = {"b": {"filename": str(tmp_path / "b"), "content": "b"}}
    content["output"] = {"data": {"value": "${restapi_object.a.api_data}"}}
    client.apply(content, stack=stack).wait()
    before = client.state(stack)
    api.objects[api.ids("a")[0]]["size"] = "2"
    (tmp_path / "b").unlink()

    options = ["--stack", stack, "--refresh-only", "--detailed-exitcode", "--json"]
    plan = running_fleet.json("plan", *options, code=2)
    drift = {entry["address"]: entry["change"]["actions"] for entry in plan["resource_drift"]}
    assert drift == {"restapi_object.a": ["update"], "local_file.b": ["delete"]}
    assert plan["resource_changes"] == [] and plan["output_changes"]["data"]["after"]["size"] == "2"
    assert client.state(stack) == before
    other = client.plan(stack=stack, refresh_only=True).wait().plan

    api.objects[api.ids("a")[0]]["size"] = "3"
    calls = len(api.requests)
    client.apply(plan_id=plan["plan_id"]).wait()
    assert list(attributes(client.state(stack))) == ["restapi_object.a"]
    assert client.outputs(stack)["data"]["size"] == "2" and len(api.requests) == calls
    with pytest.raises(RunFailedError) as raised:
        client.apply(plan_id=other.id).wait()
    assert isinstance(raised.value.errors[""], StalePlanError)


def test_what_was_excluded_is_not_applied_later_unasked(client, stack, files):
    client.apply(files, stack=stack, exclude=["terraform_data.a"]).wait()
    assert list(attributes(client.state(stack))) == [LOGIN]
    with pytest.raises(RunFailedError, match="give the files that you mean"):
        client.apply(stack=stack).wait()

    client.apply(files, stack=stack).wait()
    client.destroy(stack=stack, exclude=[B]).wait()
    assert list(attributes(client.state(stack))) == [A0, A1, B]
    assert not client.stacks(stack)[0].destroyed


def test_tf_workspace_names_a_stack_of_its_own(running_fleet, stack, tmp_path):
    content = {"output": {"workspace": {"value": "${terraform.workspace}"}}}
    path = Project(tmp_path).write(content)

    def run(workspace, *words, name=stack, code=0):
        return running_fleet.run(
            *words, "--stack", name, code=code, env={"TF_WORKSPACE": workspace}
        )

    run("blue", "apply", path, "--auto-approve")
    assert running_fleet.client.outputs(f"{stack}@blue") == {"workspace": "blue"}
    run("default", "apply", path, "--auto-approve")
    assert run("blue", "output", "workspace", "--raw").stdout == "blue"
    assert run("blue", "output", "workspace", "--raw", name=f"{stack}@blue").stdout == "blue"

    assert f"--stack {stack}@green" in run("green", "plan", path, code=1).stderr
    assert "TF_WORKSPACE is green" in run("green", "output", name=f"{stack}@blue", code=1).stderr
    run("green", "plan", path, name=f"{stack}@green")


def test_a_plan_says_that_it_makes_a_new_stack_and_names_one_that_is_near(
    shop, either_way, stack, files
):
    typo = stack[:-1]
    said = either_way.run("apply", files, "--stack", typo, "--auto-approve").stdout
    assert f'This plan creates a new stack, {typo}. Did you mean "{stack}"?' in said
    assert "new stack" not in shop("plan", files, "--var", "size=2").stdout


def test_validate_needs_no_journal_and_names_each_mistake(tmp_path):
    project = Project(tmp_path)
    project.write('variable "n" {}\nresource "random_pet" "a" { length = var.n }\n', "main.tf")
    assert "is valid" in project.run("validate").stdout

    project.write('resource "random_pet" "b" {\n  lenght = 2\n}\n', "more.tf")
    project.write('resource "random_password" "c" { length = 0 }\n', "other.tf")
    assert "more.tf:2" in project.run("validate", code=1).stderr
    found = project.json("validate", "-json", code=1)
    places = [
        (each["range"]["filename"], each["range"]["start"]["line"]) for each in found["diagnostics"]
    ]
    assert (found["valid"], places) == (False, [("more.tf", 2), ("other.tf", 1)])
    assert not (tmp_path / ".shadowplan").exists()


@pytest.mark.slow
def test_commands_show_every_page_of_a_long_log_and_a_long_list(running_fleet, stack):
    files = {"resource": {"terraform_data": {"a": {"count": 1001}}}}
    run = running_fleet.client.apply(files, stack=stack).wait()
    assert running_fleet.run("wait", run.id).stdout.count(": created in") == 1001
    assert len(running_fleet.run("state", "list", "--stack", stack).stdout.split()) == 1001
