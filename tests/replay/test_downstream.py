"""A preview follows a change into the stacks that read it, and takes a folder of roots."""

import pytest

from tests.support.checkouts import Report, Repository, versions_file

SECRET = "s3cr3t-9f2c41d07b"


def reading(root, recorded, prefix):
    place = f'backend = "shadowplan"\nconfig = {{ stack = "{prefix}-{root}" }}'
    if recorded:
        place = f'backend = "local"\nconfig = {{ path = "../{root}/terraform.tfstate" }}'
    return f'data "terraform_remote_state" "{root}" {{\n{place}\n}}\n'


NETWORK = f"""
    resource "random_pet" "subnet" {{ length = 2 }}
    resource "random_password" "key" {{
      length    = 12
      min_upper = 2
    }}
    output "subnet" {{ value = random_pet.subnet.id }}
    output "zone" {{ value = "north" }}
    output "key" {{
      value     = "{SECRET}-${{random_password.key.result}}"
      sensitive = true
    }}
    """
DATA = """
    locals { network = data.terraform_remote_state.network.outputs }
    resource "random_pet" "db" { keepers = { subnet = local.network.subnet } }
    resource "terraform_data" "login" { input = "key ${local.network.key}" }
    output "db" { value = random_pet.db.id }
    """
APP = 'resource "terraform_data" "url" { input = data.terraform_remote_state.data.outputs.db }'
DNS = 'resource "terraform_data" "a" { input = data.terraform_remote_state.network.outputs.zone }'
ROOTS = {"network": NETWORK, "data": DATA, "app": APP, "dns": DNS}
READS = {"data": "network", "app": "data", "dns": "network"}


@pytest.fixture(scope="module", params=["managed", "recorded"])
def estate(checked_fleet, request):
    recorded = request.param == "recorded"
    files = {f"{root}/main.tf": text for root, text in ROOTS.items()}
    pins = versions_file({"random": "3.1.0"})
    files |= {f"{root}/versions.tf": pins for root in ("network", "data")}
    production = Repository(checked_fleet, files, recorded=recorded)
    production.commit(
        {
            f"{root}/reads.tf": reading(read, recorded, production.prefix)
            for root, read in READS.items()
        }
    )
    for root in ROOTS:
        production.apply(root)
    return production


def network(old, new):
    return {"network/main.tf": NETWORK.replace(old, new)}


def test_a_change_is_followed_downstream_and_stands_under_its_first_cause(estate):
    checkout = estate.pull_request(network("length = 2", "length = 3"))
    first = estate.stack("network")

    report = estate.preview(checkout / "network", stacks=first, code=2)

    assert report.by_stack == {
        "network/random_pet.subnet": "replace",
        "network/output.subnet": "output",
        "data/random_pet.db": "replace",
        "data/output.db": "output",
        "app/terraform_data.url": "update",
    }, report.text
    assert len(report["causes"]) == 1 and report["skipped"] == 0
    text = estate.fleet.run("preview", checkout / "network", "--stack", first, code=2).stdout
    assert f"{first}: random_pet.subnet would be replaced, and so 2 instances" in text
    assert "in 2 other stacks" in text and estate.stack("dns") not in text


def test_a_known_value_arrives_as_it_is_and_only_where_it_is_used(estate):
    checkout = estate.pull_request(network("north", "south"))

    report = estate.preview(checkout / "network", stacks=estate.stack("network"), code=2)

    assert report.changes == {"terraform_data.a": "update"}, report.text
    assert report["findings"][-1]["sides"][0]["shadow"] == '"south"'
    assert report["matched"] <= 3  # The network's two, and the read in dns.


def test_each_reader_follows_from_the_output_that_it_uses(estate):
    text = NETWORK.replace("length = 2", "length = 3").replace("north", "south")
    checkout = estate.pull_request({"network/main.tf": text})

    report = estate.preview(checkout / "network", stacks=estate.stack("network"), code=2)

    because = {finding["address"]: finding["because"] for finding in report["findings"]}
    assert because["random_pet.db"] == "random_pet.subnet", report.text
    assert because["terraform_data.a"] == "output.zone", report.text


def test_a_secret_stays_masked_across_the_link(estate):
    checkout = estate.pull_request(network(SECRET, "n3w-0a77c3e1b5"))

    report = estate.preview(checkout / "network", stacks=estate.stack("network"), code=2)

    assert report.changes == {"terraform_data.login": "update"}, report.text
    assert SECRET not in report.text and "n3w-0a77c3e1b5" not in report.text


def test_a_candidate_is_followed_too(estate):
    candidate = ("--candidate", "hashicorp/random@3.4.1")

    done = estate.fleet.run("replay", estate.stack("network"), *candidate, "--json", code=2)

    report = Report(done, estate.prefix)
    assert report.changes == {
        "random_password.key": "replace",
        "terraform_data.login": "update",
    }, report.text


def test_a_folder_previews_each_stack_with_its_own_root_and_names_the_other_roots(estate):
    changes = {
        "network/more.tf": 'output "size" { value = 4 }',
        "dns/main.tf": DNS.replace("outputs.zone", "outputs.size"),
        "cache/main.tf": 'module "m" { source = "../modules/m" }',
        "modules/m/main.tf": "",
    }

    report = estate.preview(estate.pull_request(changes), code=2)

    assert report.by_stack == {"network/output.size": "output", "dns/terraform_data.a": "update"}
    assert report["skipped"] == 0, report.text
    note = "No stack was found for these roots, so they were not previewed: cache."
    assert note in report["warnings"]


