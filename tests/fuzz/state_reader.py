"""Mutates state files, and lets only our own errors come out.

python -m tests.fuzz.state_reader SECONDS [SEED]
"""

import random
import sys

import yaml

from shadowplan.errors import InputError
from shadowplan.formats.state_file import read_state, write_state
from tests.fuzz.mutations import fuzz, mutated_file

STATE = yaml.safe_load("""
{version: 4, serial: 3, lineage: x, outputs: {o: {value: [a], type: [list, string]}}, resources: [
  {module: 'module.m["k"]', mode: managed, type: toy_thing, name: a,
   provider: 'provider["acme/toy"].west', instances: [
    {index_key: 0, schema_version: 1, attributes: {id: x, size: 1.5}, private: eA==,
     identity: {a: 1},
     dependencies: [toy_thing.b], sensitive_attributes: [[{type: get_attr, value: id}]]},
    {index_key: 0, deposed: abcd1234, status: tainted, attributes_flat: {id: y}}]}]}
""")
WORDS = ["toy_thing.a", 'module.m["k"]', "module.m[0].toy_thing.b", "data", "${x}", "a[", "1.5"]


def attempt(seed):
    """Whether the input was accepted."""
    data = mutated_file(random.Random(seed), STATE, True, lambda rng: rng.choice(WORDS))
    try:
        written = write_state(read_state(data, "state"))
    except InputError as error:
        assert str(error) and str(error).replace("\n", "").isprintable(), str(error)
        return False
    assert write_state(read_state(written, "state")) == written
    return True


if __name__ == "__main__":
    sys.exit(fuzz(attempt, *map(int, sys.argv[1:])))
