"""A file's or a block's content. JSON cannot tell arguments from blocks, so a schema does."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shadowplan.language.problems import Problems, Span
from shadowplan.language.syntax.tree import Expr, Literal, Members, Text, TupleOf

COMMENT = "//"
DYNAMIC = "dynamic"


@dataclass(slots=True, eq=False)
class AttributeNode:
    """An argument as it is written."""

    name: str
    expr: Expr
    span: Span


@dataclass(slots=True, eq=False)
class BlockNode:
    """A block as it is written. Its span is that of its header."""

    type: str
    labels: tuple[str, ...]
    body: "Body"
    span: Span


Entry = AttributeNode | BlockNode


@dataclass(frozen=True, slots=True)
class BodySchema:
    """What a body may hold.

    `blocks` gives the names of each block type's labels. `required` is a subset of `attributes`.
    """

    attributes: Collection[str] = ()
    blocks: Mapping[str, Sequence[str]] = field(default_factory=dict)
    required: Collection[str] = ()


@dataclass(slots=True)
class Content:
    attributes: dict[str, AttributeNode]
    blocks: list[BlockNode]

    def of(self, type_: str) -> list[BlockNode]:
        return [block for block in self.blocks if block.type == type_]


class Body(ABC):
    __slots__ = ()

    span: Span

    @property
    def blank(self) -> bool:
        """Whether nothing is written, not even `{}`."""
        return False

    @abstractmethod
    def entries(self) -> Sequence[Entry]:
        """Return the arguments and blocks, as far as they can be told apart with no schema.

        In JSON and YAML, every member but a `dynamic` block counts as an argument.
        """

    @abstractmethod
    def take(self, schema: BodySchema, problems: Problems) -> tuple[Content, "Body"]:
        """Split the body into what the schema names and the rest. Nothing counts as required."""

    def partial(self, schema: BodySchema, problems: Problems) -> tuple[Content, "Body"]:
        """Split the body as `take` does, and report required arguments that are missing."""
        content, rest = self.take(schema, problems)
        for name in schema.required:
            if name not in content.attributes:
                message = f'The argument "{name}" is required. Give it a value.'
                problems.add(self.span, message, code="missing-argument")
        return content, rest

    def content(self, schema: BodySchema, problems: Problems) -> Content:
        """Return what the schema names. Report anything else, and anything that is missing."""
        content, rest = self.partial(schema, problems)
        for entry in rest.entries():
            message = unexpected(entry, schema, problems)
            problems.add(entry.span, message, code="unknown-name", name=name_of(entry))
        return content

    def just_attributes(self, problems: Problems) -> dict[str, AttributeNode]:
        found = {}
        for entry in self.entries():
            if isinstance(entry, AttributeNode):
                found[entry.name] = entry
            else:
                problems.add(entry.span, _not_a_block(entry.type))
        return found


def name_of(entry: Entry) -> str:
    """Return an entry's name. That of a dynamic block is the type of the blocks that it makes."""
    if isinstance(entry, AttributeNode):
        return entry.name
    return entry.labels[0] if entry.type == DYNAMIC and entry.labels else entry.type


def unexpected(entry: Entry, schema: BodySchema, problems: Problems) -> str:
    """Write the message for an entry that the schema does not allow."""
    name = entry.name if isinstance(entry, AttributeNode) else entry.type
    if name == DYNAMIC and name in schema.blocks:
        name = name_of(entry)
    if isinstance(entry, BlockNode) and name in schema.attributes:
        return _not_a_block(name)
    if isinstance(entry, AttributeNode) and name in schema.blocks and name != DYNAMIC:
        return f'Unsupported argument "{name}". It is a block: write {name} {{ ... }}, with no "=".'
    hint = problems.suggest(name, (*schema.attributes, *schema.blocks)) or " Remove it."
    if isinstance(entry, BlockNode):
        return f'Unsupported block type "{name}".{hint}'
    either = isinstance(entry.expr, Members) and schema.blocks
    return f'Unsupported argument{" or block" if either else ""} "{name}".{hint}'


def _not_a_block(name: str) -> str:
    return f'Unsupported block type "{name}". To set an argument, write {name} = ...'


@dataclass(slots=True, eq=False)
class NativeBody(Body):
    items: tuple[Entry, ...]
    span: Span

    @property
    def blank(self) -> bool:
        return not self.items

    def entries(self) -> Sequence[Entry]:
        return self.items

    def take(self, schema: BodySchema, problems: Problems) -> tuple[Content, Body]:
        content, rest = Content({}, []), list[Entry]()
        for entry in self.items:
            if isinstance(entry, AttributeNode):
                if entry.name in schema.attributes:
                    content.attributes[entry.name] = entry
                else:
                    rest.append(entry)
            elif (labels := schema.blocks.get(entry.type)) is None:
                rest.append(entry)
            elif len(labels) == len(entry.labels):
                content.blocks.append(entry)
            else:
                header = "".join(f' "{label.upper()}"' for label in labels)
                wrong = "Too many" if len(entry.labels) > len(labels) else "Too few"
                problems.add(entry.span, f"{wrong} labels. Write {entry.type}{header} {{ ... }}.")
        return content, NativeBody(tuple(rest), self.span)


