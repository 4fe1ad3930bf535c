"""Reading the arguments that the language itself gives a block, each for its form."""

from collections.abc import Collection, Sequence

from shadowplan.addresses import NAME, key_text
from shadowplan.config.model import Condition, ProviderName, Repetition
from shadowplan.language.constraints import Constraint, read_type
from shadowplan.language.forms import as_expression, as_keyword, as_list, as_traversal
from shadowplan.language.problems import Problems, Span
from shadowplan.language.references import Reference, references
from shadowplan.language.static import literal
from shadowplan.language.syntax import BlockNode, Body, BodySchema, Content, Expr, overridden
from shadowplan.language.syntax.tree import Literal, Text, Traversal
from shadowplan.values.types import BOOL, STRING

INVALID_NAME = (
    "Not a valid name. Start with a letter or underscore, and use only letters, digits, "
    "underscores and dashes."
)
_CONDITION = BodySchema(("condition", "error_message"), required=("condition", "error_message"))


class Arguments:
    """A block's arguments and nested blocks. A null counts as no argument.

    Each method adds what is wrong to `problems`, and then returns a harmless default.
    """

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
        """Add a problem at this argument or nested block, if it is there."""
        written = self.content.attributes.get(name) or next(iter(self.content.of(name)), None)
        if written:
            self.problems.add(written.span, message)

    def flag(self, name: str, default: bool = False) -> bool:
        expression = self.expression(name)
        value = literal(expression, self.problems, BOOL) if expression else None
        return default if value is None or value.is_null else bool(value.raw)

    def text(self, name: str) -> str:
        expression = self.expression(name)
        value = literal(expression, self.problems, STRING) if expression else None
        return str(value.raw or "") if value else ""

    def type_constraint(self) -> Constraint | None:
        expression = self.expression("type")
        return read_type(expression, self.problems, literal) if expression else None

    def deprecation(self) -> str:
        if not (reason := self.text("deprecated").strip()):
            self.refuse("deprecated", "Say here what to use instead, or remove this.")
        return reason

    def keyword(self, name: str, *options: str) -> str:
        """Return which of the options the argument is. The first is the default."""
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
        """Read a quoted reference or keyword, as Terraform 0.11 wrote them, as a bare one."""
        if not isinstance(expression, Literal) or type(expression.value.raw) is not str:
            return expression
        if expression.span.text.startswith('"'):
            self.problems.warn(expression.span, "Quotes here are deprecated. Remove them.")
        return Text(expression.span, expression.value.raw)

    def only(self, type_: str) -> BlockNode | None:
        """Return the nested block of this type, of which there may be only one."""
        blocks = self.content.of(type_)
        if blocks[1:]:
            self.problems.add(blocks[1].span, f"Only one {type_} block is allowed. Merge them.")
        return blocks[0] if blocks else None

    def escaped(self, rest: Body) -> Body:
        """Add the arguments of the block called `_`, whose names would mean something else."""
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
        """Return the block's count, its for_each or its lifecycle's enabled."""
        given = []
        if count := self.expression("count"):
            given.append(Repetition("count", count))
        if for_each := self.expression("for_each"):
            given.append(Repetition("for_each", for_each))
        if lifecycle and (enabled := lifecycle.expression("enabled")):
            given.append(Repetition("enabled", enabled))
        if len(given) > 1:
            message = f"Use {given[0].kind} or {given[1].kind}, not both."
            self.problems.add(given[1].expression.span, message)
        return given[0] if given else None

    def provider_name(self, expression: Expr) -> ProviderName | None:
        """Read `aws`, `aws.west` or `aws.by_region[each.key]`."""
        written = as_expression(self.unquoted(expression))
        key = None
        if isinstance(written, Traversal) and len(written.steps) == 2:
            alias_step, last_step = written.steps
            if isinstance(last_step, Expr):
                key = last_step
                written = Traversal(written.span, written.source, (alias_step,))
        reference = as_traversal(written)
        steps = reference.steps if reference else ()
        alias = steps[0] if steps else ""
        if reference is None or len(steps) > 1 or not isinstance(alias, str):
            message = "Name a provider like aws, or with its alias like aws.west."
            self.problems.add(expression.span, message)
            return None
        check_provider_name(reference.root, expression.span, self.problems)
        return ProviderName(reference.root, alias, expression.span, key)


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
    """Return the message for a second declaration of what is declared at `first`."""
    place = f" at {first}" if first.file else ""
    return f"This is already declared{place}. Rename or remove one."


def steps_text(reference: Reference) -> str:
    """Spell a reference with its keys as they are spelt in addresses and patterns."""
    text = reference.root
    for step in reference.steps:
        text += f".{step}" if isinstance(step, str) else key_text(step.value)
    return text
