"""The folders that teams have: their modules, lock files, own files, and other tools' state."""

import base64
import io
import json
import subprocess
import zipfile

import pytest

from shadowplan import RunFailedError
from shadowplan.journal.bundles import PREFIX
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import BLOBS
from tests.oracle.plans import plan_differences
from tests.support import parts
from tests.support.journals import everything_in
from tests.support.module_registry import ModuleRegistry
from tests.support.project import actions, attributes
from tests.support.tofu import Tofu

PET = """
resource "random_pet" "a" { prefix = "EDITION" }
output "name" { value = random_pet.a.prefix }
"""
PACKAGE = {
    "main.tf": 'module "site" { source = "./site" }\noutput "hash" { value = module.site.hash }',
    "site/page.tftpl": "%{ for name in names }Hello, ${name}\n%{ endfor }",
    "site/code/main.py": "print(1)",
    "site/main.tf": """
        resource "local_file" "page" {
          filename = "${path.module}/code/page.txt"
          content  = templatefile("${path.module}/page.tftpl", { names = ["a", "b"] })
        }
        resource "archive_file" "code" {
          type        = "zip"
          source_dir  = "${path.module}/code"
          output_path = "${path.module}/code.zip"
          depends_on  = [local_file.page]
        }
        data "local_file" "zip" { filename = archive_file.code.output_path }
        output "hash" { value = data.local_file.zip.content_base64 }
    """,
}


