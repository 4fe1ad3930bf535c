"""Files that providers read and write: each stack has its own, and none is lost or goes stale."""

import base64
import io
import os
import signal
import stat
import zipfile
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

from shadowplan import Client, RunFailedError
from shadowplan.journal.bundles import get_bundle
from shadowplan.journal.stacks import read_stack_record
from tests.support.git import commit
from tests.support.project import actions
from tests.support.waiting import until

PROVISIONERS = {"SHADOWPLAN_ALLOW_PROVISIONERS": "true"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def unzipped(encoded):
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(encoded)))
    return {name: archive.read(name).decode() for name in archive.namelist()}


def zipping(output_path):
    """A stack that zips its tenant's name at the plan, and uploads the zip at the apply."""
    source = {"filename": "tenant", "content": "${var.tenant}"}
    archive = {"type": "zip", "output_path": output_path, "source": source}
    upload = {"filename": "${data.archive_file.fn.output_path}", "depends_on": ["time_sleep.a"]}
    return {
        "variable": {"tenant": {}},
        "resource": {"time_sleep": {"a": {"create_duration": "200ms"}}},
        "data": {"archive_file": {"fn": archive}, "local_file": {"upload": upload}},
        "output": {"uploaded": {"value": "${data.local_file.upload.content_base64}"}},
    }


ZIPPING_HCL = """
variable "tenant" {}
data "archive_file" "fn" {
  type        = "zip"
  output_path = "${path.module}/fn.zip"
  source {
    filename = "tenant"
    content  = var.tenant
  }
}
resource "time_sleep" "a" { create_duration = "200ms" }
data "local_file" "upload" {
  filename   = data.archive_file.fn.output_path
  depends_on = [time_sleep.a]
}
output "uploaded" { value = data.local_file.upload.content_base64 }
"""


def check_tenants_upload_their_own(client, source, stack):
    """Two apply at once. Two more save a plan each, and then apply it."""
    names = [f"{stack}-{letter}" for letter in "abcd"]
    for run in [client.apply(source, stack=n, variables={"tenant": n}) for n in names[:2]]:
        run.wait()
    plans = [client.plan(source, stack=n, variables={"tenant": n}).wait().plan for n in names[2:]]
    for name, plan in zip(names[2:], plans, strict=True):
        client.apply(plan_id=plan.id, stack=name).wait()
    uploaded = [unzipped(client.outputs(name)["uploaded"])["tenant"] for name in names]
    assert uploaded == names


@pytest.mark.parametrize("is_absolute", [False, True])
def test_tenants_of_one_dict_upload_their_own_zip(client, stack, tmp_path, is_absolute):
    path = f"{tmp_path}/fn.zip" if is_absolute else "${path.module}/fn.zip"
    check_tenants_upload_their_own(client, zipping(path), stack)


def test_tenants_of_one_folder_upload_their_own_zip_on_the_embedded_default(project):
    project.write(ZIPPING_HCL, "main.tf")
    with project.inside(), Client() as client:
        check_tenants_upload_their_own(client, ".", "tenant")
    assert (project.folder / "fn.zip").is_file()


def test_going_back_on_the_embedded_default_never_zips_later_files(project):
    main = """
    variable "size" {}
    data "archive_file" "fn" {
      type        = "zip"
      source_dir  = "src"
      output_path = "fn.zip"
    }
    output "deployed" { value = "${var.size} ${data.archive_file.fn.output_md5}" }
    """

    def edit(files):
        write(project.folder, files)
        for name in files:
            os.utime(project.folder / name, (0, 0))  # Not in the second in which a run begins.

    edit({"main.tf": main, "src/a.py": "old"})
    with project.inside(), Client() as client:
        first = client.apply(".", stack="a", variables={"size": 1}).wait()
        deployed = client.outputs("a")
        edit({"src/a.py": "new"})
        client.apply(".", stack="a", variables={"size": 2}).wait()
        with pytest.raises(RunFailedError, match=r"reads src/a\.py from your folder"):
            client.apply(from_run=first.id).wait()
        edit({"src/a.py": "old", "src/b.py": "added"})
        with pytest.raises(RunFailedError, match=r"reads src/b\.py from your folder"):
            client.apply(from_run=first.id).wait()
        (project.folder / "src/b.py").unlink()
        client.apply(from_run=first.id).wait()
        assert client.outputs("a") == deployed


