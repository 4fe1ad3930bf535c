import base64
import json
import random
import re
import shutil
from decimal import Decimal
from pathlib import Path

import bcrypt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from shadowplan.language.failures import EvalError
from shadowplan.language.functions import built_in_functions, function_names
from shadowplan.language.problems import ConfigError
from shadowplan.values.bridge import to_wire
from shadowplan.values.language_value import string
from shadowplan.values.types import type_to_json
from shadowplan.values.wire_value import number
from tests.language.differential import compare, grammar, judge
from tests.language.differential.world import CASES, Folder, Inputs
from tests.support.tofu import Tofu

EXPRESSIONS = json.loads((CASES / "expressions.json").read_text(), parse_float=Decimal)
COMPARED = Path(grammar.__file__).with_name("rare.txt").read_text().splitlines()
COMPARED += grammar.expressions(seed=0, count=600)


def known_part(val):
    if isinstance(val.raw, dict):
        return {key: known_part(one) for key, one in val.raw.items() if one.is_known}
    if isinstance(val.raw, tuple):
        return [known_part(one) for one in val.raw]
    if val.type.kind == "number" and val.is_known and not val.is_null:
        return number(to_wire(val, val.type))
    return val.raw if val.is_known else None


def unknown_part(val):
    """As a plan's JSON has it."""
    if isinstance(val.raw, dict):
        members = {key: unknown_part(one) for key, one in val.raw.items()}
        return {key: one for key, one in members.items() if one is not False}
    return (
        [unknown_part(one) for one in val.raw] if isinstance(val.raw, tuple) else not val.is_known
    )


@pytest.mark.parametrize("case", EXPRESSIONS, ids=lambda case: case["expr"][:60])
def test_a_recorded_expression_gives_opentofus_answer(case):
    if case.get("error"):
        with pytest.raises((ConfigError, EvalError)):
            Inputs().value(case["expr"] + "\n")
        return
    val = Inputs().value(case["expr"] + "\n")
    assert known_part(val) == case["value"]
    if "type" in case:
        assert type_to_json(val.type) == case["type"]
    else:
        assert val.is_wholly_known if not case["unknown"] else unknown_part(val) == case["unknown"]
        assert val.has_sensitive == case["sensitive"]


def test_generated_expressions_and_rare_ones_give_opentofus_answers(tmp_path):
    shutil.copytree(CASES / "fixtures", tmp_path / "fixtures")
    assert compare.differences(tmp_path, COMPARED) == []


def test_we_have_every_function_that_opentofu_lists(tmp_path):
    listed = Tofu(tmp_path, tmp_path).run("metadata", "functions", "-json").stdout
    names = json.loads(listed)["function_signatures"]
    assert {name.removeprefix("core::") for name in names} == function_names()
    assert Inputs().value('core::upper("a")').raw == "A"
    for name, function in built_in_functions().items():
        theirs = names[name]
        fixed, variadic = len(theirs.get("parameters", ())), "variadic_parameter" in theirs
        assert (len(function.params), bool(function.rest)) == (fixed, variadic), name


def test_every_function_is_compared_with_opentofu():
    sources = [case["expr"] for case in EXPRESSIONS] + COMPARED
    called = set(re.findall(r"(\w+)\(", " ".join(sources)))
    assert function_names() - called == {"rsadecrypt"}


def gzip_inputs(chance, sizes):
    words = ["".join(chance.choices("abcdefgh \n", k=chance.randint(1, 12))) for _ in range(300)]
    wide = [
        chr(one) for one in (*range(1, 128), *range(0x4E00, 0x9000, 37), *range(0xA1, 0x2B0, 3))
    ]
    for size in sizes:
        yield "".join(chance.choices(words, k=size))[:size]
        yield "".join(chance.choices(wide, k=size // 3))
        yield "".join(chance.choice("ab") * chance.randint(1, 400) for _ in range(size))[:size]
        yield "".join(chance.choices(wide[:127], [0.6**n for n in range(127)], k=size // 4))


def test_base64gzip_gives_opentofus_very_bytes(tmp_path):
    texts = list(gzip_inputs(random.Random(1), [0, 3, 9, 40, 300, 5000, 70_000]))
    for at, text in enumerate(texts):
        (tmp_path / f"{at}.txt").write_bytes(text.encode())
    sources = [f'base64gzip(file("{at}.txt"))' for at in range(len(texts))]
    ours = [Inputs(Folder(tmp_path)).value(source) for source in sources]
    assert ours == judge.answers(tmp_path, {}, sources)


def test_impure_functions_are_unknown_in_a_plan_and_made_in_an_apply():
    source = '[timestamp(), uuid(), bcrypt(sensitive("pw"), 4)]'
    assert not any(one.is_known for one in Inputs().value(source).raw)
    now, unique, hashed = Inputs(Folder(applying=True)).value(source).raw
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", now.raw)
    assert re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", unique.raw)
    assert hashed.raw.startswith("$2a$04$") and bcrypt.checkpw(b"pw", hashed.raw.encode())
    assert hashed.is_sensitive


@pytest.mark.parametrize("form", ["TraditionalOpenSSL", "PKCS8", "OpenSSH"])
def test_rsadecrypt_reads_each_form_of_key_and_refuses_the_wrong_key(form):
    right, wrong = (rsa.generate_private_key(65537, 1024) for _ in range(2))
    sealed = base64.b64encode(right.public_key().encrypt(b"password", padding.PKCS1v15())).decode()

    def opened(key):
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            getattr(serialization.PrivateFormat, form),
            serialization.NoEncryption(),
        )
        return Inputs(key=string(pem.decode())).value(f'rsadecrypt("{sealed}", local.key)').raw

    assert opened(right) == "password"
    with pytest.raises(EvalError, match="does not decrypt"):
        opened(wrong)
