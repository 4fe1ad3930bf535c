"""Previews of generated pull requests, held against OpenTofu's plan after the merge.

python -m tests.oracle.pull_requests FIRST_SEED COUNT
"""

import sys

from tests.oracle.repositories import SECRET, Generated, Link
from tests.oracle.seeded import Outcome, changes_in, try_seeds
from tests.support.checkouts import Repository
from tests.support.git import clone, commit, git

FAILS = {"the plan": "error"}


def try_seed(fleet, seed):
    made = Generated(seed)
    repository = Repository(
        fleet, made.files, recorded=made.recorded, untracked=made.untracked, links=made.links
    )
    repository.env = made.environment
    repository.apply(made.root, *made.options, saved_plan=made.saved_plan)
    edits, changes = made.commit()
    checkout = pull_request(repository, changes, shallow=made.random.random() < 0.5)
    # One stack is sometimes named outright, and sometimes matched by a pattern.
    stacks = repository.stack(made.root) if made.random.random() < 0.5 else None
    report = repository.preview(checkout / made.root, stacks=stacks)
    theirs, ours = plan_after_merge(repository, made, checkout), findings_of(report)
    repository.remove()
    way = "recorded" if made.recorded else "managed"
    story = (
        f"seed {seed}, {way}{' saved plan' * made.saved_plan}, {edits}: tofu {theirs}, "
        f"preview {ours}, exit {report.code}, not covered {not_covered(report)}"
    )
    return Outcome(verdict_on(report, ours, theirs), bool(theirs), story)


def pull_request(repository, changes, *, shallow):
    checkout = clone(repository.folder, repository.home / "pr", *["--depth=1"] * shallow)
    for path, target in changes.items():
        if isinstance(target, Link):
            (checkout / path).unlink()
            (checkout / path).symlink_to(target)
    commit(checkout, {path: text for path, text in changes.items() if not isinstance(text, Link)})
    return checkout


def plan_after_merge(repository, made, checkout):
    """Return what tofu would change in production: by address, the action."""
    git(repository.folder, "pull", "--quiet", "--ff-only", checkout, "main")
    tool = repository.tofu(made.root)
    if not made.recorded:
        state = repository.fleet.client.state(repository.stack(made.root))
        tool.write(state, "terraform.tfstate")
        if made.providers or "modules/app/main.tf" in made.files:
            tool.init()
    done = tool.run("plan", "-json", "-lock=false", *made.options, check=False)
    if done.returncode:
        assert "missing" in done.stdout, done.stdout + done.stderr
        return FAILS
    return changes_in(done.stdout)


def findings_of(report):
    findings = report["findings"]
    if any(finding["kind"] == "error" for finding in findings):
        return FAILS
    # A data source that reads differently counts through what it changes.
    return {found["address"]: found["kind"] for found in findings if found["kind"] != "differs"}


def not_covered(report):
    return report.not_covered if "skipped_because" in report else report.text


def verdict_on(report, ours, theirs):
    if SECRET in report.text:
        return "leak"
    if ours.items() - theirs.items() or (report.code == 2 and not theirs):
        return "false alarm"
    if report.get("skipped") and report.code != 0:
        return "not covered"
    if ours != theirs or report.code != (2 if theirs else 0):
        return "miss" if theirs else "false alarm"
    return "agrees"


def main(first, count):
    counts = try_seeds(try_seed, range(first, first + count), "with changes")
    is_right = counts["agrees"] + counts["not covered"] == count
    return 0 if is_right and counts["not covered"] < 0.02 * count else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3])))
