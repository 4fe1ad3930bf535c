"""HCL's files: arguments and blocks.

After a mistake the parser goes on only where it is sure of its place: on the next line if the
mistake was in an argument of one line, else after the top-level block.
"""

import re

from shadowplan.language.problems import SHOWN, Problems, Source, Span
from shadowplan.language.syntax.body import AttributeNode, BlockNode, Body, Entry, NativeBody
from shadowplan.language.syntax.expressions import ExpressionParser
from shadowplan.language.syntax.scanner import (
    BY_LINE,
    END,
    IDENTIFIER,
    NAME,
    NEWLINE,
    STRING,
    TOO_DEEP,
    Mistake,
)
from shadowplan.language.syntax.tree import Invalid, Literal

_EQUALS = re.compile(r" *=(?![=>])")
_NEXT_ENTRY = re.compile(rf"\s*+(?:\}}|\Z|{IDENTIFIER} *+(?:=(?![=>])|[\"{{]))")
_NEXT_BLOCK = re.compile(rf"^\}}[ \t]*\r?\n(?=(?:\s|#.*)*+^{IDENTIFIER} +[\"{{])", re.MULTILINE)
_SPANS_LINES = re.compile(r"<<|/\*")


def parse_native(source: Source, problems: Problems) -> Body:
    content = source.text.strip()
    if "\r" in content and "\n" not in content:
        # HCL takes this for one line, so an opening comment would hide all that it declares.
        message = "The lines of this file end in a lone CR. Save it with LF or CRLF."
        problems.add(Span(source, 0, 0), message)
        return NativeBody((), Span(source, 0, 0))
    return _FileParser(source, problems).file()


class _FileParser(ExpressionParser):
    def __init__(self, source: Source, problems: Problems) -> None:
        super().__init__(source, source.text)
        self.problems = problems
        self.mistakes = 0

    def file(self) -> Body:
        entries: list[Entry] = []
        seen: dict[str, AttributeNode] = {}
        self.resume(0, BY_LINE)
        while self.kind != END:
            start = self.start
            try:
                self._line(entries, seen)
            except RecursionError:
                self.problems.add(self.span(start, start), TOO_DEEP)
                break
            except Mistake as mistake:
                self._report(mistake)
                after = _NEXT_BLOCK.search(self.text, mistake.span.start)
                sure = after and not _SPANS_LINES.search(self.text, start, after.end())
                if not after or not sure or self.mistakes > SHOWN:
                    break
                self.depth = 0
                self.resume(after.end(), BY_LINE)
        return NativeBody(tuple(entries), self.span(0, 0))

    def _report(self, mistake: Mistake) -> None:
        self.mistakes += 1
        self.problems.add(mistake.span, mistake.message)

    def _line(self, entries: list[Entry], seen: dict[str, AttributeNode]) -> None:
        if self.kind != NEWLINE:
            entry = self._entry()
            if not isinstance(entry, AttributeNode) or seen.setdefault(entry.name, entry) is entry:
                entries.append(entry)
            else:
                first = seen[entry.name].span.line
                self.problems.add(
                    entry.span, f'"{entry.name}" is already set on line {first}. Remove one.'
                )
        self.advance()

    def _entry(self) -> Entry:
        name, end = self.token, self.end
        start = end - len(name)
        if self.kind == NAME and name.isascii() and (equals := _EQUALS.match(self.text, end)):
            self.end = equals.end()
        else:
            name = self.name("an argument or a block")
            if self.token != "=":
                block = self._block(name, start)
                self._expect_line_end()
                return block
        depth = self.depth
        try:
            self.advance()
            expr = self.expression()
            self._expect_line_end()
        except Mistake as mistake:
            self._skip_line(start, mistake)
            self.depth = depth
            expr = Invalid(mistake.span, mistake.message)
        return AttributeNode(name, expr, self.span(start, self.last))

    def _expect_line_end(self) -> None:
        if self.kind != NEWLINE and self.kind != END:
            raise self.unexpected("the end of the line")

    def _skip_line(self, start: int, mistake: Mistake) -> None:
        """Report a mistake and go on at the next line, or raise it if that would be a guess."""
        end = self.text.find("\n", start)
        line = self.text[start:end]
        balanced = all(
            line.count(opener) == line.count(closer) for opener, closer in ("()", "[]", "{}")
        )
        if end < mistake.span.start or not balanced or _SPANS_LINES.search(line):
            raise mistake
        if self.mistakes > SHOWN or not _NEXT_ENTRY.match(self.text, end):
            raise mistake
        self._report(mistake)
        self.resume(end, BY_LINE)

    def _block(self, type_: str, start: int) -> BlockNode:
        labels = []
        while self.token != "{":
            labels.append(self._label())
        header = self.span(start, self.last)
        self.descend()
        self.advance()
        entries: list[Entry] = []
        if self.kind == NEWLINE:
            seen: dict[str, AttributeNode] = {}
            while self.token != "}" and self.kind != END:
                self._line(entries, seen)
        elif self.kind == NAME:
            entries.append(self._only_argument())
        self._close_block(header)
        return BlockNode(type_, tuple(labels), NativeBody(tuple(entries), header), header)

    def _close_block(self, header: Span) -> None:
        if self.kind == END:
            raise Mistake(header, 'This block has no closing "}". Add one.')
        self.close("}", BY_LINE, '"}", since a block on one line holds one argument at most')
        self.depth -= 1

    def _only_argument(self) -> AttributeNode:
        start = self.start
        name = self.name("an argument")
        self.close("=", BY_LINE, '"=", since a block on one line cannot hold another')
        expr = self.expression()
        return AttributeNode(name, expr, self.span(start, self.last))

    def _label(self) -> str:
        if self.kind == STRING:
            label = self.token[1:-1]
            self.advance()
            return label
        if self.token != '"':
            return self.name('"=" for an argument, or "{" for a block')
        quoted = self.quoted()
        if not isinstance(quoted, Literal):
            raise Mistake(quoted.span, "A label is plain text. It cannot hold ${ } or %{ }.")
        return str(quoted.value.raw)
