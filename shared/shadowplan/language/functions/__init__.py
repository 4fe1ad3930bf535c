"""The built-in functions, a file per family. The evaluator itself has `try` and `can`."""

from importlib import import_module

from shadowplan.language.functions.declare import FUNCTIONS, FunctionError
from shadowplan.language.functions.host import Host

__all__ = ["FUNCTIONS", "NAMES", "FunctionError", "Host"]

# Importing a family declares its functions.
for _family in (
    "conversions",
    "crypto",
    "dates",
    "encoding.bytes_text",
    "encoding.csv_text",
    "encoding.json_text",
    "encoding.yaml_text",
    "files",
    "mappings",
    "networks",
    "numeric",
    "sequences",
    "sets",
    "text.formatting",
    "text.patterns",
    "text.strings",
):
    import_module(f"{__name__}.{_family}")

NAMES = frozenset([*FUNCTIONS, "try", "can"])
