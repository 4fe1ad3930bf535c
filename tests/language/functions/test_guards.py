import base64
import gzip
from itertools import product

import pytest

from shadowplan.language.failures import EvalError, LimitError
from shadowplan.language.functions import function_names
from shadowplan.language.limits import Budget
from shadowplan.values.bridge import from_python
from shadowplan.values.language_value import string
from tests.language.differential.world import Folder, Inputs

LARGE = {
    "text": "a\n" * 20_000,
    "items": ["x"] * 1000,
    "bomb": base64.b64encode(gzip.compress(bytes(20_000_000))).decode(),
    "laughs": "a0: &a0 [x, x]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
}


@pytest.mark.parametrize(
    "source",
    [
        "setproduct(local.items, local.items, local.items, local.items)",
        'format("%999999999999s", "a")',
        'format("%.999999999999f", 1)',
        'formatlist("%99999s", local.items)',
        "join(local.text, local.items)",
        'replace(local.text, "", local.text)',
        'replace(local.text, "/a/", local.text)',
        'replace(local.text, "/(?s).*/", replace(local.text, "a", "$0"))',
        "indent(999999999999, local.text)",
        "yamldecode(local.laughs)",
        "base64gunzip(local.bomb)",
        'bcrypt("a", 31)',
        "[for one in local.items : range(1024)]",
    ],
)
def test_a_function_is_refused_before_it_makes_too_much(source):
    scope = Inputs(**{name: from_python(one) for name, one in LARGE.items()})
    with pytest.raises(LimitError):
        scope.value(f"try({source}, 0)", Budget(500_000))


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ('tonumber("1e999999999")', "Cannot convert"),
        ('jsondecode("1e999999999")', "ordinary size"),
        ('yamldecode("1e999999999")', "ordinary size"),
        ('parseint(replace(local.text, "\\n", ""), 16)', "ordinary size"),
        ('jsondecode(replace(local.text, "a", "["))', "too deep"),
        ('yamldecode(replace(local.text, "a", "["))', "too deep"),
        ("range(0, 1, 0)", "at most 1024"),
        ("pow(-1, 0.5)", "not a number"),
        ('lookup({a = 1}, "b")', 'no key "b"'),
    ],
)
def test_an_absurd_argument_gets_a_plain_error(source, said):
    with pytest.raises(EvalError, match=said):
        Inputs(text=string(LARGE["text"])).value(source)


def test_a_glob_cannot_backtrack_for_ever(tmp_path):
    (tmp_path / ("a" * 200)).touch()
    assert Inputs(Folder(tmp_path)).value(f'fileset(".", "{"*a" * 50}b")').raw == ()


def test_no_function_quotes_a_secret_or_raises_a_foreign_error():
    secrets = ['"/(hunter2$${hunter2}%[*hunter2/"', '{hunter2 = ["hunter2", null]}', "7654321.5"]
    pool = [*(f"sensitive({one})" for one in secrets), '"a"', "1"]
    failures = 0
    for name, count in product(sorted(function_names()), (1, 2, 3)):
        for args in product(pool, repeat=count):
            try:
                Inputs().value(f"{name}({', '.join(args)})")
            except EvalError as error:
                failures += 1
                assert "hunter2" not in error.message and "7654321" not in error.message
                if "The function takes" in error.message:
                    break
    assert failures > 1000
