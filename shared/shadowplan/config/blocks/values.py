"""`variable` and `output` blocks."""

from shadowplan.config.blocks.arguments import Arguments
from shadowplan.config.model import OutputBlock, VariableBlock
from shadowplan.language.constraints import mismatch_text, read_type
from shadowplan.language.problems import Problems
from shadowplan.language.references import references
from shadowplan.language.static import literal
from shadowplan.language.syntax import BlockNode, BodySchema
from shadowplan.language.syntax.tree import Literal
from shadowplan.values.language_value import DYNAMIC_VAL, NULL
from shadowplan.values.types import TypeMismatch

_COMMON = ("description", "sensitive", "ephemeral", "deprecated")
_VARIABLE = BodySchema((*_COMMON, "type", "default", "nullable"), {"validation": ()})
_OUTPUT = BodySchema((*_COMMON, "value", "depends_on"), {"precondition": ()}, ("value",))


def read_variable(block: BlockNode, problems: Problems) -> VariableBlock:
    given, name = Arguments.of(block.body, _VARIABLE, problems), block.labels[0]
    written = given.expression("type")
    variable = VariableBlock(
        name,
        block.span,
        constraint=read_type(written, problems) if written else None,
        sensitive=given.flag("sensitive"),
        ephemeral=given.flag("ephemeral"),
        nullable=given.flag("nullable", default=True),
        deprecated=given.deprecation(),
        description=given.text("description"),
        validations=given.conditions("validation"),
    )
    for one in variable.validations:
        if all((to.root, *to.path[:1]) != ("var", name) for to in references(one.condition)):
            problems.add(one.condition.span, f"A validation's condition must refer to var.{name}.")
    if default := given.expression("default"):
        variable.default = value = literal(default, problems) or DYNAMIC_VAL
        try:
            variable.default = variable.constraint.apply(value) if variable.constraint else value
        except TypeMismatch as mismatch:
            reason = mismatch.reason if variable.sensitive else mismatch_text(mismatch)
            problems.add(default.span, f"Invalid default: {reason}.")
        if value.is_null and not variable.nullable:
            given.refuse("default", "This variable may not be null. Remove its default.")
    return variable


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
    )
