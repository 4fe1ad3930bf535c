"""Importing is most of a short command's time, so each imports only what it needs."""

import re

import pytest

WORKERS_OWN = ("celery", "grpc", "shadowplan.providers.pool", "shadowplan.fleet.runner")
READING_FILES = ("shadowplan.language.syntax", "shadowplan.config.load", "google.protobuf", "yaml")


def imported_by(fleet, *arguments):
    log = fleet.run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return set(re.findall(r"^import time:.*\| +(\S+)$", log, re.MULTILINE))


@pytest.mark.parametrize("command", ["stacks", "status", "output", "state list"])
def test_a_command_that_only_reads_loads_neither_the_language_nor_a_worker(
    running_fleet, client, stack, command
):
    client.apply({"resource": {"terraform_data": {"a": {}}}}, stack=stack).wait()
    naming = () if command in ("stacks", "status") else ("--stack", stack)
    imported = imported_by(running_fleet, *command.split(), *naming)
    assert "redis" in imported
    assert imported.intersection(WORKERS_OWN + READING_FILES) == set()


def test_a_plan_loads_no_worker(running_fleet, stack, tmp_path):
    (tmp_path / "main.tf").write_text('resource "terraform_data" "a" {}')
    imported = imported_by(running_fleet, "plan", tmp_path, "--stack", stack)
    assert "shadowplan.config.load" in imported
    assert imported.intersection(WORKERS_OWN) == set()
