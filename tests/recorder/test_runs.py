"""A recorded run is listed like any other, and the stack's past can be read."""

import getpass

from tests.support import git
from tests.support.estate import STACK

PET = """
variable "length" {}
resource "random_pet" "a" { length = var.length }
output "name" { value = random_pet.a.id }
"""


def test_recorded_runs_have_who_a_commit_and_a_message(estate):
    estate.init(PET)
    (estate.folder / ".gitignore").write_text("*\n!.gitignore\n!*.tf\n")
    commit = git.commit(estate.folder)
    tool = estate.command()[estate.command().index("--") :]
    estate.run(
        "record",
        "--stack",
        STACK,
        "--message",
        "A name",
        *tool,
        "apply",
        "-auto-approve",
        "-var=length=1",
    )
    first_state = estate.json("state", "pull", "--stack", STACK)
    estate.apply("-var=length=2")
    estate.record("plan", "-var=length=2")

    runs = estate.json("runs", "--json")["runs"]

    assert [(run["kind"], run["message"]) for run in runs] == [
        ("plan", ""),
        ("apply", ""),
        ("apply", "A name"),
    ]
    facts = {(run["by"], run["commit"], run["clean"], run["status"]) for run in runs}
    assert facts == {(getpass.getuser(), commit, True, "succeeded")}
    assert estate.json("state", "pull", "--at", runs[-1]["id"]) == first_state
    history = estate.run("history", "random_pet.a", "--stack", STACK).stdout
    assert f"at commit {commit[:10]}\n      > A name" in history