def test_a_saved_plan_finds_its_own_file_in_a_folder_that_tenants_share(project):
    main = """
    variable "tenant" {}
    variable "turn" { default = 1 }
    resource "local_file" "own" {
      filename = "own.txt"
      content  = var.tenant
    }
    resource "terraform_data" "later" { input = var.turn }
    data "local_file" "read" {
      filename   = local_file.own.filename
      depends_on = [terraform_data.later]
    }
    output "read" { value = data.local_file.read.content }
    """
    project.write(main, "main.tf")
    with project.inside(), Client() as client:
        client.apply(".", stack="a", variables={"tenant": "a"}).wait()
        plan = client.plan(".", stack="a", variables={"tenant": "a", "turn": 2}).wait().plan
        client.apply(".", stack="b", variables={"tenant": "b"}).wait()
        client.apply(plan_id=plan.id).wait()
        assert client.outputs("a") == {"read": "a"}


WRITE_WAIT_READ = """
variable "text" {}
variable "signals" {}
resource "local_file" "a" {
  filename = "${path.module}/a.txt"
  content  = var.text
}
resource "terraform_data" "slow" {
  triggers_replace = local_file.a.id
  provisioner "local-exec" {
    command = "cd ${var.signals}; echo > ${var.text}; until [ -e go ]; do sleep 0.05; done"
  }
}
data "local_file" "read" {
  filename   = local_file.a.filename
  depends_on = [terraform_data.slow]
}
output "read" {
  value = [data.local_file.read.content, file(data.local_file.read.id == "" ? "" : "a.txt")]
}
"""


def test_a_written_file_outlasts_its_workers_stop_and_a_cancel(fleet, tmp_path):
    folder = fleet.write(WRITE_WAIT_READ, "shop/main.tf").parent

    def apply_until_the_slow_step(text):
        (tmp_path / "go").unlink(missing_ok=True)
        variables = {"text": text, "signals": str(tmp_path)}
        run = fleet.client.apply(folder, stack="s", variables=variables)
        until((tmp_path / text).exists, what="the slow step")
        return run

    worker = fleet.worker(env=PROVISIONERS)
    run = apply_until_the_slow_step("one")
    (tmp_path / "go").touch()
    run.wait()

    run = apply_until_the_slow_step("two")
    worker.send_signal(signal.SIGTERM)
    until(lambda: "Draining" in worker.log.read_text(), what="the worker to drain")
    (tmp_path / "go").touch()
    worker.wait()
    fleet.worker(env=PROVISIONERS)
    run.wait()
    assert fleet.client.outputs("s")["read"] == ["two", "two"]

    run = apply_until_the_slow_step("three")
    run.cancel()
    (tmp_path / "go").touch()
    with pytest.raises(RunFailedError):
        run.wait()
    assert "local_file.a" not in actions(fleet.client.plan(stack="s").wait().plan)


def test_an_old_copy_in_the_checkout_does_not_undo_what_was_written(client, stack, tmp_path):
    main = """
    resource "local_file" "a" {
      filename = "${path.module}/a.txt"
      content  = "new"
    }
    resource "terraform_data" "follower" { triggers_replace = local_file.a.id }
    """
    write(tmp_path, {"main.tf": main, "a.txt": "old"})
    client.apply(tmp_path, stack=stack).wait()
    assert actions(client.plan(tmp_path, stack=stack).wait().plan) == {}
    write(tmp_path, {"a.txt": "edited"})
    assert actions(client.plan(tmp_path, stack=stack).wait().plan)["local_file.a"] == ["create"]


ARCHIVE = """
data "archive_file" "code" {
  type        = "zip"
  source_dir  = "${path.module}/src"
  output_path = "${path.module}/build/code.zip"
  excludes    = EXCLUDES
}
data "local_file" "zip" { filename = data.archive_file.code.output_path }
output "zip" { value = data.local_file.zip.content_base64 }
"""


@pytest.mark.parametrize(
    ("name", "untracked", "excludes"),
    [
        ("src/util.py", {}, ["util.py"]),
        ("src/own.tfvars", {"src/own.tfvars": ""}, ["*.tfvars"]),
        ("src/deps", {"src/deps/a": "", ".terraformignore": "deps/\nbuild/"}, ["deps/**"]),
    ],
)
def test_an_archive_is_whole_or_refused_by_name(client, stack, tmp_path, name, untracked, excludes):
    top = tmp_path / "repository"
    commit(top, {"src/main.py": "1", "src/prod.tfvars": "", "main.tf": ""})
    write(top, untracked | {"build/code.zip": "old", "../outside.py": ""})
    if not untracked:
        (top / name).symlink_to(tmp_path / "outside.py")
    write(top, {"main.tf": ARCHIVE.replace("EXCLUDES", "[]")})
    with pytest.raises(RunFailedError, match=f"{name} is left out"):
        client.apply(top, stack=stack).wait()
    write(top, {"main.tf": ARCHIVE.replace("EXCLUDES", str(excludes).replace("'", '"'))})
    client.apply(top, stack=stack).wait()
    expected = {"main.py"} if "tfvars" in name else {"main.py", "prod.tfvars"}
    assert set(unzipped(client.outputs(stack)["zip"])) == expected


