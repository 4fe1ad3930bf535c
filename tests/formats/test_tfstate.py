import json

import pytest

from shadowplan.addresses import ProviderRef
from shadowplan.errors import InputError
from shadowplan.formats.state_file import read_state, write_state
from tests.fuzz import state_reader

OBJECT = {"schema_version": 1, "attributes": {"id": "x"}, "sensitive_attributes": []}
RESOURCE = {"mode": "managed", "type": "toy_thing", "name": "a", "provider": 'provider["acme/toy"]'}


def state(*instances, **fields):
    return {
        "version": 4,
        "terraform_version": "1.9.0",
        "serial": 7,
        "lineage": "l",
        "outputs": {},
        "resources": [RESOURCE | {"instances": list(instances)} | fields],
        "check_results": None,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_everything_in_a_state_file_comes_back(encoding):
    current = OBJECT | {
        "index_key": "é",
        "status": "tainted",
        "private": "eA==",
        "identity": {"id": 1},
        "identity_schema_version": 0,
        "dependencies": ["toy_thing.b"],
        "create_before_destroy": True,
        "skip_destroy": True,
    }
    deposed = {"index_key": "é", "deposed": "0a1b2c3d", "attributes_flat": {"id": "y"}}
    deposed |= {"schema_version": 0, "sensitive_attributes": []}
    provider = 'module.m.provider["example.test/acme/toy"].west'
    tree = state(current, deposed, module='module.m["k"]', provider=provider, novel=1) | {
        "new": [2]
    }
    read = read_state(json.dumps(tree, ensure_ascii=False).encode(encoding), "s")
    (instance,) = read.instances
    assert str(instance.address) == 'module.m["k"].toy_thing.a["é"]'
    assert instance.provider == ProviderRef("example.test/acme/toy", "west", "module.m")
    assert (instance.current.private, list(instance.deposed)) == (b"x", ["0a1b2c3d"])
    assert json.loads(write_state(read)) == tree


def test_numbers_keep_every_digit():
    digits = "0.1234567890123456789012345678901234567890"
    data = json.dumps(state(OBJECT)).replace('"x"', digits).encode()
    assert digits.encode() in write_state(read_state(data, "s"))


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ({"encrypted_data": "x", "encryption_version": "v0"}, "encrypted"),
        ({"format_version": "1.0", "values": {}}, "show -json"),
        ({"version": 3, "backend": {}}, "backend"),
        ({"version": 3}, "only version 4"),
        ([], "not a state file"),
        (state(OBJECT, OBJECT), "toy_thing.a is in the file twice"),
        (state(OBJECT | {"index_key": "\ud800"}), "text, numbers or nesting"),
        (state({}), "no attributes"),
        (state(OBJECT | {"private": "hunter2"}), "toy_thing.a is damaged.*private"),
        (state(OBJECT, provider="toy"), "provider"),
        (state(OBJECT, name="a b"), "valid module, type and name"),
        (state() | {"outputs": {"o": {"value": "hunter2", "type": "bool"}}}, 'output "o"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_usable_state_is_refused(tree, words):
    with pytest.raises(InputError, match=f"^old.tfstate: .*{words}") as raised:
        read_state(json.dumps(tree).encode(), "old.tfstate")
    assert "hunter2" not in str(raised.value)


def test_a_spoiled_state_file_raises_only_our_errors():
    assert {state_reader.attempt(seed) for seed in range(200)} == {True, False}
