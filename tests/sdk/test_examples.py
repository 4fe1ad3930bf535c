import re
import runpy
import tomllib

import msgspec
import pytest

from shadowplan import UNKNOWN, InputError, VetoError
from shadowplan.lifecycle.extensions.policies import Policy
from shadowplan.testing import customize
from tests.support.firewall import EXAMPLES

PAGES = "".join(
    (EXAMPLES.parent / name).read_text() for name in ("customizers.md", "python-providers.md")
)


@pytest.mark.parametrize(
    "example",
    sorted(set(EXAMPLES.glob("*.py")) - {EXAMPLES / "tenants.py"}),
    ids=lambda path: path.name,
)
def test_the_docs_show_each_example_as_it_is(example):
    assert f"```python\n{example.read_text()}```" in PAGES
    assert len(example.read_text().splitlines()) < 100


def test_the_docs_policies_are_valid():
    blocks = [tomllib.loads(text) for text in re.findall(r"```toml\n(.*?)```", PAGES, re.DOTALL)]
    written = [policy for block in blocks for policy in block.get("policies", ())]
    assert len(msgspec.convert(written, list[Policy])) == 3


def test_the_docs_customizer_tests_pass(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    found = runpy.run_path(str(EXAMPLES / "house_rules_test.py"))
    assert [test() for name, test in found.items() if name.startswith("test_")] == [None, None]


def test_the_helper_plans_a_replacement_twice_and_reports_its_paths():
    def rebuild(diff):
        if diff.exists:
            diff.force_new("disk.0.size")
        else:
            diff.set_new("etag", f"{diff.stack}/{diff.address}")

    old = {"disk": [{"size": 1, "kind": "ssd"}], "tags": {"a": "b"}, "etag": "x"}
    new = {"disk": [{"size": 2.5}], "tags": None}
    outcome = customize(rebuild, "vm", old=old, new=new, computed=["etag"], stack="shop")
    assert (outcome.action, outcome.replace_paths) == ("replace", ["disk[0].size"])
    planned = outcome.planned
    assert (planned["id"], planned["etag"], planned["tags"]) == (UNKNOWN, "shop/vm.this", None)


@pytest.mark.parametrize(
    ("old", "new", "action"),
    [(None, {"a": 1}, "create"), ({"a": 1}, {}, "no-op"), ({"a": 1}, {"a": UNKNOWN}, "update")],
)
def test_the_helper_gives_the_action(old, new, action):
    assert customize(lambda diff: None, "vm", old=old, new=new).action == action


def test_the_helper_tells_a_wrong_key_from_a_veto():
    with pytest.raises(InputError, match='Did you mean "size"') as caught:
        customize(lambda diff: diff.get("sise"), "vm", new={"size": 1})
    assert not isinstance(caught.value, VetoError | ValueError)
