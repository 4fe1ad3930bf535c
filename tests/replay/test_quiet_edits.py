"""Pull requests that seem to touch nothing, and after which OpenTofu's plan is not the same."""

from tests.support import parts
from tests.support.checkouts import versions_file


def edited(files, old, new, name="main.tf"):
    assert old in files[name]
    return {name: files[name].replace(old, new)}


def test_code_that_lies_in_an_archive_changes_the_archive(repository):
    files = {
        "versions.tf": versions_file({"archive": parts.CURRENT["archive"]}),
        "main.tf": """
            module "function" { source = "./function" }
            data "archive_file" "code" {
              type        = "zip"
              source_dir  = "function"
              output_path = "code.zip"
            }
            resource "terraform_data" "upload" { input = data.archive_file.code.output_sha }
            """,
        "function/main.tf": "locals { size = 1 }",
    }
    production = repository(files)
    production.apply()

    inside = production.pull_request(edited(files, "1", "2", "function/main.tf"))
    report = production.preview(inside)
    assert report.changes == {"terraform_data.upload": "update"}, report.text
    assert production.preview(production.pull_request({"more.tf": "locals {}"})).code == 0


def test_a_stack_of_only_outputs_is_not_covered_if_its_root_is_gone(managed):
    production = managed(
        {
            "names/main.tf": 'output "zone" { value = "north" }',
            "other/main.tf": 'output "a" { value = 1 }',
        }
    )
    production.apply("names")
    production.apply("other")

    report = production.preview(production.pull_request({"names/main.tf": None}))

    assert (report.code, list(report.not_covered)) == (1, ["names/"]), report.text
