"""A stack's files and variables as staging gets them: no comments, and stand-ins for all that a
secret may be written from, unless the same text is in clear elsewhere. Lines keep their numbers."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from shadowplan.config.blocks.declared import FILE, is_override, parse_bytes
from shadowplan.config.blocks.settings import alias_of
from shadowplan.config.bundle import LOCK_FILE, Bundle
from shadowplan.config.inputs import Given, Sources
from shadowplan.config.model import Config
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import Attribute, Block, Body, BodySchema, Expr
from shadowplan.language.syntax.body import COMMENT, DocumentBody, name_of
from shadowplan.language.syntax.embedded import is_template
from shadowplan.language.syntax.tree import Call, Keyword, Literal, Members, Text, TupleOf
from shadowplan.language.syntax.walk import walk
from shadowplan.secrets.copies import SMALLEST_NUMBER, Withheld
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.places import Places, expressions_in, literals_in
from shadowplan.secrets.secrecy import CREDENTIAL_IN_URL
from shadowplan.values import exact_json, numbers
from shadowplan.values.bridge import to_typed
from shadowplan.values.val import Val
from shadowplan.values.value import plain

_COMMENT = re.compile(r"(?:#|//)[^\r\n]*|/\*.*?\*/", re.DOTALL)
_WORD = re.compile(r"(?<!\\)[^\W_]+")
# In a URL, "%40s" is an escape and a letter.
_VERB = re.compile(r"(%(?![2-7][0-9A-F])[-+#0]*\d*(?:\.\d+)?(?:\[\d+\])?[vtbdoxXeEfgGsq%])")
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
    writer = _Writer(places, known, public, bodies, {one.files for one in bundle.modules.values()})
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
        key: replace(one, source=re.sub(r"(?<=//)[^/@]*@|\?.*", "", one.source))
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
        self,
        places: Places,
        known: Secrets,
        public: Collection[str],
        bodies: Mapping[str, Body],
        modules: Iterable[Sequence[str]],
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
        self._suspect |= {
            (one.span.file, one.span.start)
            for files in modules
            for tree in _overridden({path: bodies[path] for path in files if path in bodies})
            for one in literals_in(tree)
        }
        written = [
            one for body in bodies.values() for one in walk(body) if isinstance(one, Literal | Text)
        ]
        self._suspect |= {
            (one.span.file, one.span.start)
            for one in written
            if CREDENTIAL_IN_URL.search(_text(one))
        }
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
            given = block.body.take(BodySchema(("default", "type")), Problems())[0].attributes
            calls = walk(given["type"].expr) if "type" in given else ()
            optional = (one for one in calls if isinstance(one, Call) and one.name == "optional")
            members = [default for one in optional for default in one.args[1:]]
            return [given["default"].expr, *members] if "default" in given else members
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
                doubtful = (suspect or CREDENTIAL_IN_URL.search(part)) and part not in self.public
                hidden = doubtful or part in self._known.texts
                return self._known.stand_in(part) if hidden else self._known.replaced(part)
            if type(part) in (bool, type(None)):
                return part
            digits = str(abs(int(part)))
            hidden = bool(value.marks) or (suspect and self._is_secret_number(digits))
            return int(self._known.stand_in(digits)) if hidden else part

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

    def _is_secret_number(self, digits: str) -> bool:
        """A small one is more likely a count or an index, on which the plan depends."""
        return int(digits) >= SMALLEST_NUMBER and digits not in self.public

    def _number(self, literal: Literal, written: str) -> str:
        place = literal.span.file, literal.span.start
        hidden = written.isdecimal() and (
            place in self._places.certain
            or (place in self._suspect and self._is_secret_number(written))
        )
        return self._known.stand_in(written) if hidden else written

    def _words(self, text: str) -> str:
        """Escapes and the verbs of `format` stay, and so does what is public between two verbs."""
        parts = _VERB.split(text)
        for at, part in list(enumerate(parts))[::2]:
            if len(parts) == 1 or part not in self.public:
                parts[at] = _WORD.sub(lambda word: self._known.stand_in(word[0]), part)
        return "".join(parts)

    def _whole(self, node: Literal | Text, text: str) -> str:
        """One that may be a format, which a local can hold as well as a call, must stay one."""
        secret = (
            text in self._known.texts or (node.span.file, node.span.start) in self._places.certain
        )
        return (
            self._words(text) if _VERB.search(text) and not secret else self._known.stand_in(text)
        )

    def _native(self, literal: Literal, text: str) -> Iterator[tuple[tuple[int, int], str]]:
        """Each stretch of the file's text that the literal owns, and what it becomes."""
        span, raw = literal.span, literal.value.raw
        if type(raw) is not str:
            if (written := text[span.start : span.end]).isdecimal():
                yield (span.start, span.end), self._number(literal, written)
            return
        hidden = self._is_hidden(literal) or self._known.found_in(raw)
        is_quoted = text[span.start] == '"' and not isinstance(literal, Keyword)
        inside = span.start + 1, span.end - 1
        for place in literal.texts or [inside] * (is_quoted and bool(raw)):
            written = text[slice(*place)]
            if hidden and place == inside:
                quoted = _quoted(self._whole(literal, raw))
                written = quoted[1:-1].replace("%{", "%%{")
            elif hidden:  # Part of a template or of a heredoc.
                written = self._words(written)
            yield place, written

    def _node(self, node: Expr, yaml: bool) -> str:
        """In flow style, which is JSON but for YAML's unquoted scalars."""
        lead = self._lead(node)
        if isinstance(node, Members):
            pairs = ((key, value) for key, value in node.items if key.text != COMMENT)
            members = (
                f"{self._lead(key)}{_quoted(key.text)}: {self._node(one, yaml)}"
                for key, one in pairs
            )
            return lead + "{" + ", ".join(members) + "}"
        if isinstance(node, TupleOf):
            return lead + "[" + ", ".join(self._node(one, yaml) for one in node.items) + "]"
        if isinstance(node, Literal):
            raw = node.value.raw
            plain = raw is None or isinstance(raw, bool)
            return lead + (json.dumps(raw) if plain else self._number(node, numbers.to_text(raw)))
        assert isinstance(node, Text)
        text = self._document_text(node)
        unquoted = yaml and node.unquoted and re.fullmatch(r"[\w.+-]*\w", text)
        return lead + (text if unquoted else _quoted(text))

    def _lead(self, node: Expr) -> str:
        """The line breaks that put it on its own line again."""
        gap = max(0, node.span.line - self._line) if node.span.file else 0
        self._line += gap
        return "\n " * gap

    def _document_text(self, node: Text) -> str:
        if not is_template(node.text):
            return (
                self._whole(node, node.text)
                if self._is_hidden(node)
                else self._known.replaced(node.text)
            )
        text, done = node.text, set()
        for part in (one for one in walk(node.template) if isinstance(one, Literal)):
            if type(part.value.raw) is str and self._is_hidden(part):
                written = part.value.raw.replace("${", "$${").replace("%{", "%%{").strip()
                between = rf"""((?:^|[}}"])\s*){re.escape(written)}(?=\s*(?:$|[$%]{{|"))"""
                other = self._words(written).replace("\\", "\\\\")
                text, count = re.subn(between, rf"\g<1>{other}", text)
                if not count and written not in done:
                    raise Withheld
                done.add(written)
        return self._known.replaced(text)


def _overridden(bodies: Mapping[str, Body]) -> Iterator[Expr]:
    """What an override file replaces is no part of the loaded configuration."""
    last: dict[tuple[str, ...], tuple[str, list[Expr]]] = {}
    for path in sorted(bodies, key=is_override) if any(map(is_override, bodies)) else ():
        for block in bodies[path].take(FILE, Problems())[0].blocks:
            alias = alias_of(block) if block.type == "provider" else ""
            for entry in block.body.entries() if block.type != "terraform" else ():
                if name_of(entry) in ("alias", "lifecycle"):  # These are merged.
                    continue
                key = (block.type, *block.labels, alias, name_of(entry))
                file, earlier = last.get(key, (path, []))
                if file != path and is_override(path):
                    yield from earlier
                own = [entry.expr] if isinstance(entry, Attribute) else expressions_in(entry.body)
                last[key] = path, [*earlier, *own]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _text(node: Literal | Text) -> str:
    if isinstance(node, Text):
        return node.text
    return node.value.raw if type(node.value.raw) is str else ""


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]), text)
