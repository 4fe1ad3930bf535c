"""The fixed arguments of a block, each read for its form."""

from collections.abc import Collection, Sequence

from shadowplan.addresses import NAME
from shadowplan.config.model import Condition, ProviderName, Repetition
from shadowplan.language.problems import Problems, Span
from shadowplan.language.references import Reference, reference_at, references
from shadowplan.language.static import as_expression, as_keyword, as_list, as_traversal, literal
from shadowplan.language.syntax import BlockNode, Body, BodySchema, Content, Expr, overridden
from shadowplan.language.syntax.tree import Literal, Text, Traversal, Variable
from shadowplan.values.types import BOOL, STRING

INVALID_NAME = (
    "Not a valid name. Start with a letter or underscore, and use only letters, digits, "
    "underscores and dashes."
)
_CONDITION = BodySchema(("condition", "error_message"), required=("condition", "error_message"))


class Arguments:
    """A null is as good as no argument."""

    def __init__(self, content: Content, problems: Problems) -> None:
        self.content = content
        self.problems = problems

    @classmethod
    def of(cls, body: Body, schema: BodySchema, problems: Problems) -> "Arguments":
        return cls(body.content(schema, problems), problems)

    def expression(self, name: str) -> Expr | None:
        found = self.content.attributes.get(name)
        return found.expr if found else None

    def refuse(self, name: str, message: str) -> None:
        written = self.content.attributes.get(name) or next(iter(self.content.of(name)), None)
        if written:
            self.problems.add(written.span, message)

    def flag(self, name: str, default: bool = False) -> bool:
        expression = self.expression(name)
        value = literal(expression, self.problems, BOOL) if expression else None
        return default if value is None or value.is_null else bool(value.raw)

    def text(self, name: str) -> str:
        expression = self.expression(name)
        value = expression and literal(expression, self.problems, STRING)
        return str(value.raw or "") if value else ""

    def deprecation(self) -> str:
        if not (reason := self.text("deprecated").strip()):
            self.refuse("deprecated", "Say here what to use instead, or remove this.")
        return reason

    def keyword(self, name: str, *options: str) -> str:
        """The first option is the default."""
        expression = self.expression(name)
        word = as_keyword(self.unquoted(expression)) if expression else options[0]
        if word not in options:
            self.refuse(name, f"Write {' or '.join(options)}.")
        return word or ""

    def items(self, name: str) -> Sequence[Expr]:
        expression = self.expression(name)
        if expression is None or (isinstance(expression, Literal) and expression.value.is_null):
            return ()
        items = as_list(expression)
        if items is None:
            self.refuse(name, "A list is required: put its members in [ ].")
        return items or ()

    def depends_on(self) -> tuple[Reference, ...]:
        found = []
        for item in self.items("depends_on"):
            if reference := as_traversal(self.unquoted(item)):
                found.append(reference)
            else:
                self.problems.add(item.span, "A reference is required, such as random_pet.name.")
        return tuple(found)

    def unquoted(self, expression: Expr) -> Expr:
        """Terraform 0.11 wrote references and keywords in quotes, and those still work."""
        if not isinstance(expression, Literal) or type(expression.value.raw) is not str:
            return expression
        if expression.span.text.startswith('"'):
            self.problems.warn(expression.span, "Quotes here are deprecated. Remove them.")
        return Text(expression.span, expression.value.raw)

    def only(self, type_: str) -> BlockNode | None:
        blocks = self.content.of(type_)
        if blocks[1:]:
            self.problems.add(blocks[1].span, f"Only one {type_} block is allowed. Merge them.")
        return blocks[0] if blocks else None

    def escaped(self, rest: Body) -> Body:
        """A block called `_` holds arguments whose names mean something else here."""
        block = self.only("_")
        return overridden(rest, block.body) if block else rest

    def conditions(self, type_: str) -> tuple[Condition, ...]:
        found = []
        for block in self.content.of(type_):
            given = Arguments.of(block.body, _CONDITION, self.problems)
            condition, message = given.expression("condition"), given.expression("error_message")
            if condition and not references(condition):
                given.refuse("condition", "A condition must refer to something, or it is constant.")
            elif condition and message:
                found.append(Condition(condition, message, block.span))
        return tuple(found)

    def repetition(self, lifecycle: "Arguments | None") -> Repetition | None:
        count, for_each = self.expression("count"), self.expression("for_each")
        enabled = lifecycle and lifecycle.expression("enabled")
        given = [
            *([Repetition("count", count)] if count else ()),
            *([Repetition("for_each", for_each)] if for_each else ()),
            *([Repetition("enabled", enabled)] if enabled else ()),
        ]
        if given[1:]:
            message = f"Use {given[0].kind} or {given[1].kind}, not both."
            self.problems.add(given[1].expression.span, message)
        return given[0] if given else None

    def provider_name(self, expression: Expr) -> ProviderName | None:
        written, key = as_expression(self.unquoted(expression)), None
        if isinstance(written, Traversal) and isinstance(last := written.steps[-1], Expr):
            named = isinstance(written.source, Variable) and len(written.steps) == 2
            if named:
                written, key = Traversal(written.span, written.source, written.steps[:1]), last
        reference = as_traversal(written) if key is None else reference_at(written)
        steps = reference.steps if reference else ()
        if not reference or steps[1:] or not all(isinstance(one, str) for one in steps):
            message = "Name a provider like aws, or with its alias like aws.west."
            self.problems.add(expression.span, message)
            return None
        check_provider_name(reference.root, expression.span, self.problems)
        return ProviderName(reference.root, str(steps[0]) if steps else "", expression.span, key)


def check_provider_name(name: str, span: Span, problems: Problems) -> None:
    if name != name.lower() or "_" in name:
        problems.add(span, "A provider's name has only lower-case letters, digits and dashes.")


def has_valid_labels(block: BlockNode, problems: Problems, reserved: Collection[str] = ()) -> bool:
    if not all(map(NAME.fullmatch, block.labels)):
        problems.add(block.span, INVALID_NAME)
        return False
    if block.labels and block.labels[0] in reserved:
        problems.add(block.span, f'The name "{block.labels[0]}" is reserved. Use another.')
        return False
    return True


def duplicate(first: Span) -> str:
    return f"This is already declared{f' at {first}' if first.file else ''}. Rename or remove one."