def test_an_archive_keeps_its_files_permissions(client, stack, tmp_path):
    write(tmp_path, {"main.tf": ARCHIVE.replace("EXCLUDES", "[]"), "src/a": ""})
    (tmp_path / "src/a").chmod(0o664)
    client.apply(tmp_path, stack=stack).wait()
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(client.outputs(stack)["zip"])))
    assert stat.S_IMODE(archive.getinfo("a").external_attr >> 16) == 0o664


def test_a_folder_may_become_a_file_and_a_folder_again(client, stack, tmp_path):
    for number, name in enumerate(("config/a.txt", "config", "config/a.txt")):
        main = f"""
        data "local_file" "a" {{ filename = "${{path.module}}/{name}" }}
        output "read" {{ value = data.local_file.a.content }}
        """
        if (tmp_path / "config/a.txt").exists():
            (tmp_path / "config/a.txt").unlink()
            (tmp_path / "config").rmdir()
        (tmp_path / "config").unlink(missing_ok=True)
        client.apply(write(tmp_path, {"main.tf": main, name: str(number)}), stack=stack).wait()
        assert client.outputs(stack) == {"read": str(number)}


SENSITIVE = """
variable "turn" {}
resource "local_sensitive_file" "key" {
  filename        = "${path.module}/key.pem"
  content         = "planted"
  file_permission = "0600"
}
resource "terraform_data" "look" {
  triggers_replace = [var.turn, local_sensitive_file.key.id]
  provisioner "local-exec" { command = "stat -c %a key.pem > MODES/${var.turn}" }
}
"""


