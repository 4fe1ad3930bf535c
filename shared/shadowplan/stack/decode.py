"""Decoding a block's body against its schema.

Blocks are taken from the shape of the file and attributes from expressions, as in Terraform.
Every mistake in a body is reported, not only the first.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from shadowplan.stack.convert import convert
from shadowplan.stack.documents import COMMENT
from shadowplan.stack.expressions import Resolve, evaluate
from shadowplan.stack.loose import ANYTHING
from shadowplan.stack.problems import Document, Fault, Problems, Where, unsupported
from shadowplan.stack.sources import python_tree
from shadowplan.stack.syntax import Expression
from shadowplan.values.blocks import empty_object
from shadowplan.values.schema import Attribute, Block, Nested
from shadowplan.values.types import Path, Type, object_of
from shadowplan.values.value import UNKNOWN, Value, ValueSet, bare
from shadowplan.values.wrappers import concrete_form

_META_ARGUMENTS = ("count", "for_each", "depends_on", "lifecycle", "provider", "provisioner")


class Decoder:
    """One pass over a body. Sensitive paths gather in `marks`, and mistakes in `problems`."""

    def __init__(self, resolve: Resolve, problems: Problems) -> None:
        self.resolve = resolve
        self.problems = problems
        self.marks: list[Path] = []

    def body(
        self, body: dict[Any, Expression], block: Block, where: Where, path: Path = ()
    ) -> dict[str, Value]:
        self.check_names(body, block, where, path)
        return self.members(block.type.attributes, body, block, where, path)

    def check_names(
        self, body: dict[Any, Expression], block: Block, where: Where, path: Path = ()
    ) -> None:
        declared = block.type.attributes
        for name in body:
            if not isinstance(name, str):
                self.problems.add(where, "The name of an argument cannot be an expression.")
            elif name == "dynamic" and name not in declared:
                self.problems.add(where.at(name), unsupported("Dynamic blocks"))
            elif name not in declared and name != COMMENT:
                hint = self.problems.suggest(name, (*declared, *(() if path else _META_ARGUMENTS)))
                hint = hint or " Remove it, or check that the provider's version has it."
                self.problems.add(where.at(name), f"Unknown attribute or block.{hint}")

    def members(
        self,
        names: Iterable[str],
        body: dict[Any, Expression],
        block: Block,
        where: Where,
        path: Path = (),
    ) -> dict[str, Value]:
        value: dict[str, Value] = {}
        for name in names:
            attribute, written = block.attributes.get(name), body.get(name)
            try:
                if attribute is None:
                    nested = block.blocks[name]
                    value[name] = self._blocks(written, nested, where.at(name), (*path, name))
                elif written is None and not attribute.required:
                    value[name] = None
                else:
                    value[name] = self._attribute(written, attribute, (*path, name))
            except Fault as fault:
                self.problems.fault(where.at(name), fault)
                value[name] = UNKNOWN
        return value

    def _attribute(self, written: Expression, attribute: Attribute, path: Path) -> Value:
        before = len(self.marks)
        value = convert(evaluate(written, self.resolve), _wanted(attribute), path, self.marks)
        try:
            _check_flags(value, attribute)
        except Fault as fault:
            raise Fault(fault.reason) if len(self.marks) > before else fault from None
        return value

    def _blocks(self, written: Expression, nested: Nested, where: Where, path: Path) -> Value:
        if nested.nesting == "map":
            return self._labelled(written, nested, where, path)
        bodies = _bodies(written, where)
        single = nested.nesting in ("single", "group")
        least, most = nested.min_items, 1 if single else nested.max_items
        if len(bodies) < least:
            raise Fault(f"At least {least} of this block must be given.")
        if most and len(bodies) > most:
            raise Fault(f"At most {most} of this block may be given.")
        if single:
            if bodies:
                return self.body(bodies[0][0], nested.block, bodies[0][1], path)
            return empty_object(nested.block) if nested.nesting == "group" else None
        before = len(self.marks)
        values = [
            self.body(body, nested.block, place, (*path, index))
            for index, (body, place) in enumerate(bodies)
        ]
        if nested.nesting == "set":
            self.marks[before:] = [path] if len(self.marks) > before else []
            return ValueSet(values)
        return _fit(values, nested)

    def _labelled(self, written: Expression, nested: Nested, where: Where, path: Path) -> Value:
        values = {}
        for labels, outer in _bodies(written, where):
            for label, inner in labels.items():
                if not isinstance(label, str):
                    raise Fault("The label of a block cannot be an expression.")
                for body, place in _bodies(inner, outer.at(label)) if label != COMMENT else ():
                    if label in values:
                        raise Fault("This label is used twice.", (label,))
                    values[label] = self.body(body, nested.block, place, (*path, label))
        return _fit(values, nested)


def _bodies(written: Expression, where: Where) -> list[tuple[dict[Any, Expression], Where]]:
    if written is None:
        return []
    if isinstance(written, dict):
        return [(written, where)]
    if isinstance(written, list) and all(isinstance(one, dict) for one in written):
        return [(one, where.at(index)) for index, one in enumerate(written)]
    raise Fault(
        "This is a block: write it out as a mapping, or a list of mappings. Only its attributes "
        "may be expressions."
    )


def _fit(values: list[Value] | dict[str, Value], nested: Nested) -> Value:
    """List and map blocks with dynamic members travel as tuples and objects of their own type."""
    wrapped = nested.block_type.kind == "dynamic"
    return concrete_form(nested.collection_type, values) if wrapped else values


def _wanted(attribute: Attribute) -> Type:
    """The attribute's type, in which a nested type's members may be left out."""
    nested = attribute.nested
    if nested is None:
        return attribute.type
    members = nested.block.attributes
    optional = frozenset(name for name, member in members.items() if not member.required)
    each = object_of({name: _wanted(member) for name, member in members.items()}, optional)
    if nested.nesting == "single" or nested.nesting == "group":
        return each
    return Type(nested.nesting, (each,))


def _check_flags(value: Value, attribute: Attribute) -> None:
    if bare(value) is None:
        if attribute.required:
            raise Fault("This attribute is required. Give it a value.")
        return
    if attribute.computed and not attribute.optional and not attribute.required:
        raise Fault("The provider sets this attribute, so a stack cannot. Remove it.")
    if attribute.nested:
        for steps, members in attribute.nested.objects(value):
            for name, member in attribute.nested.block.attributes.items():
                try:
                    _check_flags(members[name], member)
                except Fault as fault:
                    raise Fault(fault.reason, (*steps, name, *fault.path)) from None


def decode_settings(block: Block, plain: Mapping[str, object], base: Value) -> Value:
    """Lay settings over a provider's configuration. Each replaces a whole attribute or block."""
    problems, where = Problems(), Where(Document(""), label="provider settings")
    decoder = Decoder(lambda _: ANYTHING, problems)
    value = empty_object(block) | (base if isinstance(base, dict) else {})
    try:
        body = python_tree(plain)
        decoder.check_names(body, block, where)
        declared = [name for name in body if name in block.type.attributes]
        value |= decoder.members(declared, body, block, where)
    except Fault as fault:
        problems.fault(where, fault)
    problems.raise_any()
    return {name: value[name] for name in block.type.attributes}
