"""Function calls, `try` and `can` among them, and the host that functions see."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal

from shadowplan.language import functions, limits
from shadowplan.language.evaluate.run import Code, Compiled, Run, all_of, bounded, constant
from shadowplan.language.failures import EvalError, LimitError
from shadowplan.language.functions import FunctionError
from shadowplan.language.functions.host import Unanswered
from shadowplan.language.problems import NOWHERE, ConfigError, Span, near
from shadowplan.language.references import Reference, references
from shadowplan.language.syntax import parse_template
from shadowplan.language.syntax.tree import Call
from shadowplan.values.types import BOOL, STRING
from shadowplan.values.val import DYNAMIC_VAL, FALSE, NO_MARKS, NOT_NULL, TRUE, Val, unknown

# Parsing and compiling an expression costs about this many evaluations of it.
_PARSING = 8
_CACHED_TEMPLATE = 100_000


def call(node: Call, args: Sequence[Code]) -> Code:
    name = node.name.removeprefix("core::")
    lazy = {"try": _try, "can": _can}.get(name)
    if lazy and not node.expand:
        return lambda run: lazy(args, node.span, run)
    provided = node.name.startswith("provider::")

    def code(run: Run) -> Val:
        if not provided and name not in functions.NAMES:
            raise EvalError(node.span, lambda: no_function(node.name))
        vals, failure = all_of(args[-1:] if lazy else args, run)
        if failure:
            raise failure.giving(DYNAMIC_VAL)
        if node.expand:
            last = vals.pop()
            if (more := _expanded(last, node.args[-1].span, run)) is None:
                return DYNAMIC_VAL
            if lazy:
                return lazy([*args[:-1], *(constant(one).code for one in more)], node.span, run)
            vals += more
        run.call = node.span
        try:
            if provided:
                run.spend(1000 + sum(val.size for val in vals))
                return bounded(run.scope.provider_function(node.name, vals), node.span)
            return bounded(functions.call(name, vals, _Host(run)), node.span)
        except Unanswered:
            return DYNAMIC_VAL.marked(NO_MARKS.union(*(val.deep_marks() for val in vals)))
        except FunctionError as error:
            raise _failed(node, error) from None
        except EvalError as error:  # Its place is in a template.
            raise error.after(EvalError(node.span, f"The call to {node.name} failed.")) from None

    return code


def no_function(name: str) -> str:
    return f'There is no function named "{name}".{near(name, sorted(functions.NAMES))}'


def _failed(node: Call, error: FunctionError) -> EvalError:
    at = error.argument
    if at is None or not node.args:
        return EvalError(node.span, lambda: f"The call to {node.name} failed. {error}")
    span = node.args[min(at, len(node.args) - 1)].span
    return EvalError(span, lambda: f"Invalid argument {at + 1} to {node.name}. {error}")


def _expanded(val: Val, span: Span, run: Run) -> list[Val] | None:
    if val.is_null or val.type.kind not in ("list", "set", "tuple", "dynamic"):
        raise EvalError(span, 'The argument before "..." must be a list or a set, and not null.')
    if not val.is_known:
        return None
    run.spend(len(val.raw))
    return [one.marked(val.marks) for one in val.raw]


def _try(args: Sequence[Code], span: Span, run: Run) -> Val:
    failure = None
    for code in args:
        try:
            val = code(run)
        except EvalError as error:
            failure = error.after(failure)
        else:
            # What is not known yet may still fail, and the next argument may have another type.
            return val if val.is_wholly_known else DYNAMIC_VAL
    whole = EvalError(span, "No argument of try succeeded. End with one that cannot fail.")
    raise failure.after(whole) if failure else whole


def _can(args: Sequence[Code], span: Span, run: Run) -> Val:
    if len(args) != 1:
        raise EvalError(span, f"The function can takes 1 argument, not {len(args)}.")
    try:
        return TRUE if args[0](run).is_wholly_known else unknown(BOOL)
    except EvalError:
        return FALSE


def _template(source: str, name: str) -> tuple[Compiled, list[Reference]]:
    from shadowplan.language.evaluate.compiler import compiled

    # A template may hold secrets that no mark knows of, so its text is never quoted.
    tree = parse_template(source, name or "(template)", quote=False)
    return compiled(tree), references(tree)


_cached_template = lru_cache(maxsize=64)(_template)


class _Host:
    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def cwd(self) -> str:
        return self._run.scope.host.cwd

    @property
    def home(self) -> str:
        return self._run.scope.host.home

    def read_file(self, path: str) -> bytes:
        return self._run.scope.host.read_file(path)

    def file_kind(self, path: str) -> Literal["file", "dir"] | None:
        return self._run.scope.host.file_kind(path)

    def list_files(self, folder: str) -> Iterable[str]:
        return self._run.scope.host.list_files(folder)

    def plan_timestamp(self) -> Val:
        return self._run.scope.host.plan_timestamp()

    def impure(self, name: str, args: Sequence[Val], make: Callable[[], Val]) -> Val:
        made = self._run.scope.host.impure(self._run.site(), name, args, make)
        return made if made.is_known else unknown(STRING, NOT_NULL)

    def spend(self, units: int) -> None:
        self._run.spend(units)

    def render(self, source: str, name: str, variables: Mapping[str, Val]) -> Val:
        run = self._run
        if run.templates >= limits.TEMPLATE_NESTING:
            most = limits.TEMPLATE_NESTING
            raise LimitError(NOWHERE, f"Templates include each other more than {most} deep.")
        sequences = source.count("${") + source.count("%{") + source.count("\n")
        run.spend(20 * sequences + (len(source) >> 4) + len(variables))
        try:
            read = _cached_template if len(source) < _CACHED_TEMPLATE else _template
            template, used = read(source, name)
        except ConfigError as error:
            raise EvalError(error.problems[0].span, error.problems[0].message) from None
        for reference in used:
            if reference.root not in variables:
                message = f'The template uses "{reference.root}", which is not among its variables.'
                raise EvalError(reference.span, message + near(reference.root, variables))
        run.spend(_PARSING * template.weight)
        outer, run.names = run.names, dict(variables)
        run.templates += 1
        try:
            return template.code(run)
        finally:
            run.names = outer
            run.templates -= 1
