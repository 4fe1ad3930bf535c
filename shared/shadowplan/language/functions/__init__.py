"""The built-in functions, a file per family. The evaluator itself has `try` and `can`."""

from functools import cache
from importlib import import_module

from shadowplan.language.functions.declare import FUNCTIONS, Function, FunctionError
from shadowplan.language.functions.host import Host

__all__ = ["FunctionError", "Host", "built_in_functions", "function_names"]

_FAMILIES = (
    "conversions",
    "crypto",
    "dates",
    "encoding.bytes_text",
    "encoding.csv_text",
    "encoding.json_text",
    "encoding.yaml_text",
    "filesystem",
    "mappings",
    "networks",
    "numeric",
    "sequences",
    "sets",
    "text.formatting",
    "text.patterns",
    "text.strings",
)


@cache
def built_in_functions() -> dict[str, Function]:
    """Return the functions by name. They are loaded only now, since most commands call none."""
    for family in _FAMILIES:
        import_module(f"{__name__}.{family}")  # Importing a family declares its functions.
    return FUNCTIONS


@cache
def function_names() -> frozenset[str]:
    """Return the names of the built-in functions, with `try` and `can`."""
    return frozenset([*built_in_functions(), "try", "can"])
