"""A recorded saved plan keeps each value's origin, and turns no default into a given value."""

import pytest

from shadowplan.config.gather import gather
from shadowplan.config.gather.given import propose
from shadowplan.config.inputs import unpack_sources
from shadowplan.config.merging import VariablesInDoubtError, checkout_key, merge_variables
from shadowplan.config.variables import root_values
from shadowplan.journal.stacks import read_stack_record
from shadowplan.language.problems import Problems
from tests.support.git import commit

MAIN = """
variable "by_default" { default = "one" }
variable "by_option" { default = "one" }
variable "by_file" {}
resource "terraform_data" "a" { input = [var.by_default, var.by_option, var.by_file] }
"""
OPTIONS = ("-out=saved", "-var=by_option=one", "-var-file=env/prod.tfvars")


def values_under_the_folder(estate):
    with estate.journal() as journal:
        stored = unpack_sources(read_stack_record(journal, "shop").sources)
    gathered = gather(estate.folder, complete=False)
    keys = [checkout_key(value, stored) for value in stored.variables]
    proposal = propose(gathered.sources, estate.folder, keys, for_one_stack=True)
    merged = merge_variables(stored, proposal)
    values = root_values(gathered.config.root.variables, merged.variables, Problems())
    return {name: value.raw for name, value in values.items()}


@pytest.fixture
def committed(estate):
    commit(estate.folder, {"main.tf": MAIN, "env/prod.tfvars": 'by_file = "one"'})
    estate.tool.init()
    return estate


def test_the_values_of_a_recorded_plan_keep_their_origins(committed):
    committed.record("plan", *OPTIONS)
    committed.record("apply", "saved")
    edits = {"main.tf": MAIN.replace("one", "two"), "env/prod.tfvars": 'by_file = "two"'}
    commit(committed.folder, edits)
    expected = {"by_default": "two", "by_option": "one", "by_file": "two"}
    assert values_under_the_folder(committed) == expected


def test_if_only_the_apply_is_recorded_an_edit_of_a_likely_source_is_in_doubt(committed):
    committed.tool.run("plan", *OPTIONS)
    committed.record("apply", "saved")
    commit(committed.folder, {"main.tf": MAIN.replace('"one"', '"two"', 1)})
    expected = {"by_default": "two", "by_option": "one", "by_file": "one"}
    assert values_under_the_folder(committed) == expected
    commit(committed.folder, {"env/prod.tfvars": 'by_file = "two"'})
    with pytest.raises(VariablesInDoubtError, match=r"env/prod\.tfvars has changed"):
        values_under_the_folder(committed)
