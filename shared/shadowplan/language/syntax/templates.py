"""Quoted strings, heredocs and template files.

A template is first a flat list of pieces: text, a line at a time, and what `${ }` and `%{ }` hold.
`~` strips only the piece beside it, and `<<-` measures indentation after that.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from shadowplan.language.problems import Span, near
from shadowplan.language.syntax.scanner import FREE, Mistake, Scanner
from shadowplan.language.syntax.tree import (
    Conditional,
    Expr,
    For,
    Join,
    Literal,
    Template,
    Wrapped,
)
from shadowplan.values.language_value import string

SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_SIGILS = r"\$\$\{|%%\{|[$%](?!\{)"
_QUOTED = re.compile(rf'(?:[^"\\$%\r\n]++|\\[^\r\n]|{_SIGILS})*+')
_LINE = re.compile(rf"(?:[^$%\n]++|{_SIGILS})*+\n?")
_ESCAPE = re.compile(r"\$\$\{|%%\{|\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")
_ESCAPED = {"\\n": "\n", "\\r": "\r", "\\t": "\t", '\\"': '"', "\\\\": "\\"}
_ESCAPED |= {"$${": "${", "%%{": "%{"}
_KEYWORDS = ("if", "else", "endif", "for", "endfor")


@dataclass(slots=True)
class _Directive:
    keyword: str
    span: Span
    expr: Expr | None = None
    names: tuple[str, str] = ("", "")


_Piece = str | Expr | _Directive
_Ranges = list[tuple[int, int]]


class TemplateParser(Scanner, ABC):
    @abstractmethod
    def expression(self) -> Expr: ...

    def loop_header(self) -> tuple[tuple[str, str], Expr]:
        """Read what follows `for`, and return the iterators' names and the collection."""
        names = "", self.name('a name after "for"')
        if self.token == ",":
            self.advance()
            names = names[1], self.name("a second name")
        if self.token != "in":
            raise self.unexpected('"in"')
        self.advance()
        return names, self.expression()

    def quoted(self) -> Expr:
        start, position, outer, text = self.start, self.end, self.pattern, self.text
        pieces: list[_Piece] = []
        ranges: _Ranges = []
        strip = False
        while True:
            end = _QUOTED.match(text, position).end()  # type: ignore[union-attr]
            if end > position:
                piece = self._unescaped(position, end)
                ranges.append((position, end))
                pieces.append(piece.lstrip(SPACES) if strip else piece)
            if text.startswith('"', end):
                break
            if not text.startswith(("${", "%{"), end):
                raise Mistake(
                    self.span(start, end),
                    "This string has no closing quote on its line. Add one; for several lines, "
                    "use \\n or a heredoc.",
                )
            position, strip = self._sequence(end, pieces)
        self.resume(end + 1, outer)
        return self._assemble(pieces, self.span(start, end + 1), ranges)

    def heredoc(self) -> Expr:
        start, opener, outer = self.start, self.token, self.pattern
        marker = opener.lstrip("<-").rstrip("\r\n")
        self.checked(marker)
        pieces, ranges, end = self._lines(self.end, marker)
        if end < 0:
            raise Mistake(
                self.span(start, start + len(opener)),
                "This heredoc has no end. Put its name on a line of its own, and end that line.",
            )
        if opener[2] == "-":
            _dedent(pieces)
        self.resume(end, outer)
        return self._assemble(pieces, self.span(start, end), ranges)

    def bare_template(self) -> Expr:
        pieces, ranges, _ = self._lines(0, None)
        return self._assemble(pieces, self.span(0, len(self.text)), ranges)

    def _lines(self, position: int, marker: str | None) -> tuple[list[_Piece], _Ranges, int]:
        """Read lines up to a heredoc's marker.

        Return the pieces, the ranges of plain text, and where the marker ends, which is -1 if the
        text ends first.
        """
        pieces: list[_Piece] = []
        ranges: _Ranges = []
        text, strip = self.text, False
        while position < len(text):
            line = _LINE.match(text, position)[0]  # type: ignore[index]
            if not line:
                position, strip = self._sequence(position, pieces)
                continue
            if line[-1] == "\n" and line.strip(SPACES) == marker and text[position - 1] == "\n":
                return pieces, ranges, position + len(line) - 1
            ranges.append((position, position + len(line)))
            position += len(line)
            line = line.replace("$${", "${").replace("%%{", "%{")
            pieces.append(line.lstrip(SPACES) if strip else line)
            strip = False
        return pieces, ranges, -1

    def _sequence(self, start: int, pieces: list[_Piece]) -> tuple[int, bool]:
        """Read one `${ }` or `%{ }`. Return where it ends, and whether it strips what follows."""
        strips = self.text.startswith("~", start + 2)
        if strips and pieces and isinstance(pieces[-1], str):
            pieces[-1] = pieces[-1].rstrip(SPACES)
        self.resume(start + 2 + strips, FREE)
        pieces.append(self.expression() if self.text[start] == "$" else self._directive(start))
        if self.token not in ("}", "~}"):
            sigil = self.text[start]
            mistake = self.unexpected(f'the "}}" that closes "{sigil}{{"')
            mistake.message += f' To keep the text as it is, write "{sigil}{sigil}{{".'
            raise mistake
        return self.end, self.token == "~}"

    def _directive(self, start: int) -> _Directive:
        span = self.span(start, self.end)
        keyword = self.name('if, else, endif, for or endfor after "%{"')
        if keyword == "if":
            return _Directive(keyword, span, self.expression())
        if keyword == "for":
            names, collection = self.loop_header()
            return _Directive(keyword, span, collection, names)
        if keyword not in _KEYWORDS:
            hint = near(keyword, _KEYWORDS) or ' To keep the text as it is, write "%%{".'
            raise Mistake(span, f"A directive is if, else, endif, for or endfor.{hint}")
        return _Directive(keyword, span)

    def _unescaped(self, start: int, end: int) -> str:
        def meaning(found: re.Match[str]) -> str:
            if found[0] in _ESCAPED:
                return _ESCAPED[found[0]]
            code = int(found[0][2:] or "-1", 16)
            if 0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF:
                return chr(code)
            raise Mistake(
                self.span(start + found.start(), start + found.end()),
                'This escape is not valid. Use \\n, \\r, \\t, \\", \\uNNNN or \\UNNNNNNNN, and '
                "\\\\ for a backslash.",
            )

        written = self.text[start:end]
        return _ESCAPE.sub(meaning, written) if "\\" in written or "{" in written else written

    def _assemble(self, pieces: list[_Piece], span: Span, ranges: _Ranges) -> Expr:
        self._ranges = ranges
        if len(pieces) == 1 and isinstance(pieces[0], Expr):
            return Wrapped(span, pieces[0])
        template, stray = self._until_directive(iter(pieces), span)
        if stray:
            raise Mistake(stray.span, f'Nothing is open for this "{stray.keyword}". Remove it.')
        return template

    def _until_directive(
        self, pieces: Iterator[_Piece], span: Span
    ) -> tuple[Expr, _Directive | None]:
        """Build the template up to the first closing directive, and return both."""
        parts: list[Expr] = []
        texts: list[str] = []
        closer = None
        for piece in pieces:
            if isinstance(piece, str):
                texts.append(piece)
                continue
            if isinstance(piece, _Directive):
                if piece.expr is None:
                    closer = piece
                    break
                piece = self._controlled(piece, piece.expr, pieces)
            if texts:
                parts.append(Literal(span, string("".join(texts)), self._ranges))
                texts.clear()
            parts.append(piece)
        rest = Literal(span, string("".join(texts)), self._ranges)
        if not parts:
            return rest, closer
        if texts:
            parts.append(rest)
        return Template(span, tuple(parts)), closer

    def _controlled(self, opener: _Directive, head: Expr, pieces: Iterator[_Piece]) -> Expr:
        """Build an `if` or a `for` directive, with all that lies before its end."""
        span = opener.span
        self.descend()
        inside, closer = self._until_directive(pieces, span)
        otherwise: Expr = Literal(span, string(""))
        if opener.keyword == "if" and closer and closer.keyword == "else":
            otherwise, closer = self._until_directive(pieces, span)
        self.depth -= 1
        if closer is None or closer.keyword != f"end{opener.keyword}":
            raise Mistake(span, f'This "{opener.keyword}" needs its %{{ end{opener.keyword} }}.')
        if opener.keyword == "if":
            return Conditional(span, head, inside, otherwise)
        return Join(span, For(span, *opener.names, head, None, inside))


def _dedent(pieces: list[_Piece]) -> None:
    """Take the common indentation off. Blank lines do not count, and stay as they are."""
    indents: dict[int, int] = {}
    fresh = True
    for index, piece in enumerate(pieces):
        if not isinstance(piece, str):
            if fresh:
                return
            continue
        rest = piece.lstrip(SPACES)
        if fresh and (rest or not piece.endswith("\n")):
            indents[index] = len(piece) - len(rest)
        fresh = piece.endswith("\n")
    common = min(indents.values(), default=0)
    for index in indents:
        pieces[index] = str(pieces[index])[common:]
