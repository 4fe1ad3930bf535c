"""What the check of a pull request may cancel, must read, and has to admit that it did not see."""

import json

import pytest

from tests.support import parts
from tests.support.checkouts import versions_file
from tests.support.git import commit
from tests.support.waiting import until

RANDOM = {"versions.tf": versions_file({"random": "3.9.0"})}
PROGRAM = {
    "versions.tf": versions_file({"random": "3.9.0", "external": "2.4.0"}),
    "main.tf": """
        data "external" "zone" { program = ["cat", "zone.json", "EXTRA.md"] }
        resource "random_pet" "group" { keepers = { zone = data.external.zone.result.name } }
        resource "random_pet" "apart" { length = 2 }
        """,
    "zone.json": '{"name": "north"}',
    "EXTRA.md": "",
    "elsewhere/notes.txt": "",
}


def edited(files, old, new, name="main.tf"):
    assert old in files[name]
    return {name: files[name].replace(old, new)}


def test_a_program_keeps_its_answer_only_while_nothing_that_it_may_read_changes(repository):
    production = repository(PROGRAM)
    production.apply()

    def preview(changes, *options):
        return production.preview(production.pull_request(changes, *options))

    report = preview(edited(PROGRAM, "length = 2", "length = 3") | {"README.md": "Hello"})
    assert (report.changes, report["skipped"]) == ({"random_pet.apart": "replace"}, 0), report.text
    assert "data.external" in report["set_aside"][0]
    assert preview({"docs/README.md": "Hello"}, "--depth=1").code == 0
    for changes in (
        {"zone.json": '{"name": "south"}'},
        {"EXTRA.md": " "},
        {"elsewhere/notes.txt": None},
        edited(PROGRAM, '"cat"', '"/bin/cat"'),
    ):
        report = preview(changes, "--depth=1")
        assert (report.code, report.changes) == (1, {}), report.text
        assert set(report.not_covered) == {"data.external.zone", "random_pet.group"}, report.text


def test_what_is_unknown_in_both_plans_does_not_cancel(repository):
    files = {
        "versions.tf": versions_file({"random": "3.9.0", "cloudinit": "2.4.0"}),
        "main.tf": """
            resource "terraform_data" "always" { triggers_replace = timestamp() }
            data "cloudinit_config" "boot" {
              part { content = "echo one" }
              depends_on = [terraform_data.always]
            }
            resource "random_pet" "server" { keepers = { boot = data.cloudinit_config.boot.id } }
            resource "random_pet" "group" { keepers = { name = "a-${terraform_data.always.id}" } }
            """,
    }
    production = repository(files)
    production.apply()

    report = production.preview(production.pull_request(edited(files, "echo one", "echo two")))
    assert report.changes == {
        "data.cloudinit_config.boot": "differs",
        "random_pet.server": "replace",
    }, report.text
    report = production.preview(production.pull_request(edited(files, '"a-$', '"b-$')))
    assert report.changes == {"random_pet.group": "replace"}, report.text
    assert production.preview(production.pull_request({"README.md": "Hello"})).code == 0


def test_a_file_out_of_reach_is_not_covered_and_is_no_finding(recorded, tmp_path):
    outside = tmp_path / "name.txt"
    outside.write_text("north")
    files = RANDOM | {
        "main.tf": 'resource "random_pet" "a" { prefix = "north" }\nresource "random_pet" "b" {}'
    }
    production = recorded(files)
    production.apply()

    change = edited(files, '"north"', f'file("{outside}")')
    report = production.preview(production.pull_request(change))

    assert (report.code, report.changes) == (1, {}), report.text
    assert list(report.not_covered) == ["random_pet.a"], report.text


def test_imports_and_moves_across_types_are_previewed_and_a_failing_check_warns(repository):
    files = {
        "versions.tf": versions_file({"random": "3.9.0", "null": "3.3.0"}),
        "main.tf": """
            resource "null_resource" "old" { triggers = { a = "1" } }
            resource "random_pet" "name" { length = 2 }
            locals { most = 2 }
            check "short" {
              assert {
                condition     = random_pet.name.length <= local.most
                error_message = "It is too long."
              }
            }
            """,
    }
    production = repository(files)
    production.apply()

    def preview(changes):
        return production.preview(production.pull_request(changes))

    def imported(highest):
        text = f"""
            resource "random_integer" "port" {{
              min = 1
              max = {highest}
            }}
            import {{
              to = random_integer.port
              id = "5,1,9"
            }}
            """
        return [finding["kind"] for finding in preview({"port.tf": text})["findings"]]

    assert (imported(9), imported(10)) == (["import"], ["replace", "import"])

    old = 'resource "null_resource" "old" { triggers = { a = "1" } }'
    move = {"moves.tf": "moved {\nfrom = null_resource.old\nto = terraform_data.new\n}"}
    new = 'resource "terraform_data" "new" { triggers_replace = { a = "%s" } }'
    report = preview(move | edited(files, old, new % "1"))
    assert (report.code, report.changes) == (0, {}), report.text
    assert "null_resource.old would move to terraform_data.new." in report["warnings"]
    report = preview(move | edited(files, old, new % "2"))
    assert report.changes == {"terraform_data.new": "replace"}, report.text

    report = preview(edited(files, "most = 2", "most = 1"))
    assert report.code == 0, report.text
    [warning] = report["warnings"]
    assert "main.tf:7: check.short: " in warning and warning.endswith("It is too long.")