def test_init_fetches_every_kind_of_source_and_tofu_takes_what_it_left(project, tmp_path):
    for edition in ("1.0.0", "1.2.0", "2.0.0", "git"):
        (tmp_path / edition / "sub").mkdir(parents=True)
        (tmp_path / edition / "sub/main.tf").write_text(PET.replace("EDITION", edition))
    git = ["git", "-C", tmp_path / "git", "-c", "user.name=t", "-c", "user.email=t@t.test"]
    for step in (["init"], ["add", "."], ["commit", "-m", "one"], ["tag", "v1"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    with ModuleRegistry() as registry:
        for version in ("1.0.0", "1.2.0", "2.0.0"):
            registry.publish("acme/pet/any", version, tmp_path / version)
        archive = f"{registry.url}/modules/acme/pet/any/2.0.0/module.tar.gz"
        calls = {
            "listed": 'source = "acme/pet/any//sub"\nversion = "~> 1.0"',
            "cloned": f'source = "git::file://{tmp_path}/git//sub?ref=v1"',
            "packed": f'source = "{archive}//sub"',
        }
        blocks = [f'module "{name}" {{\n{body}\n}}' for name, body in calls.items()]
        blocks += [f'output "{name}" {{ value = module.{name}.name }}' for name in calls]
        project.write("\n".join(blocks), "main.tf")
        assert "shadowplan init" in project.run("plan", code=1).stderr
        project.run("init", "--registry-url", registry.url)
        tool = registry.serve_to(Tofu(project.folder, project.plugin_dir))
        tool.init("-lockfile=readonly", "-get=false")
    assert not plan_differences(project.json("plan", "--json"), tool.plan())
    project.run("apply", "--auto-approve")
    outputs = {name: one["value"] for name, one in project.json("output", "--json").items()}
    assert outputs == {"listed": "1.2.0", "cloned": "git", "packed": "2.0.0"}


def test_the_lock_file_picks_the_version_and_its_hashes_are_checked(tmp_path, fleet):

    old = Tofu(fleet.folder, parts.plugin_dir(random="3.1.0"))
    fleet.env["SHADOWPLAN_PLUGIN_DIRS"] = str(parts.plugin_dir(random=["3.1.0", "3.9.0"]))
    fleet.write(PET, "main.tf")
    old.init()
    fleet.worker()
    fleet.run("apply", "--stack", "s", "--auto-approve")
    assert fleet.client.stacks()[0].providers == {"hashicorp/random": "3.1.0"}
    lock = fleet.folder / ".terraform.lock.hcl"
    lock.write_text(lock.read_text().replace("h1:", "h1:A"))
    assert "--lock-installed" in fleet.run("plan", "--stack", "s", code=1).stderr
    fleet.run("init", "--lock-installed")
    assert "No changes" in fleet.run("plan", "--stack", "s").stdout


def test_workers_that_share_no_disk_render_zip_and_read_the_zip(fleet, tmp_path):

    for name, text in PACKAGE.items():
        fleet.write(text, f"shop/{name}")
    own = fleet.folder
    for queues in ("diff,refresh", "apply"):
        (scratch := tmp_path / queues).mkdir()
        fleet.folder = scratch
        fleet.worker("--queues", queues, env={"TMPDIR": str(scratch)})
    fleet.folder = own
    fleet.client.apply(own / "shop", stack="s").wait()
    packed = zipfile.ZipFile(io.BytesIO(base64.b64decode(fleet.client.outputs("s")["hash"])))
    assert sorted(packed.namelist()) == ["main.py", "page.txt"]
    assert packed.read("page.txt") == b"Hello, a\nHello, b\n"
    assert actions(fleet.client.plan(stack="s").wait().plan) == {}
    assert not list(own.rglob("*.zip"))


def test_on_the_embedded_default_providers_work_in_the_users_folder(project):
    for name, text in PACKAGE.items():
        project.write(text, name)
    project.run("apply", "--auto-approve")
    assert (project.folder / "site/code.zip").is_file()


def test_retention_drops_the_bundles_that_nothing_cites(fleet):
    def bundles():
        with fleet.journal() as journal:
            return sum(name.decode().startswith(PREFIX) for name in redis_of(journal).hkeys(BLOBS))

    fleet.worker()
    for edition in "abc":
        fleet.write(PET.replace("EDITION", edition), "main.tf")
        fleet.run("apply", "--stack", "s", "--auto-approve")
    fleet.run("compact")
    assert bundles() == 3
    fleet.run("compact", "--all")
    assert bundles() == 1
    assert not fleet.client.plan(stack="s").wait().plan.has_changes


def test_another_tools_folder_is_refused_then_moved_in_and_watched_for_that_tool(fleet):
    fleet.write('module "m" {\nsource = "./m"\ncount = 2\n}', "main.tf")
    fleet.write(PET, "m/main.tf")
    tool, own = Tofu(fleet.folder, fleet.plugin_dir).init(), ("--stack", "s")
    tool.apply()
    fleet.worker()
    assert "state push" in fleet.run("apply", *own, "--auto-approve", code=1).stderr
    fleet.run("state", "push", "terraform.tfstate", *own)
    assert not fleet.client.plan(stack="s").wait().plan.has_changes
    assert fleet.json("preview", *own, "--json")["matched"] == 2
    tool.apply("-replace=module.m[0].random_pet.a")
    assert "another tool still manages" in fleet.run("plan", *own).stderr
    fleet.run("state", "rm", "module.m[1]", *own)
    assert fleet.run("state", "list", *own).stdout == "module.m[0].random_pet.a\n"


def test_a_recorded_workspace_is_taken_over_with_one_command(fleet):
    fleet.write('resource "random_pet" "a" { prefix = terraform.workspace }', "main.tf")
    tool = Tofu(fleet.folder, fleet.plugin_dir).init()
    tool.run("workspace", "new", "blue")
    command = (tool.binary, "apply", "-auto-approve")
    fleet.run("record", "--stack", "s", "--", *command, env=tool.env | fleet.env)
    fleet.worker()
    with pytest.raises(RunFailedError, match="take-over"):
        fleet.client.apply(stack="s@blue").wait()
    fleet.run("status", "--detailed-exitcode")  # The refusal is no failure of the stack.
    fleet.run("state", "take-over", "--stack", "s@blue")
    assert not fleet.client.plan(stack="s@blue").wait().plan.has_changes
    assert attributes(fleet.client.state("s@blue"))["random_pet.a"]["prefix"] == "blue"


def test_plan_json_has_what_policy_tools_read(project):
    call = 'module "m" {\nsource = "./m"\nsize = var.size\n}'
    project.write(
        f'variable "size" {{ default = 2 }}\n{call}\noutput "a" {{ value = 1 }}', "main.tf"
    )
    project.write(
        'variable "size" {}\nresource "random_pet" "a" { length = var.size }', "m/main.tf"
    )
    project.run("apply", "--auto-approve")
    ours, tool = project.json("plan", "--json"), Tofu(project.folder, project.plugin_dir)
    theirs = tool.write(project.json("state", "pull"), "terraform.tfstate").init().plan()
    assert ours["timestamp"] and ours["terraform_version"].startswith("1.11")
    for part in ("variables", "configuration", "planned_values"):
        assert ours[part] == theirs[part]
    assert ours["prior_state"]["values"] == theirs["prior_state"]["values"]


def test_outputs_are_read_from_a_state_file_or_from_a_stack_that_the_settings_allow(fleet):
    reader = """
        data "terraform_remote_state" "a" {
          backend = "shadowplan"
          config  = { stack = "network" }
        }
        data "terraform_remote_state" "b" {
          backend = "local"
          config  = { path = "other/saved.tfstate" }
        }
        resource "terraform_data" "a" { input = data.terraform_remote_state.a.outputs.token }
        locals { both = [data.terraform_remote_state.a, data.terraform_remote_state.b] }
        output "names" { value = local.both[*].outputs.name }
    """
    fleet.write('[[remote_states]]\nstacks = "app"\nread = "network"', "shadowplan.toml")
    fleet.worker()
    outputs = {"name": {"value": "net"}, "token": {"value": "planted-token", "sensitive": True}}
    fleet.client.apply(
        {"resource": {"random_pet": {"a": {}}}, "output": outputs}, stack="network"
    ).wait()
    fleet.write(fleet.client.state("network"), "app/other/saved.tfstate")
    folder = fleet.write(reader, "app/main.tf").parent
    plan = str(fleet.client.apply(folder, stack="app").wait().plan)
    assert fleet.client.outputs("app") == {"names": ["net", "net"]}
    assert "planted-token" not in plan
    with pytest.raises(RunFailedError, match="remote_states"):
        fleet.client.plan(folder, stack="stranger").wait()
    outputs["name"]["value"] = "other"
    changed = {"resource": {"random_pet": {"a": {}}}, "output": outputs}
    own, downstream = fleet.client.preview(changed, stack="network").findings
    assert own["kind"] == "output" and "It is read by app" in own["message"]
    assert (downstream["stack"], downstream["kind"]) == ("app", "output")
    assert "It follows from output.name in network" in downstream["message"]


def test_ephemeral_values_are_used_and_never_journalled(fleet, api):
    files = """
        terraform {
          required_providers {
            restapi = { source = "hashicorp/restapi" }
          }
        }
        variable "uri" {}
        variable "user" { ephemeral = true }
        ephemeral "random_password" "brief" {
          length  = 24
          special = false
        }
        provider "restapi" {
          uri                  = var.uri
          write_returns_object = true
          headers = { X-Word = ephemeral.random_password.brief.result, X-User = var.user }
        }
        resource "restapi_object" "a" {
          path                    = "/objects"
          data                    = jsonencode({ name = "a" })
          ignore_server_additions = true
        }
    """
    fleet.worker()
    given = {"uri": api.url, "user": "planted-user"}
    fleet.client.apply(fleet.write(files, "main.tf").parent, stack="s", variables=given).wait()
    headers = api.requests[0].headers
    assert (len(headers["X-Word"]), headers["X-User"]) == (24, "planted-user")
    with fleet.journal() as journal:
        events = [one.open(journal.keyring) for one in journal.history("s", "restapi_object.a")]
        setups = [journal.provider_setup(e.provider_setup) for e in events if hasattr(e, "calls")]
        kept = repr((events, setups, everything_in(redis_of(journal)), fleet.client.state("s")))
    assert headers["X-Word"] not in kept and "planted-user" not in kept


def test_a_strangers_files_show_no_file_of_the_machine_and_run_nothing(fleet, tmp_path):
    (private := tmp_path / "private.txt").write_text("planted-private")
    fleet.worker()
    fleet.write(PET, "shop/main.tf")
    fleet.client.apply(fleet.folder / "shop", stack="s").wait()
    for more in (
        f'resource "random_pet" "b" {{ prefix = file("{private}") }}',
        f'data "local_file" "b" {{ filename = "{private}" }}\n'
        'resource "random_pet" "b" { prefix = data.local_file.b.content }',
        'resource "terraform_data" "b" {\n'
        f'provisioner "local-exec" {{ command = "touch {tmp_path}/ran" }}\n}}',
    ):
        fleet.write(more, "shop/more.tf")
        done = fleet.run("preview", "shop", "--stack", "s", "--markdown", code=None)
        assert done.returncode and "planted-private" not in done.text
    assert not (tmp_path / "ran").exists()
    assert json.loads(fleet.run("stacks", "--json").stdout)["stacks"][0]["instances"] == 1


@pytest.mark.parametrize("place", ["fleet", "project"])
def test_an_expression_reads_what_a_job_has_just_written(request, place):
    where = request.getfixturevalue(place)
    place == "fleet" and where.worker()
    main = """
    variable "text" {}
    resource "local_file" "a" {
      filename = "${path.module}/a.txt"
      content  = var.text
    }
    resource "terraform_data" "read" { input = file(local_file.a.id == "" ? "" : "a.txt") }
    output "read" { value = terraform_data.read.output }
    """
    where.write(main, "main.tf")
    for text in ("one", "two"):
        where.run("apply", "--stack", "s", "--auto-approve", "--var", f"text={text}")
        assert where.run("output", "--stack", "s", "--raw", "read").stdout == text


def test_a_saved_plan_does_not_read_an_edit_that_came_after_it(project):
    main = """
    resource "terraform_data" "a" {}
    output "read" { value = templatefile("a.tpl", { id = terraform_data.a.id }) }
    """
    project.write(main, "main.tf")
    project.write("reviewed ${id}", "a.tpl")
    plan = project.run("plan").stdout.split()[-1]
    project.write("edited ${id}", "a.tpl")
    project.run("apply", "--plan", plan)
    assert project.run("output", "--raw", "read").stdout.startswith("reviewed")
