"""A recorded stack may use what we cannot run. That must not stop its preview."""

BASE = 'resource "random_pet" "a" { length = 2 }\n'
EDITED = BASE.replace("2", "3")
ACTION = """
action "local_command" "notify" {
  config { command = "true" }
}
resource "random_pet" "b" {
  lifecycle {
    action_trigger {
      events  = [after_create]
      actions = [action.local_command.notify]
    }
  }
}
"""
PROVISIONER = """
resource "random_pet" "c" {
  connection { host = "127.0.0.1" }
  provisioner "remote-exec" { inline = ["true"] }
}
"""
BACKEND = """
data "terraform_remote_state" "other" {
  backend = "consul"
  config  = { path = "other" }
}
"""


def test_a_recorded_stack_is_previewed_whatever_it_uses(recorded):
    repository = recorded({"main.tf": BASE})
    repository.apply()
    checkout = repository.pull_request({"main.tf": EDITED + ACTION + PROVISIONER + BACKEND})
    report = repository.preview(checkout)
    expected = {"random_pet.a": "replace", "random_pet.b": "create", "random_pet.c": "create"}
    assert report.changes == expected, report.text
    assert list(report.not_covered) == ["data.terraform_remote_state.other"]


def test_an_action_fails_the_preview_of_a_managed_stack(managed):
    repository = managed({"main.tf": BASE})
    repository.apply()
    report = repository.preview(repository.pull_request({"main.tf": BASE + ACTION}), code=2)
    assert "error" in report.changes.values()
    assert "not supported" in report.text
