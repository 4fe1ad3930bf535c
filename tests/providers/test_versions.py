import pytest

from shadowplan.errors import InputError
from shadowplan.providers.versions import check_constraint, satisfies, version_key

VERSIONS = ["2.9.9", "3.0.0", "3.1.0", "3.1.7", "3.9.0", "3.10.0", "4.0.0-rc.1", "4.0.0"]


@pytest.mark.parametrize(
    ("constraint", "allowed"),
    [
        ("", "2.9.9 3.0.0 3.1.0 3.1.7 3.9.0 3.10.0 4.0.0"),
        ("3.1.0", "3.1.0"),
        ("= 3.1", "3.1.0"),
        ("v3", "3.0.0"),
        ("~> 3", "3.0.0 3.1.0 3.1.7 3.9.0 3.10.0"),
        ("~> 3.9", "3.9.0 3.10.0"),
        ("~>3.1.0", "3.1.0 3.1.7"),
        (">= 3.1, < 4.0, != 3.9.0", "3.1.0 3.1.7 3.10.0"),
        ("> 3.9.0", "3.10.0 4.0.0"),
        ("<= 3", "2.9.9 3.0.0"),
        ("4.0.0-rc.1", "4.0.0-rc.1"),
        (">= 4.0.0-rc.1", "4.0.0"),
        ("3.1.0, 3.9.0", ""),
    ],
)
def test_a_constraint_allows_exactly_these_versions(constraint, allowed):
    assert [one for one in VERSIONS if satisfies(one, constraint)] == allowed.split()


def test_versions_sort_semantically():
    ordered = ["1.0.0-2", "1.0.0-beta", "1.0.0-beta.2", "1.0.0-beta.11", "1.0.0", "1.2", "1.10.0"]
    assert sorted(ordered[3:] + ordered[2::-1], key=version_key) == ordered


@pytest.mark.parametrize("written", ["latest", "^3.1", "=> 3", "3.*", "1.2.3.4", ">= 1 < 2", "3,"])
def test_a_malformed_constraint_is_refused_with_an_example(written):
    with pytest.raises(InputError, match=r"not a version constraint.*~> 3\.9"):
        check_constraint(written)
