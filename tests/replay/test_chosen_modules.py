"""Stacks of one root whose variables choose different modules."""

import pytest

MODULE = 'resource "terraform_data" "disk" {{ input = {} }}'


def two_sizes(make, default):
    production = make(
        {
            "app/main.tf": f"""
                variable "size" {{ {default} }}
                module "server" {{ source = "../sizes/${{var.size}}" }}
                """,
            "app/small.tfvars": 'size = "small"',
            "app/large.tfvars": 'size = "large"',
            "sizes/small/main.tf": MODULE.format(1),
            "sizes/large/main.tf": MODULE.format(100),
        }
    )
    for size in ("small", "large"):
        production.apply("app", f"-var-file={size}.tfvars", stack=production.stack(size))
    return production


@pytest.mark.parametrize("default", ['default = "small"', ""])
def test_each_stack_is_previewed_with_its_own_module(managed, default):
    production = two_sizes(managed, default)

    edit = production.pull_request({"sizes/large/main.tf": MODULE.format(200)})
    report = production.preview(edit)

    assert report.by_stack == {"large/module.server.terraform_data.disk": "update"}, report.text
    assert "200" in report.text and not report.not_covered


def test_a_stack_never_gets_a_module_that_its_variables_do_not_choose(managed):
    production = two_sizes(managed, 'default = "small"')

    report = production.preview(production.pull_request({"app/small.tfvars": 'size = "large"'}))
    assert (report.code, report.changes) == (1, {}), report.text
    assert list(report.not_covered) == ["small/module.server.terraform_data.disk"]

    assert "module.server: This stack's variables choose" in report.text

    report = production.preview(production.pull_request({"sizes/large/main.tf": "resource {"}))
    assert report.code == 1 and "sizes/large/main.tf:1" in report.text, report.text

    large, root = production.stack("large"), production.folder / "app"
    options = ("--stack", f"{large}*", "--auto-approve")
    done = production.fleet.run("rollout", root, *options, code=None)
    assert "choose other modules" in done.text
    state = production.fleet.json("state", "pull", "--stack", large)
    assert state["resources"][0]["instances"][0]["attributes"]["input"]["value"] == 100
