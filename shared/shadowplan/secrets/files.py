"""A stack's files and variables as staging gets them: no comments, and stand-ins for all that a
secret may be written from, unless the same text is in clear elsewhere. Lines keep their numbers."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from shadowplan.config.blocks.declared import FILE, parse_bytes
from shadowplan.config.bundle import LOCK_FILE, Bundle
from shadowplan.config.inputs import Given, Sources
from shadowplan.config.model import Config
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import Block, Body, BodySchema, Expr
from shadowplan.language.syntax.body import COMMENT, DocumentBody
from shadowplan.language.syntax.embedded import is_template
from shadowplan.language.syntax.tree import Keyword, Literal, Members, Text, TupleOf
from shadowplan.language.syntax.walk import walk
from shadowplan.secrets.copies import Withheld
from shadowplan.secrets.places import Places, literals_in
from shadowplan.secrets.stand_ins import Secrets
from shadowplan.values import exact_json, numbers
from shadowplan.values.bridge import to_typed
from shadowplan.values.val import Val
from shadowplan.values.value import plain

_COMMENT = re.compile(r"(?:#|//)[^\r\n]*|/\*.*?\*/", re.DOTALL)
_WORD = re.compile(r"(?<!\\)[^\W_]+")
_TEMPLATE_WORDS = frozenset({"if", "else", "endif", "for", "in", "endfor", "true", "false", "null"})
_LARGEST_TEXT = 256 << 10


class Copied(NamedTuple):
    """It is `exact` if every file that an expression may read is as it was."""

    bundle: Bundle
    sources: Sources
    exact: bool


def copy_files(
    config: Config,
    sources: Sources,
    variables: Mapping[str, Val],
    places: Places,
    known: Secrets,
    public: Collection[str],
) -> Copied:
    """`public` are the texts that the shadow key opens anyway. Raises `Withheld`."""
    bundle, unheard = config.bundle, Problems()
    paths = {path for placed in bundle.modules.values() for path in placed.files}
    bodies = {
        path: body for path in paths if (body := parse_bytes(path, bundle.files[path], "", unheard))
    }
    writer = _Writer(places, known, public, bodies)
    files = {path: writer.file(body).encode() for path, body in bodies.items()}
    words = {
        word
        for text in (writer.public, *map(bytes.decode, files.values()))
        for word in _WORD.findall(text)
    }
    others = {
        path: writer.other(data, words)
        for path, data in bundle.files.items()
        if path not in paths and path != LOCK_FILE
    }
    if LOCK_FILE in bundle.files:
        files[LOCK_FILE] = re.sub(rb"(?m)^\s*#.*", b"", bundle.files[LOCK_FILE])
    given = tuple(
        Given("variables", writer.variable(name, value), name, json=True)
        for name, value in variables.items()
        if value.deep_unmarked() != config.root.variables[name].default
    )
    texts = [
        *(one.decode(errors="ignore") for one in (files | others).values()),
        *(one.text for one in given),
    ]
    if any(map(known.found_in, texts)):
        raise Withheld
    modules = {
        key: replace(one, source=re.sub(r"//[^/@]*@|\?.*", "//", one.source))
        for key, one in bundle.modules.items()
    }
    copy = replace(bundle, files=dict(sorted((files | others).items())), modules=modules)
    kept = Sources(
        variables=given,
        folder=sources.folder,
        cwd=sources.cwd,
        home=sources.home,
        local=sources.local,
    )
    return Copied(copy, kept, all(bundle.files[path] == data for path, data in others.items()))


class _Writer:
    def __init__(
        self, places: Places, known: Secrets, public: Collection[str], bodies: Mapping[str, Body]
    ) -> None:
        self._places = places
        self._known = known
        self._suspect = set(places.literals)
        for body in bodies.values():
            for block in body.take(FILE, Problems())[0].blocks:
                self._suspect |= {
                    (one.span.file, one.span.start)
                    for tree in self._secret_parts(block)
                    for one in literals_in(tree)
                }
        written = (
            one for body in bodies.values() for one in walk(body) if isinstance(one, Literal | Text)
        )
        plain_texts = (
            _text(one)
            for one in written
            if (one.span.file, one.span.start) not in self._suspect and not is_template(_text(one))
        )
        self.public = "\n".join([*public, *plain_texts])

    def _secret_parts(self, block: Block) -> list[Expr]:
        """Those that are not part of the loaded configuration."""
        if (
            block.type == "variable"
            and (block.span.file, block.span.start) in self._places.defaults
        ):
            default = block.body.take(BodySchema(("default",)), Problems())[0].attributes
            return [one.expr for one in default.values()]
        if block.type == "terraform":
            schema = BodySchema(blocks={"backend": ("type",), "cloud": (), "encryption": ()})
            return [
                one
                for inner in block.body.take(schema, Problems())[0].blocks
                for one in walk(inner.body)
            ]
        return []

    def file(self, body: Body) -> str:
        if isinstance(body, DocumentBody):
            self._line = 1
            return self._node(Members(body.span, body.items), body.yaml) + "\n"
        text = body.span.source.text
        edits: dict[tuple[int, int], str] = {}
        for literal in (one for one in walk(body) if isinstance(one, Literal)):
            for place, new in self._native(literal, text):
                if place not in edits or new != text[slice(*place)]:
                    edits[place] = new
        parts, end = [], 0
        for (start, stop), new in sorted(edits.items()):
            parts += [_without_comments(text[end:start]), new]
            end = stop
        return "".join([*parts, _without_comments(text[end:])])

    def variable(self, name: str, value: Val) -> str:
        def copy(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: copy(member) for key, member in part.items()}
            if isinstance(part, list):
                return [copy(member) for member in part]
            if isinstance(part, str):
                hidden = part in self._known.texts or (suspect and part not in self.public)
                return self._known.stand_in(part) if hidden else self._known.replaced(part)
            return (
                int(self._known.stand_in(str(abs(int(part)))))
                if value.marks and type(part) not in (bool, type(None))
                else part
            )

        suspect = name in self._places.variables
        return exact_json.dumps(copy(plain(to_typed(value).value))).decode()

    def other(self, data: bytes, words: Collection[str]) -> bytes:
        """Of a file that is no file of blocks, only the words that are public stay."""

        def word(found: re.Match[str]) -> str:
            return (
                found[0]
                if found[0] in words or found[0] in _TEMPLATE_WORDS
                else self._known.stand_in(found[0])
            )

        try:
            text = data.decode() if len(data) < _LARGEST_TEXT else ""
        except UnicodeDecodeError:
            return b""
        if text in self._known.texts or "PRIVATE KEY-----" in text:
            return self._known.stand_in(text).encode()
        return _WORD.sub(word, self._known.replaced(text)).encode()

    def _is_hidden(self, node: Literal | Text) -> bool:
        place, text = (node.span.file, node.span.start), _text(node)
        if place not in self._suspect or not text.strip() or isinstance(node, Keyword):
            return False
        return text in self._known.texts or place in self._places.certain or text not in self.public

    def _native(self, literal: Literal, text: str) -> Iterator[tuple[tuple[int, int], str]]:
        """Each stretch of the file's text that the literal owns, and what it becomes."""
        span, raw = literal.span, literal.value.raw
        if type(raw) is not str:
            written = text[span.start : span.end]
            if (span.file, span.start) in self._places.certain and written.isdecimal():
                yield (span.start, span.end), self._known.stand_in(written)
            return
        hidden = self._is_hidden(literal) or self._known.found_in(raw)
        is_quoted = text[span.start] == '"' and not isinstance(literal, Keyword)
        inside = span.start + 1, span.end - 1
        for place in literal.texts or [inside] * (is_quoted and bool(raw)):
            written = text[slice(*place)]
            if hidden and place == inside:
                quoted = json.dumps(self._known.stand_in(raw), ensure_ascii=False)
                written = quoted[1:-1].replace("%{", "%%{")
            elif hidden:  # Part of a template or of a heredoc, whose escapes must stay.
                written = _WORD.sub(lambda word: self._known.stand_in(word[0]), written)
            yield place, written

    def _node(self, node: Expr, yaml: bool) -> str:
        """In flow style, which is JSON but for YAML's unquoted scalars."""
        gap = max(0, node.span.line - self._line) if node.span.file else 0
        self._line += gap
        lead = "\n " * gap
        if isinstance(node, Members):
            pairs = ((key, value) for key, value in node.items if key.text != COMMENT)
            return (
                lead
                + "{"
                + ", ".join(f"{self._placed(k)}: {self._node(v, yaml)}" for k, v in pairs)
                + "}"
            )
        if isinstance(node, TupleOf):
            return lead + "[" + ", ".join(self._node(one, yaml) for one in node.items) + "]"
        if isinstance(node, Literal):
            raw = node.value.raw
            return lead + (
                json.dumps(raw) if raw is None or isinstance(raw, bool) else numbers.to_text(raw)
            )
        assert isinstance(node, Text)
        text = self._document_text(node)
        unquoted = yaml and node.unquoted and re.fullmatch(r"[\w.+-]*\w", text)
        return lead + (text if unquoted else json.dumps(text, ensure_ascii=False))

    def _placed(self, key: Text) -> str:
        gap = max(0, key.span.line - self._line) if key.span.file else 0
        self._line += gap
        return "\n " * gap + json.dumps(key.text, ensure_ascii=False)

    def _document_text(self, node: Text) -> str:
        if not is_template(node.text):
            return (
                self._known.stand_in(node.text)
                if self._is_hidden(node)
                else self._known.replaced(node.text)
            )
        text = node.text
        for part in (one for one in walk(node.template) if isinstance(one, Literal)):
            if type(part.value.raw) is str and self._is_hidden(part):
                for word in sorted(_WORD.findall(part.value.raw), key=len, reverse=True):
                    text = re.sub(
                        rf"(?<![\w.]){re.escape(word)}(?![\w.(])", self._known.stand_in(word), text
                    )
        return self._known.replaced(text)


def _text(node: Literal | Text) -> str:
    if isinstance(node, Text):
        return node.text
    return node.value.raw if type(node.value.raw) is str else ""


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]), text)
