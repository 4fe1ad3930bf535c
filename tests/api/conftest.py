import pytest

from tests.support.project import Project

TENANT = """
variable "size" { type = number }
variable "plan" { default = "free" }
resource "random_pet" "name" { length = var.size }
output "endpoint" { value = "https://${random_pet.name.id}.example.com" }
output "size" { value = var.size }
output "plan" { value = var.plan }
"""


@pytest.fixture(scope="session")
def template(served, tmp_path_factory):
    """The name of a published template, whose variable `size` must be given."""
    folder = Project(tmp_path_factory.mktemp("template")).write(TENANT, "main.tf").parent
    served.fleet.run("publish", "tenant", folder)
    return "tenant"
