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
    """Case never changes the number of characters, so ß stays as it is."""
    return next((form for form in forms if len(form) == 1), character)


@function("lower", TEXT)
def lower(text: str) -> str:
    return text.lower() if text.isascii() else "".join([one.lower()[0] for one in text])


@function("upper", TEXT)
def upper(text: str) -> str:
    if text.isascii():
        return text.upper()
    return "".join([_single(one, one.upper(), one.title()) for one in text])


@function("title", TEXT)
def title(text: str) -> str:
    def parts_words(one: str) -> bool:
        return not (one.isalnum() or one == "_") if one.isascii() else one in SPACES

    pairs = zip(f" {text}", text, strict=False)
    return "".join([_single(one, one.title()) if parts_words(last) else one for last, one in pairs])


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
    if not all(one.is_wholly_known for one in lists):
        return None
    texts = [item.raw for one in lists for item in one.raw]
    if None in texts:
        at = next(at for at, one in enumerate(lists, 1) if any(item.is_null for item in one.raw))
        raise FunctionError("A list that holds null cannot be joined.", at)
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