def test_a_stack_of_only_outputs_is_previewed_and_an_output_is_no_instance(repository):
    files = {"main.tf": 'output "zone" { value = "north" }'}
    production = repository(files)
    production.apply()

    assert production.preview(production.pull_request({"README.md": "Hello"})).code == 0
    report = production.preview(production.pull_request(edited(files, "north", "south")))
    assert (report.code, report.by_stack) == (2, {"output.zone": "output"}), report.text
    assert report["mismatched"] == 0


def test_another_state_key_would_stop_the_tool_and_a_met_version_would_not(recorded):
    files = RANDOM | {
        "main.tf": 'resource "random_pet" "a" {}',
        "backend.tf": 'terraform {\nbackend "local" { path = "a.tfstate" }\n}',
    }
    production = recorded(files)
    production.apply()

    moved = production.pull_request(edited(files, "a.tfstate", "b.tfstate", "backend.tf"))
    [finding] = production.preview(moved)["findings"]
    assert (finding["kind"], finding["file"], finding["line"]) == ("error", "backend.tf", 2)
    met = production.pull_request({"tool.tf": 'terraform { required_version = ">= 1.6" }'})
    assert production.preview(met).code == 0


def test_an_archive_of_a_file_that_the_tool_wrote_is_built_with_that_file(recorded):
    files = {
        "versions.tf": versions_file({"local": "2.9.0", "archive": parts.CURRENT["archive"]}),
        "src/main.py": "print(1)",
        "main.tf": """
            resource "local_file" "settings" {
              filename = "src/settings.txt"
              content  = "size = 1"
            }
            data "archive_file" "code" {
              type        = "zip"
              source_dir  = "src"
              output_path = "code.zip"
              depends_on  = [local_file.settings]
            }
            resource "terraform_data" "function" { input = data.archive_file.code.output_sha }
            """,
    }
    production = recorded(files)
    production.apply()

    assert production.preview(production.pull_request({"README.md": "Hello"})).code == 0
    report = production.preview(production.pull_request({"src/main.py": "print(2)"}), code=2)
    assert report.changes == {"terraform_data.function": "update"}, report.text
    previewed = report["findings"][-1]["sides"][0]["shadow"]
    production.commit({"src/main.py": "print(2)"})
    [planned] = [c for c in production.tofu().plan()["resource_changes"] if c["name"] == "function"]
    assert previewed == f'"{planned["change"]["after"]["input"]}"'


def test_the_comment_leads_with_the_worst_cause_and_makes_no_link_of_a_users_text(managed):
    files = RANDOM | {
        "main.tf": """
            resource "terraform_data" "a_follower" { input = random_pet.z_cause.id }
            resource "terraform_data" "b_edit" { input = { "www.example.com" = 1 } }
            resource "random_pet" "z_cause" { prefix = "old" }
            """
    }
    production = managed(files)
    production.apply()
    change = files["main.tf"].replace('"old"', '"www.example.com"').replace("= 1", "= 2")
    checkout = production.pull_request({"main.tf": change})

    pattern = ("--stack", production.stack("."))
    comment = production.fleet.run("preview", checkout, *pattern, "--markdown", code=2).stdout

    places = [comment.index(f".{name}\n") for name in ("z_cause", "a_follower", "b_edit")]
    assert places == sorted(places), comment
    prose = "".join(comment.split("```")[::2])
    assert "www.example.com" in comment and "www.example.com" not in prose


