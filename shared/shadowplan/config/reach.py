"""Which files from outside a stack's folder may be packed, and which never are."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Reach(NamedTuple):
    allowed: Sequence[Path] = ()
    private: Sequence[Path] = ()
    named_by_root: bool = False