@dataclass(slots=True, eq=False)
class DocumentBody(Body):
    """A body in JSON, YAML or a dict, where an array of objects may stand for an object."""

    items: tuple[tuple[Text, Expr], ...]
    span: Span
    yaml: bool = False
    written: bool = True

    @property
    def blank(self) -> bool:
        return not self.written

    def entries(self) -> Sequence[Entry]:
        found: list[Entry] = []
        for key, value in self.items:
            if key.text == DYNAMIC and (blocks := dynamic_blocks(key, value)):
                found += blocks
            elif key.text != COMMENT:
                found.append(AttributeNode(key.text, value, key.span))
        return found

    def take(self, schema: BodySchema, problems: Problems) -> tuple[Content, Body]:
        content, rest = Content({}, []), []
        for key, value in self.items:
            name = key.text
            if name in schema.attributes:
                _set_once(content.attributes, key, value, problems)
            elif name not in schema.blocks:
                rest.append((key, value))
            elif not is_null(value):
                wanted = len(schema.blocks[name])
                content.blocks += self._blocks(name, (), wanted, key.span, value, problems)
        return content, DocumentBody(tuple(rest), self.span, self.yaml)

    def just_attributes(self, problems: Problems) -> dict[str, AttributeNode]:
        found: dict[str, AttributeNode] = {}
        for key, value in self.items:
            if key.text != COMMENT:
                _set_once(found, key, value, problems)
        return found

    def _blocks(
        self,
        type_: str,
        labels: tuple[str, ...],
        wanted: int,
        span: Span,
        node: Expr,
        problems: Problems,
    ) -> Iterator[BlockNode]:
        # In JSON a null body means no block. In YAML it is how people write an empty one.
        if self.yaml and len(labels) == wanted and is_null(node):
            node = Members(span, ())
        for members in objects_in(node, problems):
            if len(labels) == wanted:
                header = span if members is node else members.span
                yield BlockNode(
                    type_, labels, DocumentBody(members.items, header, self.yaml), header
                )
                continue
            for key, child in members.items:
                if key.text != COMMENT:
                    below = (*labels, key.text)
                    yield from self._blocks(type_, below, wanted, key.span, child, problems)


def _set_once(found: dict[str, AttributeNode], key: Text, value: Expr, problems: Problems) -> None:
    if key.text in found:
        problems.add(key.span, f'"{key.text}" is set twice. Remove one.')
    found[key.text] = AttributeNode(key.text, value, key.span)


def is_null(node: Expr) -> bool:
    return isinstance(node, Literal) and node.value.is_null


def objects_in(node: Expr, problems: Problems) -> list[Members]:
    """Return the object that a node is, or those that it lists. Anything else is reported."""
    if is_null(node):
        return []
    given = node.items if isinstance(node, TupleOf) else (node,)
    found = [item for item in given if isinstance(item, Members)]
    if len(found) < len(given):
        unspaced = isinstance(node, Text) and node.unquoted and ":" in node.text
        problems.add(
            node.span,
            "A mapping of names to values, or a list of them, is required here. "
            + ("Put a plain space after each colon." if unspaced else "A block is no expression."),
        )
    return found


def dynamic_blocks(key: Text, value: Expr) -> list[BlockNode]:
    """Return the blocks under a `dynamic` key, or none if it looks like an ordinary value."""
    wrong = Problems()
    schema = BodySchema(blocks={DYNAMIC: ("type",)})
    blocks = DocumentBody(((key, value),), key.span).take(schema, wrong)[0].blocks
    own = BodySchema(("for_each", "content"))
    shaped = all(block.body.take(own, wrong)[0].attributes for block in blocks)
    return blocks if shaped and not wrong else []


@dataclass(slots=True, eq=False)
class _Overridden(Body):
    base: Body
    override: Body
    span: Span
    merging: Collection[str]

    def entries(self) -> Sequence[Entry]:
        later = self.override.entries()
        names = set(map(name_of, later))
        return [*(entry for entry in self.base.entries() if name_of(entry) not in names), *later]

    def take(self, schema: BodySchema, problems: Problems) -> tuple[Content, Body]:
        base, base_rest = self.base.take(schema, problems)
        later, later_rest = self.override.take(schema, problems)
        for type_ in self.merging:
            for first, second in zip(base.of(type_), later.of(type_), strict=False):
                later.blocks[later.blocks.index(second)] = replace(
                    first, body=overridden(first.body, second.body)
                )
        names = {*later.attributes, *map(name_of, later.blocks)}
        content = Content(
            {name: attribute for name, attribute in base.attributes.items() if name not in names},
            [block for block in base.blocks if name_of(block) not in names] + later.blocks,
        )
        content.attributes |= later.attributes
        return content, replace(self, base=base_rest, override=later_rest)

    def just_attributes(self, problems: Problems) -> dict[str, AttributeNode]:
        return self.base.just_attributes(problems) | self.override.just_attributes(problems)


def overridden(base: Body, override: Body, merging: Collection[str] = ()) -> Body:
    """Lay an override file's body over the original.

    An argument replaces that of its name. A block replaces all of its type, unless the type is in
    `merging`, in which case their bodies are laid over each other too.
    """
    return _Overridden(base, override, base.span, merging)
