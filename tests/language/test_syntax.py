import codecs
import json

import pytest

from shadowplan.language.problems import ConfigError, Problems
from shadowplan.language.syntax import decode_text, parse_file
from tests.fuzz import language
from tests.language.differential.world import CASES

SYNTAX = json.loads((CASES / "syntax.json").read_text())


def mistakes(text, name="main.tf"):
    problems = Problems()
    parse_file(name, text, problems)
    return problems.errors


@pytest.mark.parametrize("case", SYNTAX, ids=lambda case: case["name"])
def test_a_file_parses_if_opentofu_parses_it(case):
    assert (not mistakes(case["text"])) == case["valid"]


def test_every_mistake_of_a_file_is_told_with_its_line():
    text = 'a = 1 +\nb = 2\nc {\n  d = *\n}\ne = "\\q"\n'
    assert [(one.file, one.line) for one in mistakes(text)] == [("main.tf", n) for n in (1, 4, 6)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_text_opens_as_editors_save_it(encoding):
    mark = {"utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}.get(encoding, b"")
    assert decode_text(mark + 'a = "é"'.encode(encoding), "main.tf") == 'a = "é"'


def test_other_bytes_are_refused_with_their_line():
    with pytest.raises(ConfigError, match=r"main.tf:2: .*Save the file as UTF-8"):
        decode_text('a = 1\nb = "é"'.encode("latin-1"), "main.tf")


def test_the_fuzzer_meets_only_our_own_errors():
    assert {language.attempt(seed) for seed in range(400)} == {True, False}
