"""A run does no more than it was asked to: to no other instance, and on no untried provider."""

import pytest

from shadowplan import InputError, RunFailedError, ShadowplanError
from shadowplan.journal.stacks import read_stack_record
from tests.support import parts
from tests.support.project import actions, attributes

ROLE, DATABASE = "random_pet.role", "random_pet.database"


def pets(length):
    return {
        "resource": {"random_pet": {"role": {"length": length}, "database": {"length": length}}}
    }


def refusal(run):
    with pytest.raises(RunFailedError) as failure:
        run.wait()
    (error,) = failure.value.errors.values()
    assert isinstance(error, InputError)
    return str(error)


@pytest.mark.parametrize("method", ["plan", "apply", "refresh", "destroy"])
@pytest.mark.parametrize("empty", [list, tuple, set, str, lambda: iter(())])
def test_empty_targets_are_refused(client, stack, method, empty):
    with pytest.raises(InputError):
        getattr(client, method)(pets(1), stack=stack, targets=empty())


@pytest.mark.parametrize("partly", ["apply", "destroy", "import"])
def test_files_that_were_used_only_in_part_are_not_finished_unasked(client, stack, partly):
    client.apply(pets(1), stack=stack).wait()
    newer = pets(2)
    if partly == "import":
        newer["resource"]["random_uuid"] = {"a": {}}
        uuid = "aabbccdd-eeff-0011-2233-445566778899"
        client.import_("random_uuid.a", uuid, newer, stack=stack).wait()
    else:
        getattr(client, partly)(newer, stack=stack, targets=[ROLE]).wait()

    plan = client.plan(stack=stack).wait().plan
    for options in ({}, {"targets": [DATABASE]}, {"plan_id": plan.id}):
        assert DATABASE in refusal(client.apply(stack=stack, **options))
    assert attributes(client.state(stack))[DATABASE]["length"] == 1

    client.apply(newer, stack=stack).wait()
    assert DATABASE in actions(client.apply(stack=stack, replace=[DATABASE]).wait().plan)


def test_the_targets_themselves_can_be_mended_and_the_stack_destroyed(client, stack):
    client.apply(pets(1), stack=stack).wait()
    client.apply(pets(2), stack=stack, targets=[ROLE]).wait()
    client.taint(ROLE, stack=stack).wait()
    assert actions(client.apply(stack=stack, targets=[ROLE]).wait().plan).keys() == {ROLE}
    assert DATABASE in refusal(client.apply(stack=stack))
    client.destroy(stack=stack).wait()
    assert attributes(client.state(stack)) == {}


def test_targeting_files_that_were_applied_whole_leaves_them_whole(client, stack):
    client.apply(pets(1), stack=stack).wait()
    client.apply(pets(1), stack=stack, targets=[ROLE], replace=[ROLE]).wait()
    client.taint(DATABASE, stack=stack).wait()
    assert actions(client.apply(stack=stack).wait().plan).keys() == {DATABASE}


def test_a_new_stack_takes_the_allowed_version_that_most_stacks_use(fleet):
    fleet.env["SHADOWPLAN_PLUGIN_DIRS"] = str(parts.plugin_dir(random=["3.1.0", "3.4.1", "3.9.0"]))
    fleet.worker()

    def version_of(stack, constraint, **options):
        required = {"random": {"source": "hashicorp/random", "version": constraint}}
        config = pets(1) | {"terraform": {"required_providers": required}}
        fleet.client.apply(config, stack=stack, **options).wait()
        with fleet.journal() as journal:
            return read_stack_record(journal, stack).versions["hashicorp/random"]

    assert version_of("old", "3.1.0") == "3.1.0"
    assert version_of("new", "~> 3.1") == "3.1.0"
    assert version_of("canary", "~> 3.1, < 3.5", upgrade=True) == "3.4.1"
    assert version_of("newer", "~> 3.1") == "3.1.0"
    assert version_of("choosy", ">= 3.2") == "3.4.1"
    assert version_of("alone", ">= 3.5") == "3.9.0"


@pytest.mark.parametrize(
    ("name", "hollow"),
    [("pets.tf", ""), ("pets.tf", "\n"), ("more.tf.yaml", "resource:"), ("a.auto.tfvars", "")],
)
def test_a_file_that_was_emptied_by_accident_is_refused(client, stack, tmp_path, name, hollow):
    files = {
        "main.tf": 'variable "n" { default = 0 }\nresource "random_pet" "n" { count = var.n }',
        "pets.tf": 'resource "random_pet" "a" {}',
        "more.tf.yaml": "resource: {random_pet: {b: {}}}",
        "a.auto.tfvars": "n = 1",
        "always-empty.tf": "",
    }
    for path, text in files.items():
        (tmp_path / path).write_text(text)
    client.apply(tmp_path, stack=stack).wait()
    (tmp_path / name).write_text(hollow)
    with pytest.raises(ShadowplanError, match=f"{name} is empty, and at the last apply it held"):
        client.plan(tmp_path, stack=stack).wait()
    (tmp_path / name).write_text("# Gone on purpose.\n")
    assert "1 to destroy" in str(client.plan(tmp_path, stack=stack).wait().plan)


@pytest.mark.parametrize("hollow", ["resource:", "[]"])
def test_a_lone_file_that_was_cut_short_is_refused(client, stack, tmp_path, hollow):
    (file := tmp_path / "main.tf.yaml").write_text("resource: {random_pet: {b: {}}}")
    client.apply(file, stack=stack).wait()
    file.write_text(hollow)
    with pytest.raises(ShadowplanError, match=r"main\.tf\.yaml"):
        client.plan(file, stack=stack).wait()
