"""Everyday pull requests, checked out beside production. Each expectation is OpenTofu's plan."""

import json
import posixpath
from pathlib import Path

import pytest

from tests.support.checkouts import Repository, versions_file

CASES = json.loads((Path(__file__).parents[1] / "cases" / "pull-requests.json").read_text())
WAYS = [
    pytest.param(case, recorded, id=f"{case['name']}-{'recorded' if recorded else 'managed'}")
    for case in CASES
    for recorded in (True, False)
    if recorded or not case.get("recorded_only")
]


@pytest.mark.parametrize(("case", "recorded"), WAYS)
def test_the_check_says_what_opentofu_would_after_the_merge(checked_fleet, case, recorded):
    root = case.get("root", ".")
    pins = {posixpath.join(root, "versions.tf"): versions_file(case["providers"])}
    repository = Repository(
        checked_fleet, case["files"] | pins, recorded=recorded, untracked=case.get("untracked")
    )
    for first in case.get("first", ()):
        repository.tofu(first).init().apply()
    if case["expect"].get("fails"):
        repository.tofu(root).init()  # Production has a lock file.
    options = [f"-var-file={path}" for path in case.get("var_files", ())]
    options += [f"-var={name}={value}" for name, value in case.get("vars", {}).items()]
    repository.apply(root, *options, saved_plan=case.get("saved_plan", False))

    report = repository.preview(repository.pull_request(case["after"]) / root)

    if case["expect"].get("fails"):
        assert (report.code, list(report.changes.values())) == (2, ["error"]), report.text
    else:
        changes = case["expect"]["changes"]
        assert (report.changes, report.code) == (changes, 2 if changes else 0), report.text
        assert report["skipped"] == 0, report.text
