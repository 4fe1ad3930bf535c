import codecs
import json

import pytest

from shadowplan.language.problems import ConfigError, Problems
from shadowplan.language.static import literal
from shadowplan.language.syntax import BodySchema, decode_text, parse_file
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


def test_json_may_repeat_a_key_for_a_block_but_not_in_a_value():
    problems = Problems()
    body = parse_file("a.tf.json", '{"p": {"v": {"k": [], "k": []}}, "p": {}}', problems)
    first, _ = body.content(BodySchema(blocks={"p": ()}), problems).blocks
    assert not problems and mistakes('{"k": 1, "k": 2}', "a.tf.json")
    assert literal(first.body.just_attributes(problems)["v"].expr, problems) is None
    assert "Two keys" in str(problems.error())


def test_every_mistake_of_a_file_is_told_with_its_line():
    text = 'a = 1 +\nb = 2\nc {\n  d = *\n}\ne = "\\q"\n'
    assert [(one.file, one.line) for one in mistakes(text)] == [("main.tf", n) for n in (1, 4, 6)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_text_opens_as_editors_save_it(encoding):
    mark = {"utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}.get(encoding, b"")
    assert decode_text(mark + 'a = "é"'.encode(encoding), "main.tf") == 'a = "é"'


@pytest.mark.parametrize("name", ["main.tf", "prod.tfvars"])
@pytest.mark.parametrize("text", ["# prod\ra = 1\r", "// prod\ra = 1\r\n", "a = 1\rb = 2"])
def test_lone_carriage_returns_cannot_turn_a_file_into_one_comment(name, text):
    (found,) = mistakes(text, name)
    assert (found.file, found.line) == (name, 1) and "Save it with LF or CRLF" in found.message
    assert mistakes(text.replace("\r\n", "\r").replace("\r", "\r\n"), name) == []


def test_as_in_opentofu_a_comment_may_hold_any_bytes():
    data = '# café\n/* é */\na = "x${/* é */ 1}" // ü\n'.encode("latin-1")
    assert mistakes(decode_text(data, "main.tf")) == []


@pytest.mark.parametrize("line", ['b = "é"', "b = <<E\ré\nE", 'b "é" {}', 'b = {"é" = "${1}é"}'])
def test_elsewhere_bytes_that_are_not_utf_8_are_refused_with_their_line(line):
    data = f"a = 1\n{line}\n".replace("\r", "\n").encode("latin-1")
    found = mistakes(decode_text(data, "main.tf"))[0]
    assert (found.line, found.message[:22]) == (2 + ("<<" in line), "This is not UTF-8 text")
    with pytest.raises(ConfigError, match=r"main.tf.json:\d: .*Save the file as UTF-8"):
        decode_text(data, "main.tf.json")


def test_the_fuzzer_meets_only_our_own_errors():
    assert {language.attempt(seed) for seed in range(400)} == {True, False}
