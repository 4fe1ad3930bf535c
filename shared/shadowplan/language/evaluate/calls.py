"""Function calls, `try` and `can` among them, and the host that functions see."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from shadowplan.language import limits
from shadowplan.language.constraints import mismatch_text, read_type
from shadowplan.language.evaluate.frame import (
    Code,
    Compiled,
    Frame,
    all_of,
    bounded,
    constant,
    converted,
)
from shadowplan.language.failures import EvalError, LimitError
from shadowplan.language.functions import FunctionError, built_in_functions, function_names
from shadowplan.language.functions.host import FileReader, Unanswered
from shadowplan.language.problems import NOWHERE, ConfigError, Problems, Span, near
from shadowplan.language.references import Reference, references
from shadowplan.language.syntax import parse_template
from shadowplan.language.syntax.tree import CallExpr, Conversion, Expr
from shadowplan.recent import Recent
from shadowplan.values.language_value import (
    DYNAMIC_VAL,
    FALSE,
    NO_MARKS,
    NOT_NULL,
    TRUE,
    Val,
    unknown,
)
from shadowplan.values.types import BOOL, STRING, Type, TypeMismatch

# Parsing and compiling an expression costs about this many evaluations of it.
_PARSING = 8
# The characters of all the templates that are kept compiled. A library of policies has hundreds.
_KEPT_TEMPLATES = 4_000_000


def call(node: CallExpr, args: Sequence[Code]) -> Code:
    """Compile a function call. `try` and `can` get their arguments unevaluated."""
    name = node.name.removeprefix("core::")
    lazy = {"try": _try, "can": _can}.get(name)
    if lazy and not node.expand:
        return lambda frame: lazy(args, node.span, frame)
    provided = node.name.startswith("provider::")
    exists = provided or name in function_names()
    functions = built_in_functions()

    def code(frame: Frame) -> Val:
        if not exists:
            raise EvalError(node.span, lambda: no_function(node.name))
        vals, failure = all_of(args[-1:] if lazy else args, frame)
        if failure:
            raise failure.giving(DYNAMIC_VAL)
        if node.expand:
            last = vals.pop()
            if (more := _expanded(last, node.args[-1].span, frame)) is None:
                return DYNAMIC_VAL
            if lazy:
                return lazy([*args[:-1], *(constant(val).code for val in more)], node.span, frame)
            vals += more
        frame.call = node.span
        try:
            if provided:
                frame.spend(1000 + sum(val.size for val in vals))
                return bounded(frame.scope.provider_function(node.name, vals), node.span)
            return bounded(functions[name].call(vals, _Host(frame)), node.span)
        except Unanswered:
            return DYNAMIC_VAL.marked(NO_MARKS.union(*(val.deep_marks() for val in vals)))
        except FunctionError as error:
            raise _failed(node, error) from None
        except EvalError as error:  # Its place is in a template.
            raise error.after(EvalError(node.span, f"The call to {node.name} failed.")) from None

    return code


def conversion(
    node: Conversion, args: Sequence[Code], compiled: Callable[[Expr], Compiled]
) -> Code:
    """Compile Terraform's `convert(value, type)`."""

    def code(frame: Frame) -> Val:
        def read_default(default: Expr, _: Problems, type_: Type) -> Val:
            return converted(compiled(default).code(frame), type_, default.span, "default")

        if node.wanted is None:
            raise EvalError(node.span, "The function convert takes a value and a type.")
        problems = Problems()
        constraint = read_type(node.wanted, problems, read_default)
        if problems:
            raise EvalError(problems.errors[0].span, problems.errors[0].message)
        try:
            given = args[0](frame)
        except EvalError as error:
            raise error.giving(DYNAMIC_VAL) from None
        frame.spend(given.size)
        try:
            return constraint.apply(given)
        except TypeMismatch as mismatch:
            reason = mismatch.reason if given.deep_marks() else mismatch_text(mismatch)
            raise EvalError(node.span, f"The call to convert failed: {reason}.") from None

    return code


