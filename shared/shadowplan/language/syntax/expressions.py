"""HCL's expressions, by recursive descent."""

import re

from shadowplan.language.syntax.scanner import (
    BY_LINE,
    END,
    FREE,
    HEREDOC,
    NAME,
    NEWLINE,
    NUMBER,
    STRING,
)
from shadowplan.language.syntax.templates import TemplateParser
from shadowplan.language.syntax.tree import (
    BinaryExpr,
    CallExpr,
    Conditional,
    Conversion,
    Expr,
    For,
    Keyword,
    Literal,
    ObjectOf,
    Parens,
    Splat,
    Step,
    Traversal,
    TupleOf,
    Unary,
    Variable,
)
from shadowplan.values import numbers, types
from shadowplan.values.language_value import FALSE, NULL, TRUE, Val, string

PRECEDENCE = {
    operator: level
    for level, operators in enumerate(("||", "&&", "== !=", "< <= > >=", "+ -", "* / %"), 1)
    for operator in operators.split()
}
CONSTANTS = {"true": TRUE, "false": FALSE, "null": NULL}

# Most references are only this, and one match is cheaper than a token for each part.
_DOTTED = re.compile(r"(?:\.[A-Za-z_][-0-9A-Za-z_]*+(?![^\x00-\x7f]))++")
_CONTINUES = frozenset([*PRECEDENCE, "?"])


