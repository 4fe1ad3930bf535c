"""Module calls whose `source` or `version` is computed, and so may differ from stack to stack.

A bundle holds the modules that were chosen when it was gathered. A preview, a roll-out or a
template takes it to stacks with other variables, which must not get modules that are not theirs.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from shadowplan.config.bundle import BundleFiles
from shadowplan.config.early import EarlyScope
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config, Module, ModuleCall, VariableBlock
from shadowplan.config.variables import fit, root_values
from shadowplan.language.forms import as_string
from shadowplan.language.problems import Problem, Problems
from shadowplan.language.syntax import Expr
from shadowplan.values.convert import convert
from shadowplan.values.language_value import DYNAMIC_VAL, Val
from shadowplan.values.types import STRING, TypeMismatch

_ANOTHER_MODULE = (
    "This stack's variables choose another source or version than these files were gathered "
    "with. Name this stack alone, with its folder and its variables."
)


def is_computed(call: ModuleCall) -> bool:
    written = filter(None, (call.written_source, call.written_version))
    return any(as_string(expression) is None for expression in written)


def has_computed_calls(config: Config) -> bool:
    return any(module.call and is_computed(module.call) for module in config.modules.values())


def wrong_modules(config: Config, sources: Sources) -> list[Problem]:
    """Return a problem for each call for which these variables choose another module."""
    if not has_computed_calls(config):
        return []
    values = root_values(config.root.variables, sources.variables, Problems())
    files = BundleFiles(config.bundle, sources.cwd, sources.home)
    return list(_wrong_below(config.root, lambda name: values.get(name, DYNAMIC_VAL), files))


def text_of(expression: Expr | None, scope: EarlyScope) -> str | None:
    """Return the text of a source or a version, or None if it is not known or is sensitive."""
    if expression is None:
        return ""
    value = scope.value(expression)
    if value.is_null:
        return ""
    with suppress(TypeMismatch):
        value = convert(value, STRING)
    return value.raw if type(value.raw) is str and not value.marks else None


def variables_of(
    declared: Mapping[str, VariableBlock], call: ModuleCall, caller: EarlyScope
) -> Callable[[str], Val]:
    """Return a function that gives a called module's variables, as far as they are known early."""

    @cache
    def variable(name: str) -> Val:
        written = call.arguments.get(name)
        try:
            return fit(declared[name], caller.value(written) if written else None)
        except (KeyError, TypeMismatch):
            return DYNAMIC_VAL

    return variable


def _wrong_below(
    module: Module, variable: Callable[[str], Val], files: BundleFiles
) -> Iterator[Problem]:
    scope = EarlyScope(module.folder, variable, module.locals, Problems(), files)
    for child in module.children.values():
        call = child.call
        assert call
        assert call.written_source
        # A value that is unknown here, such as that of a missing variable, is reported elsewhere.
        has_its_source = text_of(call.written_source, scope) in (call.source, None)
        if has_its_source and text_of(call.written_version, scope) in (call.version, None):
            yield from _wrong_below(child, variables_of(child.variables, call, scope), files)
        else:
            yield Problem(_ANOTHER_MODULE, call.written_source.span, str(child.path))
