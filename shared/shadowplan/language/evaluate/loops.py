"""`for` expressions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shadowplan.language import limits
from shadowplan.language.evaluate.frame import Code, Frame, bounded, elements, present, too_large
from shadowplan.language.evaluate.operators import outcome
from shadowplan.language.failures import EvalError, UnreachableFile
from shadowplan.language.syntax.tree import For
from shadowplan.values.convert import with_article
from shadowplan.values.language_value import DYNAMIC_VAL, Mark, Val, object_val, tuple_val
from shadowplan.values.types import BOOL, STRING
from shadowplan.values.unify import PRIMITIVES


@contextmanager
def _own_names(frame: Frame) -> Iterator[dict[str, Val]]:
    """Give a loop its own copy of the frame's names, to which it can add its iterators."""
    outer = frame.names
    frame.spend(8 + (len(outer) >> 2))
    frame.names = dict(outer)
    try:
        yield frame.names
    finally:
        frame.names = outer


@dataclass(slots=True)
class Loop:
    node: For
    collection: Code
    key: Code | None
    value: Code
    condition: Code | None
    weight: int  # Of one turn.

    def __call__(self, frame: Frame) -> Val:
        given, failure = outcome(self.collection, frame)
        if failure:
            raise failure.giving(DYNAMIC_VAL)
        if given.is_null or given.type.kind in PRIMITIVES:
            found = "null" if given.is_null else with_article(given.type)
            message = f'"for" needs a list, a set, a map or an object, not {found}.'
            raise EvalError(self.node.collection.span, message)
        if given.type.kind == "dynamic":
            return DYNAMIC_VAL
        frame.spend(self.weight * (len(given.raw) + 1 if given.is_known else 1))
        with _own_names(frame) as names:
            marks = given.marks
            if self.condition:
                # A condition that can never work is a mistake even if nothing is there to test.
                names[self.node.key_name] = names[self.node.value_name] = DYNAMIC_VAL
                try:
                    marks |= self._test(self.condition, frame).marks
                except EvalError as error:
                    raise error.giving(DYNAMIC_VAL) from None
            if not given.is_known:
                return DYNAMIC_VAL.marked(marks)
            try:
                return self._turns(given, frame)
            except (EvalError, UnreachableFile) as error:
                raise error.concealed() if given.marks else error from None

    def _test(self, condition: Code, frame: Frame) -> Val:
        return present(condition(frame), BOOL, self.node.span, 'condition of "for"', frame)

    def _turns(self, given: Val, frame: Frame) -> Val:
        """Run the loop over a known collection. A failing turn does not stop the later ones."""
        node, names = self.node, frame.names
        marks: set[Mark] = set(given.marks)
        groups: dict[str, list[Val]] = {}
        items: list[Val] = []
        known, size, failure = True, 0, None
        for names[node.key_name], names[node.value_name] in elements(given):
            try:
                included = self._test(self.condition, frame) if self.condition else None
                if included:
                    marks.update(included.marks)
                    known = known and included.is_known
                    if included.raw is not True:
                        continue
                key = self.key and self.key(frame)
                if key:
                    marks.update(key.marks)
                    if not key.is_known:
                        known = False
                        continue
                    key = present(key, STRING, node.span, "key", frame)
                    if key.raw in groups and not node.grouped:
                        failure = self._duplicate(key).after(failure)
                        continue
            except EvalError as error:
                known, failure = False, error.after(failure)
                continue
            value, failed = outcome(self.value, frame)
            failure = failed.after(failure) if failed else failure
            if key:
                groups.setdefault(key.raw, []).append(value)
            else:
                items.append(value)
            size += value.size
            if size > limits.VALUE_SIZE:
                raise too_large(node.span)
        result = self._gathered(groups, items) if known else DYNAMIC_VAL
        result = bounded(result.marked(frozenset(marks)), node.span)
        if failure:
            raise failure.giving(result)
        return result

    def _gathered(self, groups: dict[str, list[Val]], items: list[Val]) -> Val:
        if self.key is None:
            return tuple_val(items)
        if self.node.grouped:
            return object_val({key: tuple_val(group) for key, group in groups.items()})
        return object_val({key: group[0] for key, group in groups.items()})

    def _duplicate(self, key: Val) -> EvalError:
        shown = "a sensitive key" if key.marks else f'the key "{key.raw[:200]}"'
        message = f'Two items give {shown}. To group their values, put "..." after the value.'
        return EvalError(self.node.span, message)