class ExpressionParser(TemplateParser):
    def whole_expression(self) -> Expr:
        self.resume(0, FREE)
        expr = self.expression()
        if self.kind != END:
            raise self.unexpected("the end of the expression")
        return expr

    def expression(self) -> Expr:
        self.descend()
        start = self.end - len(self.token)
        expr = self._term(start)
        if self.token in _CONTINUES:
            expr = self._operations(expr, start, 1)
            if self.token == "?":
                self.advance()
                then = self.expression()
                self.close(":", self.pattern, 'the ":" of the conditional')
                otherwise = self.expression()
                expr = Conditional(self.span(start, self.last), expr, then, otherwise)
        self.depth -= 1
        return expr

    def _operations(self, left: Expr, start: int, lowest: int) -> Expr:
        """Read the operators, of precedence `lowest` or higher, that follow an operand."""
        depth = self.depth
        while (level := PRECEDENCE.get(self.token, 0)) >= lowest:
            self.descend()
            operands, operators = [left], []
            while PRECEDENCE.get(self.token) == level:
                operators.append(self.token)
                self.advance()
                operand_start = self.start
                operands.append(
                    self._operations(self._term(operand_start), operand_start, level + 1)
                )
            left = BinaryExpr(self.span(start, self.last), tuple(operands), tuple(operators))
        self.depth = depth
        return left

    def _term(self, start: int) -> Expr:
        kind, token = self.kind, self.token
        expr: Expr
        steps: list[Step] = []
        if kind == NAME:
            name = token if token.isascii() else self.checked(token)
            span = self.span(start, self.end)
            if dotted := _DOTTED.match(self.text, self.end):
                steps += dotted[0][1:].split(".")
                self.end = dotted.end()
            self.advance()
            if self.token in ("(", "::") and not dotted:
                expr = self._call(name, start)
            else:
                expr = Literal(span, CONSTANTS[name]) if name in CONSTANTS else Variable(span, name)
        elif kind == STRING:
            expr = Literal(self.span(start, self.end), string(token[1:-1]))
            self.advance()
        elif token == '"':
            expr = self.quoted()
        elif token == "[" or token == "{":
            expr = self._collection(start)
        elif kind == NUMBER:
            expr = self._number()
        elif token == "(":
            outer = self._open()
            inner = self.expression()
            self.close(")", outer)
            expr = Parens(self.span(start, self.last), inner)
        elif token == "!" or token == "-":
            self.descend()
            self.advance()
            operand = self._term(self.start)
            self.depth -= 1
            return Unary(self.span(start, self.last), token, operand)
        elif kind == HEREDOC:
            expr = self.heredoc()
        else:
            raise self.unexpected("an expression")
        if self.token == "." or self.token == "[":
            steps += self._steps()
        return Traversal(self.span(start, self.last), expr, tuple(steps)) if steps else expr

    def _open(self) -> re.Pattern[str]:
        """Step over an opening bracket, and return the pattern to go back to when it closes."""
        outer, self.pattern = self.pattern, FREE
        self.advance()
        return outer

    def _number(self) -> Expr:
        try:
            value = Val(types.NUMBER, numbers.parse(self.token))
        except types.TypeMismatch as mismatch:
            raise self.mistake(f"This is not valid: {mismatch.reason}.") from None
        span = self.span(self.start, self.end)
        self.advance()
        return Literal(span, value)

    def _steps(self) -> list[Step]:
        steps: list[Step] = []
        while self.token in (".", "["):
            if self.token == ".":
                self.advance()
                steps.append(self._old_splat() if self.token == "*" else self._after_dot())
                continue
            outer = self._open()
            if self.token == "*":
                self.advance()
                self.close("]", outer)
                self.descend()
                steps.append(Splat(tuple(self._steps())))
                self.depth -= 1
            else:
                steps.append(self.expression())
                self.close("]", outer)
        return steps

    def _old_splat(self) -> Splat:
        """Read a `.*` splat, which takes only the following steps that are written with dots."""
        each = []
        self.advance()
        while self.token == ".":
            self.advance()
            each.append(self._after_dot())
        return Splat(tuple(each))

    def _after_dot(self) -> Step:
        if self.kind != NUMBER:
            return self.name("an attribute's name")
        if "." in self.token:
            raise self.mistake("Two indexes cannot be chained with dots. Write them as [0][1].")
        return self._number()

    def _call(self, name: str, start: int) -> Expr:
        while self.token == "::":
            self.advance()
            name += "::" + self.name("a function's name")
        if self.token != "(":
            raise self.unexpected('the "(" of a function call')
        outer = self._open()
        args = self._items(")")
        expand = self.token == "..."
        if expand:
            self.advance()
        self.close(")", outer, '")"' if expand else '"," or ")"')
        span = self.span(start, self.last)
        if name in ("convert", "core::convert"):
            if len(args) == 2 and not expand:
                return Conversion(span, name, args[:1], wanted=args[1])
            return Conversion(span, name, ())
        return CallExpr(span, name, args, expand)

    def _items(self, closer: str) -> tuple[Expr, ...]:
        items = []
        while self.token != closer:
            items.append(self.expression())
            if self.token != ",":
                break
            self.advance()
        return tuple(items)

    def _collection(self, start: int) -> Expr:
        closer = "]" if self.token == "[" else "}"
        outer = self._open()
        if self.token == "for":
            return self._loop(start, closer, outer)
        if closer == "]":
            items = self._items(closer)
            self.close(closer, outer, '"," or "]"')
            return TupleOf(self.span(start, self.last), items)
        self.pattern = BY_LINE
        pairs = []
        while self.token != "}":
            pairs.append(self._pair())
            if self.token == ",":
                self.advance()
            elif self.kind != NEWLINE:
                break
            if self.kind == NEWLINE:
                self.advance()
        self.close(closer, outer, '",", a new line or "}"')
        return ObjectOf(self.span(start, self.last), tuple(pairs))

    def _pair(self) -> tuple[Expr, Expr]:
        bare, word, end = self.kind == NAME, self.token, self.end
        key = self.expression()
        if bare and self.last == end:
            key = Keyword(key.span, string(word))
        if self.token != "=" and self.token != ":":
            raise self.unexpected('"=" after the key')
        self.advance()
        return key, self.expression()

    def _loop(self, start: int, closer: str, outer: re.Pattern[str]) -> Expr:
        self.advance()
        names, collection = self.loop_header()
        self.close(":", FREE, '":" after the collection')
        key = condition = None
        if closer == "}":
            key = self.expression()
            self.close("=>", FREE, '"=>" between the key and the value')
        value = self.expression()
        grouped = key is not None and self.token == "..."
        if grouped:
            self.advance()
        if self.token == "if":
            self.advance()
            condition = self.expression()
        self.close(closer, outer)
        return For(self.span(start, self.last), *names, collection, key, value, condition, grouped)
