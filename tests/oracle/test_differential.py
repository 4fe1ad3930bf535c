import copy

import pytest

from tests.oracle import modular, upgrades
from tests.oracle.comparing import Comparison
from tests.oracle.sequences import sequence


@pytest.mark.parametrize("seed", [0, 8, 25, 28, 65, 311])
def test_a_generated_sequence_ends_as_in_tofu(both, seed):
    both(*sequence(seed))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 195, 343])
def test_a_sequence_with_nested_modules_ends_as_in_tofu(both, seed):
    both(*modular.sequence(seed))


def test_previews_of_generated_stacks_show_what_tofu_would(tmp_path):
    with upgrades.Estate(tmp_path) as estate:
        compared = [estate.compare(seed) for seed in range(5)]
    assert [wrong for _, wrong in compared] == [None] * 5
    assert {kind for shown, _ in compared for kind in shown.values()} >= {"replace", "output"}


def test_the_comparison_sees_a_wrong_action_value_id_or_dependency(both):
    def config(length):
        pet = {"random_id": {"a": {"byte_length": 8}}}
        user = {"triggers": {"id": "${random_id.a.hex}", "length": length}}
        return {"resource": pet | {"null_resource": {"b": user}}}

    steps = [{"config": config(1)}, {"config": config(2)}]
    theirs, ours = both(*steps)

    def change(outcome):
        return outcome["plan"]["resource_changes"][0]["change"]

    def stored(outcome, index):
        return outcome["state"]["resources"][index]["instances"][0]

    for spoil in (
        lambda one: change(one).update(actions=["update"]),
        lambda one: change(one).update(replace_paths=[]),
        lambda one: change(one)["after"]["triggers"].update(length="3"),
        lambda one: stored(one, 0).update(dependencies=[]),
        lambda one: stored(one, 1)["attributes"].update(hex="0123456789abcdef"),
    ):
        spoilt = copy.deepcopy(ours)
        spoil(spoilt[1])
        assert Comparison(steps, theirs, spoilt).difference.startswith("step 1")


@pytest.mark.parametrize(
    "moved", ["", "moved {\n from = terraform_data.q\n to = terraform_data.a\n}\n"]
)
def test_a_module_follows_a_new_count_unless_it_has_a_moved_resource(both, moved):
    def step(count):
        main = f'module "m" {{\nsource = "./m"\n{count}\n}}\n'
        files = {"main.tf": main, "m/main.tf": 'resource "terraform_data" "a" {}\n' + moved}
        return {"files": {}, "plan": {}, "config": {"hcl": files}}

    both(step(""), step("count = 1"))