def test_a_sensitive_file_keeps_its_mode_and_leaves_the_workers_disk(fleet, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    folder = fleet.write(SENSITIVE.replace("MODES", str(tmp_path)), "shop/main.tf").parent
    fleet.worker("--queues", "diff", env=PROVISIONERS | {"TMPDIR": str(disk)})
    fleet.worker("--queues", "apply", env=PROVISIONERS | {"TMPDIR": str(disk)})
    for turn in ("first", "second"):
        fleet.client.apply(folder, stack="s", variables={"turn": turn}).wait()
        assert (tmp_path / turn).read_text() == "600\n"
    until(lambda: not list(disk.rglob("key.pem")), what="both workers to empty their folders")


def test_a_new_worker_removes_the_folders_of_one_that_was_killed(fleet, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    folder = fleet.write(WRITE_WAIT_READ, "shop/main.tf").parent
    environment = PROVISIONERS | {"TMPDIR": str(disk)}
    worker = fleet.worker(env=environment)
    fleet.client.apply(folder, stack="s", variables={"text": "one", "signals": str(tmp_path)})
    until((tmp_path / "one").exists, what="the slow step")
    fleet.worker("--queues", "refresh", env=environment)
    assert list(disk.rglob("a.txt"))
    worker.kill()
    worker.wait()
    (tmp_path / "go").touch()
    fleet.worker("--queues", "refresh", env=environment)
    assert not list(disk.rglob("a.txt"))


def test_a_backup_in_the_stacks_folder_is_not_stored_again(fleet):
    (fleet.folder / "data").write_bytes(os.urandom(200_000))
    fleet.write('output "a" { value = length(fileset(".", "dat*")) }', "main.tf")
    fleet.worker()
    sizes = []
    for _ in range(3):
        fleet.run("apply", "--stack", "s", "--auto-approve")
        fleet.run("backup", "journal.backup")
        sizes.append((fleet.folder / "journal.backup").stat().st_size)
    assert sizes[-1] < 1.5 * sizes[0]


def test_tenants_that_only_read_a_file_share_one_provider_process(fleet):
    fleet.write("name", "shop/prefix.txt")
    main = 'resource "random_pet" "a" { prefix = file("${path.module}/prefix.txt") }'
    folder = fleet.write(main, "shop/main.tf").parent
    worker = fleet.worker()
    for run in [fleet.client.apply(folder, stack=f"tenant-{number}") for number in range(8)]:
        run.wait()
    children = []
    for task in os.listdir(f"/proc/{worker.pid}/task"):
        with suppress(OSError):
            children += Path(f"/proc/{worker.pid}/task/{task}/children").read_text().split()
    names = [Path(f"/proc/{pid}/cmdline").read_text().partition("\0")[0] for pid in children]
    # One more may have been started for the static checks, with no configuration.
    assert 1 <= sum("terraform-provider-random" in name for name in names) <= 2


def test_tenants_that_come_by_token_have_their_own_folders_and_no_other(served, stack, tmp_path):
    client = served.holder("*", "apply,files,secrets").client
    check_tenants_upload_their_own(client, zipping("../fn.zip"), stack)
    with pytest.raises(RunFailedError, match="permission denied"):
        client.apply(zipping(f"{tmp_path}/fn.zip"), stack=stack, variables={"tenant": "a"}).wait()


def test_an_absolute_path_into_a_checkout_that_the_worker_lacks_is_refused(client, stack, tmp_path):
    main = 'data "local_file" "a" { filename = abspath("a.txt") }'
    client.apply(write(tmp_path, {"main.tf": main, "a.txt": "sent"}), stack=stack).wait()
    write(tmp_path, {"a.txt": "another version"})
    with pytest.raises(RunFailedError, match=r"a\.txt is not the file that was sent"):
        client.plan(stack=stack).wait()


def test_a_file_that_is_too_large_to_keep_serves_its_run_and_is_named(
    running_fleet, stack, tmp_path
):
    main = """
    resource "terraform_data" "build" {
      provisioner "local-exec" { command = "truncate -s 65M large" }
    }
    resource "terraform_data" "use" {
      depends_on = [terraform_data.build]
      provisioner "local-exec" { command = "test -s large" }
    }
    """
    write(tmp_path, {"main.tf": main})
    done = running_fleet.run("apply", tmp_path, "--stack", stack, "--auto-approve")
    assert "such as large" in done.text


def test_what_a_cancelled_apply_wrote_goes_into_the_stacks_record(fleet, tmp_path):
    folder = fleet.write(WRITE_WAIT_READ, "shop/main.tf").parent
    fleet.worker(env=PROVISIONERS)
    run = fleet.client.apply(folder, stack="s", variables={"text": "one", "signals": str(tmp_path)})
    until((tmp_path / "one").exists, what="the slow step")
    run.cancel()
    (tmp_path / "go").touch()

    def written_files():
        with fleet.journal() as journal:
            name = read_stack_record(journal, "s").written
            return name and get_bundle(journal, name).files

    assert until(written_files, what="the stack's record to name its files") == {"a.txt": b"one"}


def test_a_reader_does_not_hold_the_turn_while_it_waits_for_its_source(project):
    def writing(name, **more):
        file = {"local_file": {"a": {"filename": name, "content": name}}}
        return {"resource": file | more, "output": {"name": {"value": name}}}

    project.write('[[remote_states]]\nstacks = "*"\nread = "*"', "shadowplan.toml")
    read = {"source": {"backend": "shadowplan", "config": {"stack": "source"}}}
    with project.inside(), Client() as client:
        client.apply(writing("first"), stack="source").wait()
        slow = writing("slow", time_sleep={"a": {"create_duration": "500ms"}})
        runs = [client.apply(slow, stack="slow"), client.apply(writing("second"), stack="source")]
        for name in "abc":
            reader = writing(name) | {"data": {"terraform_remote_state": read}}
            runs.append(client.apply(reader, stack=name))
        assert [run.wait(timeout=60).status for run in runs] == ["succeeded"] * 5


def test_tenants_share_no_file_that_an_oddly_named_argument_names(fleet):
    def files(into, tenant):
        required = {"required_providers": {"odd": {"source": "acme/odd"}}}
        report = {"into": into, "text": tenant}
        return {"terraform": required, "resource": {"odd_report": {"a": report}}}

    def texts_read(stack):
        changes = fleet.client.plan(stack=stack).wait().plan.json()["resource_changes"]
        return [(change["change"]["before"] or {}).get("text") for change in changes]

    fleet.write('python_providers = { "acme/odd" = "report_provider:provider" }', "shadowplan.toml")
    fleet.worker(env={"PYTHONPATH": str(Path(__file__).parent)})
    for kind, into in (("dotted", "./dotted"), ("bare", "bare")):
        for tenant in "ab":
            fleet.client.apply(files(into, tenant), stack=f"{kind}-{tenant}").wait()

    assert (texts_read("dotted-a"), texts_read("dotted-b")) == (["a"], ["b"])
    assert not (fleet.folder / "dotted").exists()
    # Nothing showed that the bare name is a path until the first tenant had written to it.
    assert (texts_read("bare-a"), texts_read("bare-b")) == ([None], ["b"])
    fleet.client.apply(stack="bare-a").wait()
    assert (texts_read("bare-a"), texts_read("bare-b")) == (["a"], ["b"])


def test_a_written_file_is_kept_whatever_its_name(client, stack):
    names = ["wide\u3000space", "no\u00a0break/a.txt", "a\ttab"]
    files = {f"f{n}": {"filename": name, "content": "x"} for n, name in enumerate(names)}
    source = {"resource": {"local_file": files}}
    client.apply(source, stack=stack).wait()
    assert actions(client.plan(source, stack=stack).wait().plan) == {}


@pytest.mark.parametrize("cause", ["leads to nothing", "is not UTF-8"])
def test_a_folder_with_what_cannot_be_packed_is_not_zipped_without_it(
    client, stack, tmp_path, cause
):
    main = """
    data "archive_file" "fn" {
      type        = "zip"
      source_dir  = "src"
      output_path = "fn.zip"
    }
    """
    write(tmp_path, {"main.tf": main, "src/a.py": ""})
    if cause == "leads to nothing":
        (tmp_path / "src/caf").symlink_to("../unbuilt")
    else:
        (tmp_path / os.fsdecode(b"src/caf\xe9")).touch()
    with pytest.raises(RunFailedError, match=f"src/caf.* is left out .*{cause}"):
        client.plan(tmp_path, stack=stack).wait()


def test_a_link_that_leads_to_nothing_does_not_exist_and_cannot_be_listed(client, stack, tmp_path):
    value = '[fileset("src", "*.py"), fileexists("src/link"), can(fileset("src", "*"))]'
    write(tmp_path, {"main.tf": f'output "o" {{ value = {value} }}', "src/a.py": ""})
    (tmp_path / "src/link").symlink_to("unbuilt")
    client.apply(tmp_path, stack=stack).wait()
    assert client.outputs(stack) == {"o": [["a.py"], False, False]}


def test_a_targeted_plan_does_not_drop_what_another_apply_has_written(client, stack):
    files = {name: {"filename": f"{name}.txt", "content": name} for name in "abc"}
    source = {"resource": {"local_file": files}}
    client.apply(source, stack=stack, targets=["local_file.a"]).wait()
    saved = client.plan(source, stack=stack, targets=["local_file.b"]).wait().plan
    client.apply(source, stack=stack, targets=["local_file.c"]).wait()
    with pytest.raises(RunFailedError, match="stale: the files that the stack has written"):
        client.apply(plan_id=saved.id).wait()
    assert actions(client.plan(source, stack=stack).wait().plan) == {"local_file.b": ["create"]}


ZIPPING_A_LINK = """
resource "local_file" "made" {
  filename = "%s"
  content  = "x"
}
data "archive_file" "fn" {
  type        = "zip"
  output_path = "fn.zip"
  depends_on  = [local_file.made]
  %s
}
"""
SKIPPING_LINKS = 'source_dir = "src"\nexclude_symlink_directories = true\n'


@pytest.mark.parametrize(
    ("written", "arguments", "refusal"),
    [
        ("lib/made.py", 'source_dir = "src"', "makes that src/lib/made.py too"),
        ("src/lib/made.py", 'source_dir = "lib"', "makes that lib/made.py too"),
        ("made.py", SKIPPING_LINKS, "src/lib is a link"),
        ("src/lib/made.py", 'source_dir = "src"', None),
        ("lib/made.py", SKIPPING_LINKS + 'excludes = ["lib"]', None),
    ],
)
def test_a_zip_that_would_differ_because_links_are_copied_is_refused(
    client, stack, tmp_path, written, arguments, refusal
):
    main = ZIPPING_A_LINK % (written, arguments)
    write(tmp_path, {"main.tf": main, "src/a.py": "a", "lib/b.py": "b"})
    (tmp_path / "src/lib").symlink_to("../lib")
    with pytest.raises(RunFailedError, match=refusal) if refusal else nullcontext():
        client.apply(tmp_path, stack=stack).wait()
