"""Reading `variable` and `output` blocks."""

from shadowplan.config.blocks.arguments import Arguments
from shadowplan.config.model import OutputBlock, VariableBlock
from shadowplan.language.constraints import mismatch_text
from shadowplan.language.problems import Problems
from shadowplan.language.references import references
from shadowplan.language.static import literal
from shadowplan.language.syntax import BlockNode, BodySchema, Expr
from shadowplan.language.syntax.tree import Literal
from shadowplan.values.language_value import DYNAMIC_VAL, NULL, Val
from shadowplan.values.types import TypeMismatch

_COMMON = ("description", "sensitive", "ephemeral", "deprecated")
_VARIABLE = BodySchema((*_COMMON, "type", "default", "nullable", "const"), {"validation": ()})
_OUTPUT = BodySchema((*_COMMON, "value", "type", "depends_on"), {"precondition": ()}, ("value",))


def read_variable(block: BlockNode, problems: Problems) -> VariableBlock:
    given = Arguments.of(block.body, _VARIABLE, problems)
    name = block.labels[0]
    variable = VariableBlock(
        name,
        block.span,
        constraint=given.type_constraint(),
        sensitive=given.flag("sensitive"),
        ephemeral=given.flag("ephemeral"),
        nullable=given.flag("nullable", default=True),
        deprecated=given.deprecation(),
        description=given.text("description"),
        validations=given.conditions("validation"),
    )
    # Terraform needs `const` for a variable in a module's source. Here any variable will do.
    if given.flag("const") and (variable.sensitive or variable.ephemeral):
        given.refuse("const", "A const variable cannot be sensitive or ephemeral. Remove one.")
    for validation in variable.validations:
        named = {(found.root, *found.path[:1]) for found in references(validation.condition)}
        if ("var", name) not in named:
            message = f"A validation's condition must refer to var.{name}."
            problems.add(validation.condition.span, message)
    if default := given.expression("default"):
        variable.default = _default(variable, default, given)
    return variable


def _default(variable: VariableBlock, written: Expr, given: Arguments) -> Val:
    value = literal(written, given.problems) or DYNAMIC_VAL
    if value.is_null and not variable.nullable:
        given.refuse("default", "This variable may not be null. Remove its default.")
    try:
        return variable.constraint.apply(value) if variable.constraint else value
    except TypeMismatch as mismatch:
        reason = mismatch.reason if variable.sensitive else mismatch_text(mismatch)
        given.problems.add(written.span, f"Invalid default: {reason}.")
        return value


def read_output(block: BlockNode, problems: Problems) -> OutputBlock:
    given = Arguments.of(block.body, _OUTPUT, problems)
    return OutputBlock(
        block.labels[0],
        block.span,
        given.expression("value") or Literal(block.span, NULL),
        sensitive=given.flag("sensitive"),
        ephemeral=given.flag("ephemeral"),
        deprecated=given.deprecation(),
        description=given.text("description"),
        preconditions=given.conditions("precondition"),
        depends_on=given.depends_on(),
        constraint=given.type_constraint(),
    )
