"""Strings. A length or an offset counts what a reader sees as one character."""

from collections.abc import Sequence

from shadowplan.language.functions.declare import (
    INT,
    STRING_LIST,
    STRINGS,
    TEXT,
    FunctionError,
    Param,
    function,
    strings,
)
from shadowplan.language.functions.host import Host
from shadowplan.language.syntax.templates import SPACES
from shadowplan.values.language_value import Val
from shadowplan.values.types import BOOL, STRING


def graphemes(text: str) -> Sequence[str]:
    if text.isascii() and "\r\n" not in text:
        return text
    import regex

    # OpenTofu has Unicode 15.0, where Indic consonants do not yet join into one cluster.
    pieces = regex.split(r"(?<!\p{GCB=Prepend})(?=\p{InCB=Consonant})", text)
    return [cluster for piece in pieces for cluster in regex.findall(r"\X", piece)]


def length_of(text: str) -> int:
    return len(graphemes(text))


def _single(character: str, *forms: str) -> str:
    """Return the first form that is one character, or else the character itself.

    A change of case never changes the number of characters, so ß stays as it is.
    """
    return next((form for form in forms if len(form) == 1), character)


@function("lower", TEXT)
def lower(text: str) -> str:
    return text.lower() if text.isascii() else "".join([character.lower()[0] for character in text])


@function("upper", TEXT)
def upper(text: str) -> str:
    if text.isascii():
        return text.upper()
    return "".join([_single(character, character.upper(), character.title()) for character in text])


@function("title", TEXT)
def title(text: str) -> str:
    def parts_words(character: str) -> bool:
        if character.isascii():
            return not (character.isalnum() or character == "_")
        return character in SPACES

    characters = [
        _single(character, character.title()) if parts_words(previous) else character
        for previous, character in zip(f" {text}", text, strict=False)
    ]
    return "".join(characters)


@function("strrev", TEXT)
def strrev(text: str) -> str:
    return "".join(graphemes(text)[::-1])


@function("substr", TEXT, INT, INT)
def substr(text: str, offset: int, length: int) -> str:
    rest = graphemes(text)[offset:]
    # From the end, OpenTofu takes a length of 0 to mean all that is left.
    return "".join(rest if length < 0 or (offset < 0 and not length) else rest[:length])


@function("join", TEXT, rest=STRINGS, least=2, hosted=True)
def join(host: Host, separator: str, *lists: Val) -> str | None:
    if not all(val.is_wholly_known for val in lists):
        return None
    texts = []
    for argument, val in enumerate(lists, 1):
        items = [item.raw for item in val.raw]
        if None in items:
            raise FunctionError("A list that holds null cannot be joined.", argument)
        texts += items
    host.spend(len(separator) * len(texts) >> 4)
    return separator.join(texts)


@function("split", TEXT, TEXT, returns=STRING_LIST, hosted=True)
def split(host: Host, separator: str, text: str) -> Val:
    host.spend(text.count(separator))
    return strings(text.split(separator) if separator else text)


@function("indent", INT, TEXT, hosted=True)
def indent(host: Host, spaces: int, text: str) -> str:
    if spaces < 0:
        raise FunctionError("The number of spaces must not be negative.", 0)
    host.spend(spaces * (text.count("\n") + 1) >> 4)
    return text.replace("\n", "\n" + " " * spaces)


@function("chomp", TEXT)
def chomp(text: str) -> str:
    return text.rstrip("\r\n")


@function("trimspace", TEXT)
def trimspace(text: str) -> str:
    return text.strip(SPACES)


@function("trim", TEXT, TEXT)
def trim(text: str, characters: str) -> str:
    return text.strip("".join(set(characters)))


function("trimprefix", TEXT, TEXT)(str.removeprefix)
function("trimsuffix", TEXT, TEXT)(str.removesuffix)
function("endswith", TEXT, TEXT, returns=BOOL)(str.endswith)
function("strcontains", TEXT, TEXT, returns=BOOL, nullable=True)(str.__contains__)


@function("startswith", Param(STRING, unknown=True), TEXT, returns=BOOL)
def startswith(val: Val, prefix: str) -> bool | None:
    known: str = val.raw if val.is_known else val.raw.prefix
    if val.is_known or len(known.encode()) >= len(prefix.encode()):
        return known.startswith(prefix)
    return None
