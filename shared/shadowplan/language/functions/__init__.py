"""The built-in functions, a file per family. The evaluator itself has `try` and `can`."""

from collections.abc import Sequence

from shadowplan.language.functions.declare import FunctionError
from shadowplan.language.functions.host import Host
from shadowplan.values.val import Val

__all__ = ["NAMES", "FunctionError", "Host", "call"]

NAMES = frozenset(["try", "can"])


def call(name: str, args: Sequence[Val], host: Host) -> Val:
    raise FunctionError(f'There is no function named "{name}".')
