"""Decoding a body into an object by a provider's schema. Every mistake in it is reported.

The content of a `dynamic` whose elements are not known is only outlined: its names are checked, and
nothing in it is evaluated. The content of one that has no elements is not looked at.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shadowplan.language.evaluate import evaluate_in
from shadowplan.language.evaluate.frame import Frame, bounded, elements, mismatch_text, present
from shadowplan.language.failures import EvalError, InvalidReference, LimitError, UnreachableFile
from shadowplan.language.forms import as_keyword, as_list, as_map, as_string
from shadowplan.language.layout import layout_of
from shadowplan.language.problems import NOWHERE, Problems, Span
from shadowplan.language.scope import Scope
from shadowplan.language.syntax import body as syntax
from shadowplan.language.syntax.body import DYNAMIC, Body, BodySchema, name_of, unexpected
from shadowplan.language.syntax.tree import Expr
from shadowplan.values.convert import convert, with_article
from shadowplan.values.language_value import (
    NO_MARKS,
    Marks,
    Val,
    list_val,
    map_val,
    object_val,
    set_val,
    tuple_val,
    unknown,
)
from shadowplan.values.schema import AttributeSchema, BlockSchema, Nested
from shadowplan.values.types import STRING, Path, Type, TypeMismatch
from shadowplan.values.unify import PRIMITIVES

_PLAIN_DYNAMIC = BodySchema(("for_each", "iterator"), {"content": ()}, ("for_each",))
_LABELLED_DYNAMIC = BodySchema(
    ("for_each", "iterator", "labels"), {"content": ()}, ("for_each", "labels")
)


def decode(
    body: Body,
    block: BlockSchema,
    scope: Scope,
    problems: Problems,
    subject: str = "",
    validating: bool = False,
) -> Val:
    """Evaluate a body by its schema. Wherever a problem is reported, the value is unknown.

    `subject` names the body in messages. `validating` says that the block may have no instance,
    which excuses a null.
    """
    try:
        return bounded(
            _Decoder(Frame(scope), problems, validating).body(body, block, subject), body.span
        )
    except (LimitError, InvalidReference) as error:
        error.span = body.span if error.span is NOWHERE else error.span
        problems.extend(error.problems(subject))
        return object_val({name: unknown(type_) for name, type_ in block.type.attributes.items()})


class _DecodedBlock(NamedTuple):
    """One nested block. It is not `certain` if it stands for an unknown number of blocks."""

    label: str
    value: Val
    span: Span
    certain: bool = True
    marks: Marks = NO_MARKS


@dataclass(slots=True)
class _Decoder:
    frame: Frame
    problems: Problems
    validating: bool
    outlining: bool = False
    # Inside a `dynamic` over a sensitive value, whose members carry no marks.
    concealing: bool = False

    def body(self, body: Body, block: BlockSchema, subject: str) -> Val:
        layout = layout_of(block)
        self.frame.spend(20 + (len(layout.absent) >> 1))
        content = self._content(body, layout.schema, subject)
        members = dict(layout.absent)
        for name, written in content.attributes.items():
            wanted, path = layout.wanted[name], _below(subject, name)
            members[name] = self._attribute(written, block.attributes[name], wanted, path)
        groups: dict[str, list[syntax.BlockNode]] = {name: [] for name in layout.needed}
        for nested_block in content.blocks:
            groups.setdefault(name_of(nested_block), []).append(nested_block)
        for name, blocks in groups.items():
            nested = layout.nested.get(name)
            if nested is None or name in content.attributes:
                schema = layout.schema if nested is None else BodySchema((name,))
                message = unexpected(replace(blocks[0], type=name), schema, self.problems)
                self.problems.add(blocks[0].span, message, subject, code="unknown-name", name=name)
                continue
            made = self._blocks(name, blocks, nested, body.span, subject)
            # An attribute that is written as blocks stays null if a `dynamic` gives none.
            if name not in block.attributes or not made.is_known or made.raw:
                members[name] = made
        for name in layout.required:
            if name not in content.attributes and name not in groups:
                message = f'The argument "{name}" is required. Give it a value.'
                self.problems.add(body.span, message, subject, code="missing-argument")
                members[name] = unknown(members[name].type)
        return object_val(members) if layout.varies else Val(block.type, members)

    def _content(self, body: Body, schema: BodySchema, subject: str) -> syntax.Content:
        found = Problems()
        content = body.content(schema, found)
        if found:
            self.problems.extend(replace(problem, subject=subject) for problem in found.errors)
        return content

    def _report(self, error: EvalError, subject: str) -> None:
        self.problems.extend((error.concealed() if self.concealing else error).problems(subject))

    def _attribute(
        self, written: syntax.AttributeNode, attribute: AttributeSchema, wanted: Type, subject: str
    ) -> Val:
        if self.outlining:
            return unknown(attribute.type)
        try:
            given = evaluate_in(written.expr, self.frame)
            self.frame.spend(given.size)
            try:
                val = convert(given, wanted)
                _check_flags(val, attribute, self.validating)
            except TypeMismatch as mismatch:
                shown = TypeMismatch(mismatch.reason) if given.deep_marks() else mismatch
                span = _span_in(written, mismatch.path)
                raise EvalError(span, f"Invalid value: {mismatch_text(shown)}.") from None
        except EvalError as error:
            self._report(error, subject)
            return unknown(attribute.type)
        return val

    def _blocks(
        self,
        name: str,
        blocks: Sequence[syntax.BlockNode],
        nested: Nested,
        span: Span,
        subject: str,
    ) -> Val:
        """Decode all blocks of one nested type into one value, and check how many there are."""
        made: list[_DecodedBlock] = []
        before, path = len(self.problems), _below(subject, name)
        try:
            for block in blocks:
                if block.type == DYNAMIC:
                    made += self._dynamic(block, nested, path)
                else:
                    value = self.body(block.body, nested.block, path)
                    made.append(
                        _DecodedBlock("".join(block.labels), value, block.span, not self.outlining)
                    )
        except EvalError as error:
            self._report(error, path)
            return unknown(nested.block_type)
        single = nested.nesting in ("single", "group")
        marks = NO_MARKS.union(*(decoded.marks for decoded in made))
        if not all(decoded.certain for decoded in made):
            return made[0].value if single else unknown(nested.block_type).marked(marks)
        most = 1 if single else nested.max_items
        if len(made) < nested.min_items and len(self.problems) == before:
            message = f'Too few "{name}" blocks: at least {nested.min_items} must be given.'
            self.problems.add(span, message, subject)
        elif most and len(made) > most:
            message = f'Too many "{name}" blocks: at most {most} may be given.'
            self.problems.add(made[most].span, message, subject)
        if single:
            return made[0].value if made else layout_of(nested.block).none_of(nested)
        if nested.nesting == "map":
            return self._by_label(made, nested, path).marked(marks)
        return _sequence([decoded.value for decoded in made], nested)

    def _by_label(self, made: Sequence[_DecodedBlock], nested: Nested, subject: str) -> Val:
        members: dict[str, Val] = {}
        for block in made:
            if members.setdefault(block.label, block.value) is not block.value:
                self.problems.add(block.span, "This label is used twice. Change one.", subject)
        varies = layout_of(nested.block).varies
        return object_val(members) if varies else map_val(members, nested.block.type)

    def _dynamic(
        self, block: syntax.BlockNode, nested: Nested, subject: str
    ) -> Iterator[_DecodedBlock]:
        """Yield the blocks that a `dynamic` block makes."""
        schema = _LABELLED_DYNAMIC if nested.nesting == "map" else _PLAIN_DYNAMIC
        content = self._content(block.body, schema, subject)
        given = {name: attribute.expr for name, attribute in content.attributes.items()}
        if len(content.blocks) != 1:
            raise EvalError(block.span, 'A dynamic block needs exactly one "content" block.')
        iterator = as_keyword(given["iterator"]) if "iterator" in given else block.labels[0]
        if iterator is None:
            raise EvalError(given["iterator"].span, "An iterator is one name, without quotes.")
        labels = as_list(given["labels"]) if "labels" in given else ()
        if labels is None or ("labels" in given and len(labels) != 1):
            raise EvalError(given["labels"].span, 'Give one label in a list, like ["name"].')
        body = content.blocks[0].body
        each = None if self.outlining else self._for_each(given.get("for_each"), subject)
        marks = each.marks if each else NO_MARKS
        if each is None or not each.is_known:
            outline = replace(self, outlining=True).body(body, nested.block, subject)
            yield _DecodedBlock("", outline.marked(marks), block.span, False, marks)
            return
        inner = replace(self, concealing=True) if marks else self
        outer = self.frame.names
        try:
            for key, value in elements(each):
                self.frame.names = outer | {iterator: object_val({"key": key, "value": value})}
                label = "".join(map(self._label, labels))
                made = inner.body(body, nested.block, subject).marked(marks)
                yield _DecodedBlock(label, made, block.span, True, marks)
        except (EvalError, UnreachableFile) as error:
            raise error.concealed() if marks else error from None
        finally:
            self.frame.names = outer

    def _for_each(self, expr: Expr | None, subject: str) -> Val | None:
        """Evaluate the collection of a `dynamic` block. Return None if it is missing or wrong."""
        try:
            each = evaluate_in(expr, self.frame) if expr else None
            if expr and each and (each.is_null or each.type.kind in PRIMITIVES):
                found = "null" if each.is_null else with_article(each.type)
                message = f"for_each needs a list, a set, a map or an object, not {found}."
                raise EvalError(expr.span, message)
        except EvalError as error:
            self._report(error, subject)
            return None
        return each

    def _label(self, expr: Expr) -> str:
        label = present(evaluate_in(expr, self.frame), STRING, expr.span, "label", self.frame)
        if label.marks or not label.is_known:
            raise EvalError(expr.span, "A label must be known when planning, and not sensitive.")
        return str(label.raw)


def _below(subject: str, name: str) -> str:
    return f"{subject}.{name}" if subject else name


def _sequence(values: list[Val], nested: Nested) -> Val:
    if not layout_of(nested.block).varies:
        collect = list_val if nested.nesting == "list" else set_val
        return collect(values, nested.block.type)
    if nested.nesting == "list":
        return tuple_val(values)
    try:
        return convert(tuple_val(values), nested.collection_type)
    except TypeMismatch:
        return set_val(values, nested.block.type)


def _check_flags(val: Val, attribute: AttributeSchema, may_be_null: bool) -> None:
    """Raise `TypeMismatch` if a required attribute is null or a read-only one is set.

    Validation passes `may_be_null`, since its null may belong to a block that has no instance.
    """
    if val.is_null:
        if attribute.required and not may_be_null:
            raise TypeMismatch("the attribute is required, so it cannot be null")
        return
    if attribute.computed and not attribute.optional and not attribute.required and val.is_known:
        raise TypeMismatch("it is read-only, since the provider sets it. Remove it")
    nested = attribute.nested
    if nested is None or not val.is_known:
        return
    objects: list[tuple[Path, Val]] = [((), val)]
    if nested.nesting not in ("single", "group"):
        steps = val.raw if nested.nesting == "map" else range(len(val.raw))
        objects = [((step,), val.raw[step]) for step in steps]
    for path, nested_object in objects:
        if type(nested_object.raw) is not dict:
            continue
        for name, member in nested_object.raw.items():
            try:
                _check_flags(member, nested.block.attributes[name], may_be_null)
            except TypeMismatch as mismatch:
                raise TypeMismatch(mismatch.reason, (*path, name, *mismatch.path)) from None


def span_at(body: Body, block: BlockSchema, path: Path) -> Span:
    """Return where the argument at a path is written, or else the nearest thing around it."""
    return _written_at(body, block, path)[0]


def _written_at(body: Body, block: BlockSchema, path: Path) -> tuple[Span, int]:
    """Return the place of a path as `span_at` does, and how many of its steps were not found."""
    layout, unheard = layout_of(block), Problems()
    content = body.take(layout.schema, unheard)[0]
    name = str(path[0]) if path else ""
    if name in content.attributes:
        return _span_in(content.attributes[name], path[1:]), 0
    blocks = [written for written in content.blocks if name_of(written) == name]
    nested = layout.nested.get(name)
    if not blocks or nested is None:
        return body.span, len(path)
    step, rest = None, path[1:]
    if nested.nesting not in ("single", "group") and rest:
        step, rest = rest[0], rest[1:]
    if nested.nesting == "map":
        blocks = [
            written for written in blocks if written.type == DYNAMIC or written.labels == (step,)
        ] or blocks
    elif nested.nesting == "list" and isinstance(step, int):
        fixed = all(written.type != DYNAMIC for written in blocks[: step + 1])
        blocks = (blocks[step : step + 1] if fixed else []) or blocks
    if not rest:
        return blocks[0].span, 0
    # Which element a set or a `dynamic` made from which block is not known: take the best fit.
    found = [(blocks[0].span, len(rest))]
    for written in blocks:
        inside = (
            written.body.take(_PLAIN_DYNAMIC, unheard)[0].blocks
            if written.type == DYNAMIC
            else [written]
        )
        found += [_written_at(content_block.body, nested.block, rest) for content_block in inside]
    return min(found, key=lambda candidate: candidate[1])


def _span_in(attribute: syntax.AttributeNode, path: Path) -> Span:
    """Return where the part of an argument at a path is written, as nearly as can be told."""
    span, expr = attribute.span, attribute.expr
    for step in path:
        items = as_list(expr) or ()
        places = {as_string(key): (key.span, value) for key, value in as_map(expr) or ()}
        if isinstance(step, int) and 0 <= step < len(items):
            span, expr = items[step].span, items[step]
        elif isinstance(step, str) and step in places:
            span, expr = places[step]
        else:
            break
    return span
