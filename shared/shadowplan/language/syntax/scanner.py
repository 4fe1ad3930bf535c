"""HCL's tokens, read one at a time.

There is one token of lookahead, so a parser sets `pattern` before it steps over a bracket, and
never steps into a string: templates are read from the text itself.
"""

import re

from shadowplan.language import limits
from shadowplan.language.problems import Source, Span
from shadowplan.values.wire_value import text as normalized

NAME, SYMBOL, NEWLINE, STRING, NUMBER, HEREDOC, END, OTHER = range(1, 9)

# Any character beyond ASCII passes here, and `Scanner.name` checks it. The classes name what they
# leave out, since a range up to U+10FFFF takes `re` milliseconds to compile.
IDENTIFIER = r"[^\x00-@\[-^`{-\x7f][^\x00-,./:-@\[-^`{-\x7f]*+"
TOO_DEEP = f"This is nested more than {limits.NESTING} deep, which is the limit. Use locals."

_BLOCK_COMMENT = r"/\*(?s:.*?)\*/"
_GAP = rf"[ \t\n]*+(?:(?:\r\n|(?:#|//)[^\n]*+|{_BLOCK_COMMENT})[ \t\n]*+)*+"
_TOKENS = (
    rf"(?:({IDENTIFIER})"
    r"|([][{}(),?*%+-]|=[=>]?|\.(?:\.\.)?|::?|[!>]=?|<(?!<)=?|&&|\|\||~\}|/(?![*/])|\"(?!PLAIN))"
    rf"|((?:\r?\n|(?:#|//)[^\n]*+){_GAP})"
    r'|("PLAIN)'
    r"|([0-9](?:\.*+(?:[0-9]|[eE][-+]?[0-9]))*+)"
    rf"|(<<-?{IDENTIFIER}\r?\n)"
    r"|(\Z)|((?s:.)))"
).replace("PLAIN", r'[^"\\$%\r\n]*+"')
BY_LINE = re.compile(rf"[ \t]*+(?:{_BLOCK_COMMENT}[ \t]*+)*+{_TOKENS}")
FREE = re.compile(_GAP + _TOKENS)

_STRAYS = {
    "'": 'Single quotes are not valid. Write strings in double quotes (").',
    ";": "A semicolon is not valid. Put each argument on its own line.",
    "/": 'This comment has no end. Close it with "*/".',
    "<": "A heredoc starts with <<NAME or <<-NAME, and then the line ends.",
    "&": 'There is no "&" operator. Write "&&".',
    "|": 'There is no "|" operator. Write "||".',
    "\\": "A backslash is valid only in a string. Quotes inside ${ } need none.",
    "$": 'A "$" is valid only in a string. Write the expression without ${ }.',
}


class Mistake(Exception):
    def __init__(self, span: Span, message: str) -> None:
        self.span = span
        self.message = message


class Scanner:
    def __init__(self, source: Source, text: str) -> None:
        self.source = source
        self.text = text
        self.pattern = FREE
        self.kind = END
        self.token = ""
        self.end = 0
        self.last = 0  # Where the token before this one ended.
        self.depth = 0

    def span(self, start: int, end: int) -> Span:
        return Span(self.source, start, end)

    @property
    def start(self) -> int:
        return self.end - len(self.token)

    def advance(self) -> None:
        self.last = self.end
        found: re.Match[str] = self.pattern.match(self.text, self.end)  # type: ignore[assignment]
        self.kind = kind = found.lastindex or END
        self.token = found[kind]
        self.end = found.end()

    def resume(self, position: int, pattern: re.Pattern[str]) -> None:
        self.end, self.pattern = position, pattern
        self.advance()

    def name(self, expected: str) -> str:
        if self.kind != NAME:
            raise self.unexpected(expected)
        name = self.token if self.token.isascii() else self.checked(self.token)
        self.advance()
        return name

    def checked(self, name: str) -> str:
        """Return a name in normal form, or raise `Mistake` if it has a character that names may
        not.
        """
        if name.replace("-", "_").isidentifier():
            return normalized(name)
        for character in name:
            if character != "-" and not f"_{character}".isidentifier():
                raise self.mistake(_invalid(character))
        raise self.mistake(_invalid(name[0]))

    def close(self, bracket: str, outer: re.Pattern[str], expected: str = "") -> None:
        """Step over an expected symbol, and read what follows it with the pattern `outer`."""
        if self.token != bracket:
            raise self.unexpected(expected or f'"{bracket}"')
        self.pattern = outer
        self.advance()

    def descend(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self.mistake(TOO_DEEP)

    def mistake(self, message: str) -> Mistake:
        start = self.last if self.kind == END else self.start
        return Mistake(self.span(start, max(start, self.end)), message)

    def unexpected(self, expected: str) -> Mistake:
        """Make the error for an unexpected token.

        It quotes no name or string, which may be secret.
        """
        if self.kind == OTHER:
            return self.mistake(_STRAYS.get(self.token) or _invalid(self.token))
        if self.kind == NAME:
            self.checked(self.token)
        found = {NAME: "a name", NEWLINE: "the end of the line", NUMBER: "a number"}.get(self.kind)
        if self.kind == SYMBOL and self.token != '"':
            found = f'"{self.token}"'
        found = "the end of the text" if self.kind == END else found or "a string"
        return self.mistake(f"Expected {expected}, but found {found}.")


def _invalid(character: str) -> str:
    return f"The character U+{ord(character):04X} is not valid here. Remove or replace it."
