"""Tuples, objects and strings, from their parts."""

from collections.abc import Sequence

from shadowplan.language import limits
from shadowplan.language.evaluate.frame import Code, Frame, all_of, bounded, present, too_long
from shadowplan.language.evaluate.operators import outcome
from shadowplan.language.failures import EvalError
from shadowplan.language.problems import Span
from shadowplan.values.language_value import (
    DYNAMIC_VAL,
    NO_MARKS,
    NOT_NULL,
    LanguageUnknown,
    Val,
    joined,
    object_val,
    safe_prefix,
    string,
    tuple_val,
    unknown,
)
from shadowplan.values.types import STRING

_UNKNOWN_TEXT = unknown(STRING, NOT_NULL)
_PREFIX_BYTES = 128


def tuple_from(items: Sequence[Code], span: Span) -> Code:
    def code(frame: Frame) -> Val:
        vals, failure = all_of(items, frame)
        result = bounded(tuple_val(vals), span)
        if failure:
            raise failure.giving(result)
        return result

    return code


def object_from(items: Sequence[tuple[Code, Code, Span]], span: Span, unique: bool) -> Code:
    """Compile an object. Of two equal keys the later wins, unless keys must be `unique`."""

    def code(frame: Frame) -> Val:
        members: dict[str, Val] = {}
        marks, known, failure = NO_MARKS, True, None
        for key_code, value_code, key_span in items:
            value, failed = outcome(value_code, frame)
            failure = failed.after(failure) if failed else failure
            try:
                key = present(key_code(frame), STRING, key_span, "key", frame)
                if unique and key.raw in members:
                    raise EvalError(key_span, "Two keys of this mapping come out the same.")
            except EvalError as error:
                known, failure = False, error.after(failure)
                continue
            marks = marks | key.marks if key.marks else marks
            if key.is_known:
                members[key.raw] = value
            else:
                known = False
        result = bounded(object_val(members), span).marked(marks) if known else DYNAMIC_VAL
        if failure:
            raise failure.giving(result)
        return result

    return code


def text_from(parts: Sequence[Code], spans: Sequence[Span], span: Span) -> Code:
    """Compile a template. If a part is unknown, the result still knows the text before it."""

    def code(frame: Frame) -> Val:
        vals, failure = all_of(parts, frame)
        texts: list[str] = []
        marks, known = NO_MARKS, True
        for val, part_span in zip(vals, spans, strict=True):
            raw = val.raw
            marks = joined(marks, val.marks) if val.marks and raw is not None else marks
            if type(raw) is LanguageUnknown:
                known = False
                continue
            if type(raw) is not str:
                try:
                    raw = present(val, STRING, part_span, "value in a string", frame).raw
                except EvalError as error:
                    failure = error.after(failure)
                    continue
            if known:
                texts.append(raw)
        if failure:
            raise failure.giving(_UNKNOWN_TEXT.marked(marks))
        result = _joined(texts, span, frame)
        return (result if known else _starting_with(result.raw)).marked(marks)

    return code


def _joined(texts: list[str], span: Span, frame: Frame) -> Val:
    length = sum(map(len, texts))
    if length > limits.STRING_CHARACTERS:
        raise too_long(span)
    frame.spend(length >> 4)
    return string("".join(texts))


def _starting_with(text: str) -> Val:
    start = text[:_PREFIX_BYTES].encode()[:_PREFIX_BYTES].decode(errors="ignore")
    return unknown(STRING, LanguageUnknown(True, safe_prefix(start))) if start else _UNKNOWN_TEXT


def join_from(loop: Code, span: Span) -> Code:
    """Compile `%{ for }`, which joins the strings that the turns of its loop give."""

    def code(frame: Frame) -> Val:
        turns, failure = outcome(loop, frame)
        if failure:
            raise failure.giving(_UNKNOWN_TEXT)
        if not turns.is_known:
            return _UNKNOWN_TEXT
        known = turns.is_wholly_known
        result = _joined([turn.raw for turn in turns.raw], span, frame) if known else _UNKNOWN_TEXT
        return result.marked(turns.deep_marks())

    return code