@pytest.mark.slow
def test_a_running_group_judges_a_recorded_stack_as_it_is_now(recorded):
    loose = 'terraform {\nrequired_providers {\nrandom = { source = "hashicorp/random" }\n}\n}'
    harmless = 'resource "random_pet" "name" {}\n'
    harmed = harmless + 'resource "random_password" "db" {\nlength = 12\nmin_upper = 2\n}\n'
    production = recorded({"versions.tf": versions_file({"random": "3.1.0"}), "main.tf": harmless})
    production.apply()
    fleet, stack = production.fleet, production.stack(".")
    candidate = ("--candidate", "hashicorp/random@3.4.1")
    shadow = fleet.spawn("shadow", "--group", stack, "--stack", stack, *candidate)

    def counts():
        groups = fleet.json("groups", "--json")["groups"]
        return [(g["matched"], g["mismatched"], g["skipped"]) for g in groups if g["name"] == stack]

    def record(changes):
        for name, text in changes.items():
            (production.folder / name).write_text(text)
        production.apply()

    until(lambda: counts() == [(1, 0, 0)])
    record({"main.tf": harmed})
    until(lambda: counts() == [(1, 1, 0)])
    # Only the files change here, so no job announces it.
    ignoring = harmed.replace("length = 12", "lifecycle { ignore_changes = all }\nlength = 12")
    record({"versions.tf": loose, "main.tf": ignoring})
    until(lambda: counts() == [(2, 0, 0)])
    record({"main.tf": harmed})
    until(lambda: counts() == [(1, 1, 0)])

    fleet.run("state", "take-over", "--stack", stack)
    state = fleet.run("state", "pull", "--stack", stack).stdout
    fleet.run("state", "rm", "random_password.db", "--stack", stack)
    until(lambda: counts() == [(1, 0, 0)])
    pushed = fleet.write(json.loads(state), f"{stack}/pushed.json")
    fleet.run("state", "push", pushed, production.folder, "--stack", stack, "--force")
    until(lambda: counts() == [(1, 1, 0)])
    shadow.terminate()
    assert shadow.wait() == 0


def record(production, *command):
    tool, stack = production.tofu(), production.stack(".")
    environment = tool.env | production.fleet.env
    arguments = ("record", "--stack", stack, "--", tool.binary, f"-chdir={tool.folder}", *command)
    production.fleet.run(*arguments, env=environment)


def test_a_recorded_plan_of_the_pull_request_does_not_become_the_control(recorded):
    files = RANDOM | {"main.tf": 'resource "random_pet" "db" { length = 2 }'}
    production = recorded(files)
    production.apply()
    change = edited(files, "2", "3")
    checkout = production.pull_request(change)

    production.commit(change)
    record(production, "plan")

    assert production.preview(checkout).changes == {"random_pet.db": "replace"}


def test_a_recorded_plan_of_a_harmless_upgrade_raises_no_alarm_in_other_pull_requests(recorded):
    password = 'resource "random_password" "a" { length = 12 }'
    production = recorded({"main.tf": password, "versions.tf": versions_file({"random": "3.1.0"})})
    production.apply()
    other = production.pull_request({"README.md": "Hello"})
    production.commit(RANDOM)
    production.tofu().run("init", "-upgrade")
    record(production, "plan", "-detailed-exitcode")

    assert production.preview(other, code=0)["matched"] == 1
    assert production.preview(production.folder, code=0)["matched"] == 1


def test_a_branch_that_the_tool_ran_without_applying_it_does_not_check_clear(recorded):
    text = 'resource "random_pet" "db" {{ length = {} }}\noutput "size" {{ value = {} }}'
    production = recorded(RANDOM | {"main.tf": text.format(2, 2)})
    production.apply()

    def check():
        return production.preview(production.pull_request({})).by_stack

    production.commit({"main.tf": text.format(2, 3)})
    record(production, "plan")
    assert check() == {"output.size": "output"}

    production.commit({"main.tf": text.format(3, 2)})
    record(production, "refresh")
    assert check() == {"random_pet.db": "replace"}
    production.apply(".", "-refresh-only", saved_plan=True)
    assert check() == {"random_pet.db": "replace"}


def test_nor_does_a_branch_that_was_planned_on_an_empty_stack(recorded):
    production = recorded({"main.tf": 'resource "terraform_data" "a" { count = 0 }'})
    production.apply()
    production.commit({"main.tf": 'resource "terraform_data" "a" { count = 1 }'})
    record(production, "plan")

    report = production.preview(production.pull_request({}))

    assert report.changes == {"terraform_data.a[0]": "create"}, report.text


def test_what_production_has_merged_and_not_applied_is_shown_to_every_pull_request(recorded):
    files = RANDOM | {"main.tf": 'resource "random_pet" "db" { length = 2 }'}
    production = recorded(files)
    production.tofu().init().apply()
    production.commit(edited(files, "2", "3"))
    record(production, "plan")

    report = production.preview(production.pull_request(edited(files, "2", "4")))
    assert report.changes == {"random_pet.db": "replace"}, report.text
    report = production.preview(production.pull_request({"README.md": "Hello"}))
    assert report.code == 0, report.text


