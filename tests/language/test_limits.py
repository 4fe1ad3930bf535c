"""Nothing that is submitted can hang or fill a worker. `try` catches no limit."""

import pytest

from shadowplan.language import limits
from shadowplan.language.failures import LimitError
from shadowplan.language.limits import Budget
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import body_of, parse_file
from shadowplan.values.bridge import from_python
from shadowplan.values.paths import covers, parse_pattern
from tests.language.differential.world import Folder, Inputs

pytestmark = pytest.mark.timeout(60)

DEEP = 50_000
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))


def said(name, text):
    problems = Problems()
    parse_file(name, text, problems)
    return str(problems.error())


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("(", ")"),
        ("[", "]"),
        ("{a = ", "}"),
        ("f(", ")"),
        ("a[", "]"),
        ('"${', '}"'),
        ("-", ""),
        ("!", ""),
        ("true ? 1 : ", ""),
        ("[for a in ", " : a]"),
    ],
)
def test_an_expression_may_be_nested_only_so_deep(opening, closing):
    assert said("a.tf", f"a = {opening * 30}1{closing * 30}\n") == ""
    assert "the limit" in said("a.tf", f"a = {opening * DEEP}1{closing * DEEP}\n")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tf", "a {\n" * DEEP),
        ("a.tf", 'a = "' + "%{ if true }" * DEEP + '"'),
        ("a.tf", "a = b" + "[*]" * DEEP),
        ("a.tf.json", '{"a":' * DEEP),
        ("a.tf.yaml", "a: " + "[" * DEEP),
        ("a.tf.yaml", LAUGHS),
    ],
    ids=["blocks", "directives", "splats", "json", "yaml", "aliases"],
)
def test_a_file_may_be_nested_only_so_deep(name, text):
    assert "the limit" in said(name, text)


def test_a_dict_that_holds_itself_is_refused():
    data, problems = {}, Problems()
    data["locals"] = data
    body_of(data, problems)
    assert "the limit" in str(problems.error())


def test_a_long_flat_expression_is_no_nesting():
    assert Inputs().value(" + ".join(["1"] * 5000)).raw == 5000


@pytest.mark.parametrize(
    ("start", "step", "words"),
    [
        ('"xx"', '"${local.a}${local.a}"', f"{limits.STRING_CHARACTERS:,} characters"),
        ("[1]", "[local.a, local.a]", f"{limits.VALUE_SIZE:,} values"),
        ("[1]", "{a = local.a, b = local.a}", f"{limits.VALUE_SIZE:,} values"),
        ("[1]", "[for _ in [1, 2] : local.a]", f"{limits.VALUE_SIZE:,} values"),
        ("[1]", "[local.a]", f"{limits.NESTING} deep"),
    ],
)
def test_locals_cannot_grow_a_value_without_end(start, step, words):
    scope = Inputs(a=Inputs().value(start))
    with pytest.raises(LimitError, match=words):
        for _ in range(200):
            scope.values["a"] = scope.value(f"try({step}, 0)")


def test_squaring_ends_at_the_largest_number():
    scope = Inputs(a=from_python(10))
    for _ in range(40):
        scope.values["a"] = scope.value("try(local.a * local.a, 1)")
    assert scope.values["a"].raw == 1


@pytest.mark.parametrize(
    "source",
    [
        "[for a in local.n : [for b in local.n : [for c in local.n : c if false]]]",
        '"%{ for a in local.n }%{ for b in local.n }%{ for c in local.n }%{ endfor ~}'
        '%{ endfor }%{ endfor }"',
        "[for a in local.n : [for b in local.n : can(b.missing)]]",
        "[for a in local.n : local.n == local.n]",
        "[for a in local.n : length(local.n[*])]",
    ],
)
def test_work_is_bounded_though_it_makes_little(source):
    with pytest.raises(LimitError, match="200,000 steps"):
        Inputs(n=from_python(list(range(1000)))).value(f"try({source}, 0)", Budget(200_000))


@pytest.mark.parametrize("times", [1, 2])
def test_a_template_that_includes_itself_is_refused(tmp_path, times):
    (tmp_path / "a.tftpl").write_text('${try(templatefile("a.tftpl", {}), "")}' * times)
    with pytest.raises(LimitError, match=f"{limits.TEMPLATE_NESTING} deep"):
        Inputs(Folder(tmp_path)).value('templatefile("a.tftpl", {})')


def test_long_numbers_count_by_their_digits():
    with pytest.raises(LimitError):
        Inputs().value("jsonencode([for a in range(1000) : [for b in range(100) : 1e3999]])")


@pytest.mark.timeout(10)
def test_looking_for_a_long_list_among_many_short_ones_is_quick():
    lists = "[for a in setproduct(range(100), range(200)) : a]"
    assert Inputs().value(f"contains({lists}, flatten({lists}))").raw is False


@pytest.mark.timeout(10)
def test_a_key_with_many_wildcards_is_matched_without_backtracking():
    pattern = parse_pattern(f'tags["{"*a" * 30}*b"]')
    assert [covers(pattern, ("tags", "a" * 60 + end)) for end in "bc"] == [True, False]


def test_a_long_run_of_unicode_classes_is_a_valid_pattern():
    assert Inputs().value(r'regex("^[\\p{L}\\p{N}]{0,1000}$", "né1")').raw == "né1"
