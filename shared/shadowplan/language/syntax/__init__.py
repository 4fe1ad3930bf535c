"""One tree for HCL, JSON, YAML and dicts."""

from shadowplan.language.syntax.body import (
    AttributeNode,
    BlockNode,
    Body,
    BodySchema,
    Content,
    overridden,
)
from shadowplan.language.syntax.parse import (
    body_of,
    decode_text,
    expression_of,
    parse_expression,
    parse_file,
    parse_template,
    parse_variable_file,
)
from shadowplan.language.syntax.tree import Expr

__all__ = [
    "AttributeNode",
    "BlockNode",
    "Body",
    "BodySchema",
    "Content",
    "Expr",
    "body_of",
    "decode_text",
    "expression_of",
    "overridden",
    "parse_expression",
    "parse_file",
    "parse_template",
    "parse_variable_file",
]
