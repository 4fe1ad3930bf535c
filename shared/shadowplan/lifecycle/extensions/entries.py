"""Finding the code that settings name as `module:attribute`. Used at start, never by a job."""

import inspect
import os
import sys
from collections.abc import Callable
from importlib import import_module, invalidate_caches
from typing import Any

from shadowplan.errors import InputError, suggestion


def load_entry(entry: str, role: str) -> Any:
    """Import `module:attribute`, or raise InputError. `role` names it in messages."""
    module_name, _, path = (part.strip() for part in entry.partition(":"))
    if not module_name or not path:
        raise InputError(f'The {role} "{entry}" must be written as module:name.')
    if "/" in module_name or (module_name.endswith(".py") and os.path.isfile(module_name)):
        raise InputError(f'The {role} "{entry}": Name a module, not a file: rules for rules.py.')
    # Last, so that a stray file in the folder cannot stand in for an installed module.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    invalidate_caches()
    try:
        found = import_module(module_name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f'The {role} "{entry}" cannot be imported: {type(error).__name__}: {error}. '
            "Its module must be installed, on PYTHONPATH or in the current folder."
        ) from None
    # A module of the standard library may have the same name.
    where = getattr(found, "__file__", None) or module_name
    for name in path.split("."):
        if not hasattr(found, name):
            raise InputError(
                f'The {role} "{entry}" cannot be imported: there is no "{name}" in {where}.'
                + suggestion(name, dir(found))
            )
        found = getattr(found, name)
    return found


def load_function(entry: str, role: str) -> Callable[[Any], object]:
    """Import an entry, and check that it is an ordinary function of one argument."""
    function: Callable[[Any], object] = load_entry(entry, role)
    # Calling one of these runs none of its body, so its vetoes would silently never happen.
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if not callable(function) or any(test(function) for test in lazy):
        raise InputError(f'The {role} "{entry}" must be a plain function, without async or yield.')
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        raise InputError(f'The {role} "{entry}" must take exactly one argument.') from None
    return function