@pytest.mark.parametrize("next_recorded", ["saved plan", "refresh"])
def test_a_revert_of_an_apply_that_was_not_recorded_shows_what_it_would_undo(
    recorded, next_recorded
):
    files = RANDOM | {"main.tf": 'resource "random_pet" "db" { length = 2 }'}
    production = recorded(files)
    production.apply()
    production.commit(edited(files, "2", "3"))
    production.tofu().apply()
    if next_recorded == "refresh":
        production.apply(".", "-refresh-only")
    else:
        production.commit({"more.tf": 'resource "random_pet" "other" {}'})
        production.apply(saved_plan=True)

    report = production.preview(production.pull_request(files))

    assert report.changes == {"random_pet.db": "replace"}, report.text


def test_files_that_were_applied_only_to_a_target_do_not_pass_for_the_rest(repository):
    text = """
        resource "random_pet" "urgent" {{ length = {0} }}
        resource "random_pet" "db" {{ length = {0} }}
        resource "random_pet" "apart" {{}}
        resource "random_pet" "always" {{ keepers = {{ at = timestamp() }} }}
        """
    production = repository(RANDOM | {"main.tf": text.format(2)})
    production.apply()
    production.commit({"main.tf": text.format(3)})
    production.apply(".", "-target=random_pet.urgent")
    checkout = production.pull_request({"README.md": "Hello"})

    report = production.preview(checkout)
    assert (report.changes, report["skipped"]) == ({"random_pet.db": "replace"}, 0), report.text

    production.apply()
    assert production.preview(checkout).code == 0


def test_after_a_failed_apply_its_files_show_what_is_left_and_a_revert_what_was_done(repository):
    text = """
        resource "random_pet" "db" {{ length = {0} }}
        resource "random_integer" "fails" {{
          count = {0} - 2
          min   = 2
          max   = 1
        }}
        resource "random_pet" "held" {{
          length     = {0}
          depends_on = [random_integer.fails]
          lifecycle {{ create_before_destroy = true }}
        }}
        resource "random_pet" "follower" {{
          prefix = random_pet.held.id
          lifecycle {{ create_before_destroy = true }}
        }}
        resource "terraform_data" "always" {{ input = timestamp() }}
        output "held" {{ value = random_pet.held.id }}
        output "always" {{ value = terraform_data.always.output }}
        """
    production = repository(RANDOM | {"main.tf": text.format(2)})
    production.apply()
    production.commit({"main.tf": text.format(3)})
    with pytest.raises(AssertionError):
        production.apply()

    report = production.preview(production.pull_request({}))
    assert report.by_stack == {
        "random_integer.fails[0]": "create",
        "random_pet.held": "replace",
        "random_pet.follower": "replace",
        "output.held": "output",
    }, report.text
    report = production.preview(production.pull_request({"main.tf": text.format(2)}))
    assert report.changes == {"random_pet.db": "replace"}, report.text


def test_each_workspace_of_a_root_is_previewed_as_itself(recorded):
    text = 'resource "random_pet" "db" { length = terraform.workspace == "dev" ? 1 : 2 }'
    files = {f"app/{name}": content for name, content in (RANDOM | {"main.tf": text}).items()}
    production = recorded(files)
    production.apply("app")
    production.tofu("app").run("workspace", "new", "dev")
    production.apply("app", stack=f"{production.prefix}-dev")

    report = production.preview(production.pull_request(edited(files, "? 1", "? 3", "app/main.tf")))

    assert list(report.by_stack.values()) == ["replace"], report.text
    assert (report["matched"], "dev" in report["findings"][0]["stack"]) == (1, True), report.text


def test_init_prepares_a_fresh_clone_and_its_lock_files_are_no_upgrade(recorded, tmp_path):
    commit(tmp_path / "module", {"main.tf": 'resource "random_pet" "name" {}'})
    main = f"""
        module "pet" {{ source = "git::file://{tmp_path}/module" }}
        resource "random_password" "db" {{
          length    = 12
          min_upper = 2
        }}
        """
    loose = versions_file({"random": "< 3.5"})
    files = {"app/main.tf": main, "app/versions.tf": versions_file({"random": "3.1.0"})}
    production = recorded(files)
    production.tofu("app").init()
    production.commit({"app/versions.tf": loose})
    production.apply("app")
    checkout = production.pull_request({"README.md": "Hello", "broken/main.tf": "module {"})

    assert "shadowplan init" in production.preview(checkout, code=1).text
    done = production.fleet.run("init", checkout, "--from", "conda-forge", code=1)
    assert "Found hashicorp/random 3.4.1" in done.stdout and "broken. See" in done.stderr
    assert production.preview(checkout, code=0)["matched"] == 2
