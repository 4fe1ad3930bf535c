"""From bytes to text, and from text or Python data to a tree."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shadowplan.encoding import as_text
from shadowplan.language.problems import NOWHERE, ConfigError, Problems, Source, Span
from shadowplan.language.syntax.body import BlockNode, Body, DocumentBody, NativeBody, objects_in
from shadowplan.language.syntax.documents import NOT_TEXT, SURROGATE, PythonReader, read_json
from shadowplan.language.syntax.expressions import ExpressionParser
from shadowplan.language.syntax.native import parse_native
from shadowplan.language.syntax.scanner import TOO_DEEP, Mistake
from shadowplan.language.syntax.tree import Expr, Literal
from shadowplan.language.syntax.walk import walk

_NOT_UTF_8 = "This is not UTF-8 text. Save the file as UTF-8."
_NATIVE_ENDINGS = (".tf", ".tofu", ".tfvars", ".hcl", ".tfrc", "terraformrc", "tofurc")
_DOCUMENT_ENDINGS = (".json", ".yaml", ".yml")


def decode_text(data: bytes, name: str) -> str:
    """Decode a file as UTF-8. HCL may have any bytes in a comment, so `parse_file` judges those."""
    try:
        return as_text(data, "surrogateescape" if _is_native(name) else "strict")
    except UnicodeDecodeError as error:
        before = "\n" * data.count(b"\n", 0, error.start)
        span = Span(Source(name, before, quotable=False), len(before), len(before))
        raise ConfigError.at(span, _NOT_UTF_8) from None


def _is_native(name: str) -> bool:
    return name.lower().endswith(_NATIVE_ENDINGS)


def parse_file(
    name: str, text: str, problems: Problems, quote: bool = True, anchors: bool = True
) -> Body:
    """Parse a file in the syntax that its name implies. No name is JSON, and an odd ending YAML.

    Without `quote`, no message shows the text. With `anchors`, YAML's top-level keys that start
    with `x-` are left out.
    """
    source = Source(name, text.lstrip("\ufeff"), quote, _is_native(name))
    return _parse_source(source, problems, anchors=anchors)


def _parse_source(source: Source, problems: Problems, *, anchors: bool) -> Body:
    name, start = source.name, Span(source, 0, 0)
    try:
        if source.native:
            return _native(source, problems)
        _check_text(source)
        if not name or name.lower().endswith(".json"):
            return _top_level(read_json(source, problems), start, problems)
        from shadowplan.language.syntax.yaml_reader import read_yaml

        tree = read_yaml(source, problems)
        items = _top_level(tree, start, problems).items if tree else ()
        if anchors:
            items = tuple((key, value) for key, value in items if not key.text.startswith("x-"))
        return DocumentBody(items, start, yaml=True, written=tree is not None)
    except Mistake as mistake:
        problems.add(mistake.span, mistake.message)
        return NativeBody((), start)


def parse_variable_file(name: str, text: str, problems: Problems) -> Body:
    """Parse a variable file, whose text no message may show.

    As in OpenTofu, one with an odd ending is HCL. It may also be JSON or YAML, as a pipe may be.
    """
    if _is_native(name) or name.lower().endswith(_DOCUMENT_ENDINGS):
        return parse_file(name, text, problems, quote=False, anchors=False)
    as_hcl, as_document = Problems(), Problems()
    body = _parse_source(Source(name, text.lstrip("\ufeff"), False, True), as_hcl, anchors=False)
    if not as_hcl:
        return body
    document = parse_file(name, text, as_document, quote=False, anchors=False)
    if not as_document:
        return document
    problems.extend(as_hcl.errors)
    return body


def _native(source: Source, problems: Problems) -> Body:
    """Parse HCL, and report bytes that are not UTF-8 unless they are in a comment."""
    if source.text.isascii() or not SURROGATE.search(source.text):
        return parse_native(source, problems)
    written, source.text = source.text, SURROGATE.sub("\ufffd", source.text)
    body = parse_native(source, problems)
    texts = [
        expr.span
        for expr in walk(body)
        if isinstance(expr, Literal) and "\ufffd" in str(expr.value.raw)
    ]
    for span in [*texts, *_headers(body)]:
        if found := SURROGATE.search(written, span.start, span.end):
            problems.add(Span(source, *found.span()), _NOT_UTF_8)
    return body


def _headers(body: Body) -> Iterator[Span]:
    for entry in body.entries():
        if isinstance(entry, BlockNode):
            yield from (entry.span, *_headers(entry.body))


def _top_level(tree: Expr, start: Span, problems: Problems) -> DocumentBody:
    objects = objects_in(tree, problems)
    items = tuple(item for members in objects for item in members.items)
    return DocumentBody(items, start, written=bool(objects))


def body_of(data: Mapping[str, Any], problems: Problems) -> Body:
    try:
        return _top_level(PythonReader().node(data), NOWHERE, problems)
    except Mistake as mistake:
        problems.add(mistake.span, mistake.message)
        return NativeBody((), NOWHERE)


def expression_of(data: object) -> Expr:
    try:
        return PythonReader().node(data)
    except Mistake as mistake:
        raise ConfigError.at(mistake.span, mistake.message) from None


def parse_expression(text: str, name: str = "", quote: bool = True) -> Expr:
    # A heredoc needs the end of its last line.
    return _parse(Source(name, text + "\n", quote), ExpressionParser.whole_expression)


def parse_template(text: str, name: str = "", quote: bool = True) -> Expr:
    """Parse the text of a whole template. As in OpenTofu, one leading BOM is no part of it."""
    return _parse(Source(name, text.removeprefix("\ufeff"), quote), ExpressionParser.bare_template)


def _parse(source: Source, rule: Callable[[ExpressionParser], Expr]) -> Expr:
    try:
        _check_text(source)
        return rule(ExpressionParser(source, source.text))
    except Mistake as mistake:
        raise ConfigError.at(mistake.span, mistake.message) from None
    except RecursionError:
        raise ConfigError.at(Span(source, 0, 0), TOO_DEEP) from None


def _check_text(source: Source) -> None:
    if not source.text.isascii() and (found := SURROGATE.search(source.text)):
        raise Mistake(Span(source, *found.span()), NOT_TEXT)