def no_function(name: str) -> str:
    return f'There is no function named "{name}".{near(name, sorted(function_names()))}'


def _failed(node: CallExpr, error: FunctionError) -> EvalError:
    position = error.argument
    if position is None or not node.args:
        return EvalError(node.span, lambda: f"The call to {node.name} failed. {error}")
    span = node.args[min(position, len(node.args) - 1)].span
    return EvalError(span, lambda: f"Invalid argument {position + 1} to {node.name}. {error}")


def _expanded(val: Val, span: Span, frame: Frame) -> list[Val] | None:
    """Return the elements of an argument that is followed by `...`, or None if it is unknown."""
    if val.is_null or val.type.kind not in ("list", "set", "tuple", "dynamic"):
        raise EvalError(span, 'The argument before "..." must be a list or a set, and not null.')
    if not val.is_known:
        return None
    frame.spend(len(val.raw))
    return [element.marked(val.marks) for element in val.raw]


def _try(args: Sequence[Code], span: Span, frame: Frame) -> Val:
    failure = None
    for code in args:
        try:
            val = code(frame)
        except EvalError as error:
            failure = error.after(failure)
        else:
            # What is not known yet may still fail, and the next argument may have another type.
            return val if val.is_wholly_known else DYNAMIC_VAL
    whole = EvalError(span, "No argument of try succeeded. End with one that cannot fail.")
    raise failure.after(whole) if failure else whole


def _can(args: Sequence[Code], span: Span, frame: Frame) -> Val:
    if len(args) != 1:
        raise EvalError(span, f"The function can takes 1 argument, not {len(args)}.")
    try:
        return TRUE if args[0](frame).is_wholly_known else unknown(BOOL)
    except EvalError:
        return FALSE


class _CompiledTemplate(NamedTuple):
    compiled: Compiled
    references: list[Reference]
    length: int


def _compile_template(source: str, name: str) -> _CompiledTemplate:
    from shadowplan.language.evaluate.compiler import compiled

    # A template may hold secrets that no mark knows of, so its text is never quoted.
    tree = parse_template(source, name or "(template)", quote=False)
    return _CompiledTemplate(compiled(tree), references(tree), len(source))


_templates: Recent[_CompiledTemplate] = Recent(_KEPT_TEMPLATES, lambda kept: 1000 + kept.length)


class _Host:
    __slots__ = ("_frame",)

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    @property
    def files(self) -> FileReader:
        return self._frame.scope.host.files

    def plan_timestamp(self) -> Val:
        return self._frame.scope.host.plan_timestamp()

    def impure(self, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        made = self._frame.scope.host.impure(self._frame.site(), name, args, make)
        return made if made.is_known else unknown(STRING, NOT_NULL)

    def spend(self, units: int) -> None:
        self._frame.spend(units)

    def render(self, source: str, name: str, variables: Mapping[str, Val]) -> Val:
        frame = self._frame
        if frame.templates >= limits.TEMPLATE_NESTING:
            most = limits.TEMPLATE_NESTING
            raise LimitError(NOWHERE, f"Templates include each other more than {most} deep.")
        sequences = source.count("${") + source.count("%{") + source.count("\n")
        frame.spend(20 * sequences + (len(source) >> 4) + len(variables))
        try:
            template, used, _ = _templates.get(
                (source, name), lambda: _compile_template(source, name)
            )
        except ConfigError as error:
            raise EvalError(error.problems[0].span, error.problems[0].message) from None
        for reference in used:
            if reference.root not in variables:
                message = f'The template uses "{reference.root}", which is not among its variables.'
                raise EvalError(reference.span, message + near(reference.root, variables))
        frame.spend(_PARSING * template.weight)
        outer, frame.names = frame.names, dict(variables)
        frame.templates += 1
        try:
            return template.code(frame)
        finally:
            frame.names = outer
            frame.templates -= 1
