"""A recorded stack is previewed with the files that its tool reads, and no others."""

from tests.support.tofu import Tofu

MAIN = 'variable "size" { default = 1 }\nresource "terraform_data" "a" { input = var.size }\n'


def test_files_that_only_the_fleet_reads_do_not_count(recorded):
    production = recorded({"main.tf": MAIN, "b.tf": 'resource "terraform_data" "b" {}'})
    production.apply()
    changes = {
        "b.tf": None,
        "b.tf.yaml": "resource: {terraform_data: {b: {}}}",
        "C.TF": 'resource "terraform_data" "c" {}',
        "terraform.tfvars.yaml": "size: 2",
    }

    report = production.preview(production.pull_request(changes))

    assert report.changes == {"terraform_data.b": "delete"}, report.text


def test_a_tofu_file_hides_no_edit_from_a_stack_that_terraform_runs(recorded):
    production = recorded({"main.tf": MAIN, "main.tofu": MAIN})
    plugins = production.fleet.plugin_dir
    production.tofu = lambda root: Tofu(production.folder / root, plugins, "terraform")
    production.apply()

    only_opentofus = {"more.tf": "terraform {\nencryption {}\n}"}
    checkout = production.pull_request({"main.tf": MAIN.replace("1", "2")} | only_opentofus)
    report = production.preview(checkout)

    assert report.changes == {"terraform_data.a": "update", "": "error"}, report.text
