"""Previews of generated estates, held against what tofu does when it applies each stack in turn.

python -m tests.oracle.downstream FIRST_SEED COUNT
"""

import json
import sys

from tests.oracle.estates import SECRET, Estate
from tests.oracle.seeded import Outcome, changes_in, try_seeds
from tests.support.checkouts import Repository
from tests.support.git import git

SETTINGS = '[[remote_states]]\nstacks = "*"\nread = "*"\n'
UNKNOWN = "(known after apply)"


def try_seed(fleet, seed):
    estate = Estate(seed)
    repository = Repository(fleet, estate.files, recorded=False)
    repository.commit(estate.reads(repository.stack))
    for root in estate.roots:
        repository.recorded = root.recorded
        repository.apply(root.name)
    edits, changes = estate.commit()
    checkout = repository.pull_request(changes)
    if len(edits) == 1 and estate.random.random() < 0.5:
        [edited] = edits
        report = repository.preview(checkout / edited, stacks=repository.stack(edited))
    else:
        report = repository.preview(checkout)
    theirs = applied_in_order(repository, estate, checkout)
    repository.remove()
    story = f"seed {seed}, {edits}: tofu {theirs}, preview {report.by_stack}, exit {report.code}"
    crosses = any(name.partition("/")[0] not in edits for name in theirs)
    return Outcome(verdict_on(report, theirs), crosses, story)


def applied_in_order(repository, estate, checkout):
    """Merge, apply each root with tofu, and return the actions by ROOT/ADDRESS."""
    git(repository.folder, "pull", "--quiet", "--ff-only", checkout, "main")
    for path, text in estate.reads().items():
        (repository.folder / path).write_text(text)
    changes = {}
    for root in estate.roots:
        tool = repository.tofu(root.name)
        if not root.recorded:
            state = repository.fleet.client.state(repository.stack(root.name))
            tool.write(state, "terraform.tfstate")
            if "modules/" in estate.files[f"{root.name}/main.tf"]:
                tool.run("get")
        for address, action in changes_in(tool.apply("-json").stdout).items():
            changes[f"{root.name}/{address}"] = action
    return changes


def verdict_on(report, theirs):
    ours = {name: kind for name, kind in report.by_stack.items() if kind != "differs"}
    if SECRET in report.text:
        return "leak"
    if report.code == 1 or report["skipped"]:
        return "not covered"
    if theirs.items() - ours.items() or report.code != (2 if ours else 0):
        return "miss"
    for name, finding in zip(report.by_stack, report["findings"], strict=True):
        if name in ours.keys() - theirs.keys() and UNKNOWN not in json.dumps(finding["sides"]):
            return "false alarm"
    return "agrees" if ours == theirs else "agrees but for unknown values"


def main(first, count):
    counts = try_seeds(try_seed, range(first, first + count), "crossing a link", SETTINGS)
    return 0 if counts["agrees"] + counts["agrees but for unknown values"] == count else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3])))
