"""The embedded default's state is where a command runs, and a stack's files may be elsewhere."""

import os

import pytest

from shadowplan import Client
from tests.support.project import Project


@pytest.fixture
def shop(project, api):
    inner = Project(project.folder / "shop")
    inner.write(api.stack("a"))
    return inner


def test_files_that_were_applied_in_their_folder_are_not_created_again_from_above(
    project, shop, api
):
    shop.run("apply", "--auto-approve")
    refused = project.run("apply", "shop", "--auto-approve", code=1)
    assert f"Run this in {shop.folder}," in refused.stderr
    assert api.creates["a"] == 1 and not (project.folder / ".shadowplan").exists()

    project.run("apply", "shop", "--auto-approve", "--stack", "shop")
    project.run("plan", "shop", "--detailed-exitcode")
    assert api.creates["a"] == 2


def test_nor_in_their_folder_after_a_saved_plan_was_applied_from_above(project, shop, api):
    plan = project.json("plan", "shop/main.tf.json", "--json")["plan_id"]
    shop.run("plan")
    project.write(api.stack("b"), "eu/shop/main.tf.json")
    project.run("plan", "eu/shop")
    project.run("apply", "--plan", plan)
    assert f"Run this in {project.folder}," in shop.run("apply", "--auto-approve", code=1).stderr
    assert api.creates["a"] == 1


def test_a_folder_of_the_same_name_takes_a_stack_over_only_if_the_first_is_gone(project, shop, api):
    project.run("apply", "shop", "--auto-approve")
    project.write(api.stack("b"), "eu/shop/main.tf.json")
    refused = project.run("apply", "eu/shop", "--auto-approve", code=1)
    assert "has the same name" in refused.stderr and api.names() == ["a"]

    (project.folder / "us").mkdir()
    shop.folder.rename(project.folder / "us/shop")
    project.run("plan", "us/shop", "--detailed-exitcode")


def test_a_failed_apply_or_a_destroy_that_leaves_no_state_binds_no_folder(project, shop, api):
    api.fail("create", times=1, status=400)
    project.run("apply", "shop", "--auto-approve", code=1)
    shop.run("apply", "--auto-approve")
    shop.run("destroy", "--auto-approve")
    project.run("apply", "shop", "--auto-approve")
    assert api.names() == ["a"]


def test_a_client_keeps_its_state_when_its_process_changes_folder(project, shop, api):
    with project.inside(), Client() as client:
        client.apply("shop").wait()
        os.chdir(shop.folder)
        assert not client.plan(".").wait().plan.has_changes
        assert client.outputs("shop") == {}
