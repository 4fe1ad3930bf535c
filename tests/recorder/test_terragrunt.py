from tests.support import parts
from tests.support.tofu import Tofu

MODULE = """
terraform {
  required_providers { random = "3.1.0" }
}
variable "capitals" { type = number }
resource "random_password" "a" {
  length    = 9
  min_upper = var.capitals
}
"""


def test_each_unit_is_a_stack_that_a_preview_covers(project):
    project.plugin_dir = parts.plugin_dir(random=["3.1.0", "3.4.1"])
    tool = Tofu(project.folder, project.plugin_dir)
    project.env |= tool.env | {"SHADOWPLAN_PLUGIN_DIRS": str(project.plugin_dir)}
    project.env["PATH"] = f"{tool.binary.parent}:{project.env['PATH']}"
    project.write(MODULE, "module/main.tf")
    for unit, capitals in (("eu/db", 2), ("us/db", 0)):
        inputs = f'terraform {{ source = "../../module" }}\ninputs = {{ capitals = {capitals} }}'
        project.write(inputs, f"{unit}/terragrunt.hcl")
    command = (parts.program("terragrunt"), "run", "--all", "--non-interactive", "apply")
    assert "shadowplan: Warning" not in project.run("record", "--", *command).text
    assert [one["name"] for one in project.json("stacks", "--json")["stacks"]] == ["eu.db", "us.db"]
    report = project.json("replay", "--json", "--candidate", "hashicorp/random@3.4.1", code=2)
    assert [(one["stack"], one["line"]) for one in report["findings"]] == [("eu.db", 8)]
    assert (report["matched"], report["skipped"]) == (1, 0)