def test_a_folder_leaves_out_another_repositorys_stack_but_not_one_that_may_be_its_own(fleet):
    fleet.worker()
    files = {"app/main.tf": 'resource "terraform_data" "a" { input = 1 }'}
    ours = Repository(fleet, files, recorded=False)
    ours.apply("app")
    Repository(fleet, files, recorded=False).apply("app")
    fleet.write(files["app/main.tf"], "outside-git/main.tf")
    fleet.client.apply(fleet.folder / "outside-git", stack="loose").wait()
    checkout = ours.pull_request({"app/main.tf": files["app/main.tf"].replace("1", "2")})

    report = ours.preview(checkout, stacks="*", code=2)

    assert report.by_stack == {"app/terraform_data.a": "update"}, report.text
    assert list(report.not_covered) == ["loose/terraform_data.a"]
    assert "repository is not known" in report.not_covered["loose/terraform_data.a"]


def test_a_folder_that_holds_no_stacks_root_says_so(estate):
    checkout = estate.pull_request({"docs/README.md": "Hello"})

    assert "has its root in" in estate.preview(checkout / "docs", code=1).text


def test_a_harmless_commit_passes_from_the_top_folder(estate):
    report = estate.preview(estate.pull_request({"README.md": "Hello"}), code=0)

    assert (report["matched"], report["warnings"]) == (9, [])


def test_a_root_that_is_gone_is_not_covered_and_one_with_a_mistake_stops_no_other(estate):
    changes = {"app/main.tf": None, "app/reads.tf": None, "dns/main.tf": "resource {"}
    changes |= network("length = 2", "length = 3")

    report = estate.preview(estate.pull_request(changes), code=2)

    assert "is gone" in report.not_covered["app/terraform_data.url"]
    assert report.by_stack["dns/"] == "error", report.text
    assert report.by_stack["data/random_pet.db"] == "replace"
    assert report["matched"] + report["mismatched"] + report["skipped"] == 9, report.text


def test_an_output_that_a_reader_uses_cannot_go_unnoticed(estate):
    checkout = estate.pull_request(network('output "zone"', 'output "area"'))

    report = estate.preview(checkout, code=2)

    assert report.by_stack["dns/terraform_data.a"] == "error", report.text


def test_an_edit_of_a_default_that_stands_in_for_an_output_is_seen(managed):
    production = managed({"network/main.tf": 'output "subnet" { value = "a" }'})
    read = reading("network", False, production.prefix)
    read = read.replace("config", 'defaults = { zone = "north" }\nconfig')
    production.commit({"dns/main.tf": DNS + "\n" + read})
    production.apply("network")
    production.apply("dns")

    checkout = production.pull_request({"dns/main.tf": DNS + "\n" + read.replace("north", "south")})

    assert production.preview(checkout).by_stack == {"dns/terraform_data.a": "update"}


def test_a_tool_that_reads_an_abandoned_state_is_told_and_sees_no_change(recorded):
    files = {"network/main.tf": 'output "zone" { value = "north" }', "dns/main.tf": DNS}
    production = recorded(files | {"dns/reads.tf": reading("network", True, "")})
    production.apply("network")
    production.apply("dns")
    production.fleet.run("state", "take-over", "--stack", production.stack("network"))

    checkout = production.pull_request({"network/main.tf": 'output "zone" { value = "south" }'})
    report = production.preview(checkout, code=2)

    assert report.by_stack == {"network/output.zone": "output"}, report.text
    assert f"abandoned when the stack {production.stack('network')} moved" in report["warnings"][0]


def test_a_count_that_depends_on_an_unknown_output_is_not_covered(estate):
    counted = DNS.replace("{ input =", "{ count = length(").replace("zone }", "subnet) }")
    changes = network("length = 2", "length = 3") | {"dns/main.tf": counted}

    report = estate.preview(estate.pull_request(changes), code=2)

    assert "known only once" in report.not_covered["dns/terraform_data.a"], report.text
    assert "error" not in report.by_stack.values()


def test_stacks_that_read_each_other_are_followed_whichever_one_changes(managed):
    def side(other, own):
        read = f"data.terraform_remote_state.{other}.outputs.name"
        return (
            f'output "name" {{ value = "{own}" }}\n'
            f'resource "terraform_data" "x" {{ input = {read} }}\n'
        )

    production = managed({"a/main.tf": 'output "name" { value = "a" }'})
    production.apply("a")
    for own, other in ("ba", "ab"):
        reads = reading(other, False, production.prefix)
        production.commit({f"{own}/main.tf": side(other, own), f"{own}/reads.tf": reads})
        production.apply(own)

    report = production.preview(production.pull_request({"a/main.tf": side("b", "A")}), code=2)
    assert report.by_stack == {"a/output.name": "output", "b/terraform_data.x": "update"}
    assert not report.not_covered
    report = production.preview(production.pull_request({"b/main.tf": side("a", "B")}), code=2)
    assert report.by_stack == {"b/output.name": "output", "a/terraform_data.x": "update"}
    assert not report.not_covered

    echo = 'output "name" {{ value = "${{data.terraform_remote_state.{}.outputs.name}}!" }}'
    changes = {"a/main.tf": echo.format("b"), "b/main.tf": echo.format("a")}
    report = production.preview(production.pull_request(changes), code=2)
    assert list(report.not_covered) == ["a/"], report.text
