"""A function declares its parameters, and `Function.call` does what all of them share.

It converts each argument, refuses null, takes marks off and puts them on the result, answers with
an unknown if an argument is unknown, and charges for reading the arguments. So a body sees known,
unmarked values, unless a parameter says otherwise.

A message never holds an argument's text. It may say `{it}`, which becomes the argument at fault
only when no argument is marked.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Literal, TypeVar

from shadowplan.errors import InputError
from shadowplan.language.functions.host import Host
from shadowplan.values.convert import convert, with_article
from shadowplan.values.language_value import (
    DYNAMIC_VAL,
    FALSE,
    NO_MARKS,
    NOT_NULL,
    TRUE,
    LanguageUnknown,
    Val,
    joined,
    string,
    unknown,
)
from shadowplan.values.set_order import quoted
from shadowplan.values.types import DYNAMIC, NUMBER, STRING, Type, TypeMismatch, list_of

# None says that the result is not known yet.
Result = Val | str | bool | None
Body = TypeVar("Body", bound=Callable[..., Result])

STRING_LIST = list_of(STRING)
_MAX_SHOWN = 200


class FunctionError(InputError):
    """A call failed. `argument` is the position, from 0, of the argument at fault."""

    def __init__(self, message: str, argument: int | None = None) -> None:
        self.message = message
        self.argument = argument

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, slots=True)
class Param:
    """A parameter of a built-in function. `null` and `unknown` say that the body takes those."""

    type: Type = DYNAMIC
    # What the body gets in place of the Val.
    read: Callable[[Val], Any] | None = None
    # The kinds that a parameter of any type is limited to.
    kinds: tuple[str, ...] = ()
    null: bool = False
    unknown: bool = False
    # Whether the result's type can be told though this argument's cannot.
    untyped: bool = False
    # Which marks move to the result. The body sees the others.
    lifts: Literal["all", "outer", "none"] = "all"
    # The body sees even those that move, to keep them out of a message or a record.
    sees_marks: bool = False

    def but(self, **changes: Any) -> "Param":
        """Return a copy with some fields changed."""
        return replace(self, **changes)


def whole(val: Val) -> int:
    if type(val.raw) is not int or not -(2**63) <= val.raw < 2**63:
        raise TypeMismatch("a whole number that fits in 64 bits is required")
    return val.raw


ANY = Param()
ANYTHING = Param(null=True, unknown=True, untyped=True)
TEXT = Param(STRING, attrgetter("raw"))
# An unknown result is not marked for these, as in OpenTofu. The known one will be.
OUTER_TEXT = TEXT.but(lifts="outer")
NUM = Param(NUMBER)
INT = Param(NUMBER, whole)
STRINGS = Param(STRING_LIST)
LIST = Param(list_of(DYNAMIC))


@dataclass(frozen=True, slots=True)
class Function:
    """A built-in function with its declaration."""

    body: Callable[..., Result]
    params: tuple[Param, ...]
    rest: Param | None
    least: int
    most: int | None
    # A callable is asked only when the result is unknown, and gets the arguments as Vals.
    returns: Type | Callable[..., Type]
    nullable: bool
    hosted: bool
    constant_time: bool

    def call(self, given: Sequence[Val], host: Host) -> Val:
        """Check the arguments and run the body, or raise `FunctionError`."""
        try:
            return self._call(given, host)
        except TypeMismatch as mismatch:
            raise FunctionError(_sentence(mismatch.reason)) from None
        except FunctionError as error:
            if error.argument is not None and "{it}" in error.message:
                error.message = error.message.replace("{it}", _shown(given, error.argument))
            raise

    def _call(self, given: Sequence[Val], host: Host) -> Val:
        params = self.params
        if len(given) != len(params) or self.least > len(params):
            params = self._params_for(len(given))
        args = []
        marks = outer = NO_MARKS
        waiting = untyped = False
        work = 0
        for position, param in enumerate(params):
            val = given[position]
            if param.type is not val.type and param.type is not DYNAMIC:
                val = _converted(val, param.type, position)
            raw = val.raw
            kind = type(raw)
            if kind is LanguageUnknown:
                waiting = waiting or not param.unknown
                untyped = untyped or (val.type.kind == "dynamic" and not param.untyped)
            elif raw is None and not param.null and not untyped:
                raise FunctionError("The argument must not be null.", position)
            if param.lifts == "all":
                if kind is tuple or kind is dict or val.marks:
                    work += val.size
                    if found := val.deep_marks():
                        marks = joined(marks, found)
                        val = val if param.sees_marks else val.deep_unmarked()
                elif kind is str:
                    work += len(raw) >> 4
            else:
                work += len(raw) if kind is tuple or kind is dict else val.size
                if val.marks and param.lifts == "outer":
                    outer, val = joined(outer, val.marks), val.unmarked()
            args.append(val)
        if untyped:
            return DYNAMIC_VAL.marked(marks)
        if work and not self.constant_time:
            host.spend(work)
        for position, param in enumerate(params):
            if param.kinds and args[position].type.kind not in param.kinds:
                raise wrong_kind(args[position], param.kinds, position)
        if waiting:
            return self._unknown(args).marked(marks)
        result = self._run(params, args, host)
        return result.marked(joined(marks, outer)) if marks or outer else result

    def _run(self, params: Sequence[Param], args: list[Val], host: Host) -> Val:
        seen: list[Any] = [host] if self.hosted else []
        for position, param in enumerate(params):
            try:
                seen.append(param.read(args[position]) if param.read else args[position])
            except TypeMismatch as mismatch:
                raise FunctionError(_sentence(mismatch.reason), position) from None
        result = self.body(*seen)
        if isinstance(result, Val):
            return result
        if isinstance(result, str):
            return string(result)
        if result is None:
            return self._unknown(args)
        return TRUE if result else FALSE

    def _unknown(self, args: list[Val]) -> Val:
        type_ = self.returns if isinstance(self.returns, Type) else self.returns(*args)
        return unknown(type_) if self.nullable else unknown(type_, NOT_NULL)

    def _params_for(self, count: int) -> tuple[Param, ...]:
        if count < self.least or (self.most is not None and count > self.most):
            limit, word = (self.least, "least") if count < self.least else (self.most, "most")
            bound = "" if self.least == self.most else f"at {word} "
            takes = f"{bound}{limit} argument{'' if limit == 1 else 's'}"
            raise FunctionError(f"The function takes {takes}, not {count}.")
        return self.params + (self.rest or ANY,) * (count - len(self.params))


FUNCTIONS: dict[str, Function] = {}


def function(
    name: str,
    *params: Param,
    returns: Type | Callable[..., Type] = STRING,
    rest: Param | None = None,
    least: int = 0,
    most: int | None = None,
    nullable: bool = False,
    hosted: bool = False,
    constant_time: bool = False,
) -> Callable[[Body], Body]:
    """Declare a built-in function.

    `rest` is the parameter of any further arguments, and `least` and `most` bound the number of all
    arguments. A `hosted` body takes the host first. An unknown result is promised not to be null,
    unless the function is `nullable`. A `constant_time` function is not charged for the size of its
    arguments.
    """

    def declare(body: Body) -> Body:
        counts = max(least, len(params)), most if rest else len(params)
        FUNCTIONS[name] = Function(
            body, params, rest, *counts, returns, nullable, hosted, constant_time
        )
        return body

    return declare


def first_type(first: Val, *_: Val) -> Type:
    return first.type


def wrong_kind(val: Val, kinds: Sequence[str], position: int) -> FunctionError:
    wanted = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
    return FunctionError(f"A {wanted} is required, not {with_article(val.type)}.", position)


def strings(texts: Sequence[str]) -> Val:
    return Val(STRING_LIST, tuple(map(string, texts)))


def _converted(val: Val, wanted: Type, position: int) -> Val:
    try:
        return convert(val, wanted)
    except TypeMismatch as mismatch:
        raise FunctionError(_sentence(mismatch.reason), position) from None


def _sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:]}."


def _shown(given: Sequence[Val], position: int) -> str:
    if any(val.deep_marks() for val in given):
        return "(sensitive value)"
    text = convert(given[position], STRING).raw
    return quoted(text[:_MAX_SHOWN]) + "…" * (len(text) > _MAX_SHOWN)
