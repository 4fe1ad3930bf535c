"""Files that are valid, and would still do what nobody meant."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from shadowplan.config.blocks.declared import FILE, label_of, parse_bytes
from shadowplan.config.bundle import Bundle
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config
from shadowplan.config.variables import written_in
from shadowplan.encoding import as_text
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems, printable, shown_path

# What is left when a file is cut short: nothing, or the start of a document.
_HOLLOW = re.compile(r"(?:[\s\x00\ufeff\[\]]|---|\.\.\.|[\w-]++:)*+")


class SafeguardError(InputError):
    """A run was turned away before it changed anything, so its stack does not count as failed."""


class GivenFiles(NamedTuple):
    sources: Sources
    bundle: Bundle


def refuse_emptied(before: Sources, bundle: Callable[[], Bundle], now: GivenFiles) -> None:
    """Raise if a file was cut to nothing, so that an accident does not destroy what it declared.

    `bundle` gives the files of the last apply, and is called only if some file is empty.
    """
    for key, placed in now.bundle.modules.items():
        for path in placed.files:
            data = now.bundle.files[path]
            if len(data) < 4096 and _HOLLOW.fullmatch(as_text(data, "replace")):
                earlier = bundle()
                files = earlier.modules[key].files if key in earlier.modules else ()
                if len(placed.files) > 1:
                    files = tuple(file for file in files if _same_name(file, path))
                lost = _declared(earlier, files) - _declared(now.bundle, placed.files)
                _refuse(shown_path(now.sources.folder, path), lost)
    for given in now.sources.variables:
        if not given.name and _HOLLOW.fullmatch(given.text):
            lost = set(_given(before, given.origin)) - set(_given(now.sources))
            _refuse(given.origin, lost)


def refuse_foreign(config: Config, sources: Sources, stack: str) -> None:
    """Raise if another tool manages the folder. Call this only for a stack that holds nothing."""
    if config.backend or sources.other_states:
        state = sources.other_states[0].path if sources.other_states else ""
        why = f"{state} holds resources" if state else f"it has a {config.backend} backend"
        first = "" if state else "`tofu state pull > moving.tfstate`, then "
        raise SafeguardError(
            f"Another tool manages this folder: {why}. The stack {stack} is empty, so an apply "
            f"would create everything twice. To move in, run {first}`shadowplan state push "
            f"{state or 'moving.tfstate'}`. To start afresh, remove the "
            f"{'file' if state else 'block'}."
        )


def _refuse(file: str, lost: set[str]) -> None:
    if lost:
        some = ", ".join(sorted(lost)[:3])
        more = f" and {len(lost) - 3:,} more" if len(lost) > 3 else ""
        raise InputError(
            printable(
                f"{file} is empty, and at the last apply it held {some}{more}. "
                "Restore it. If you mean that, delete the file, or leave a comment in it."
            )
        )


def _declared(bundle: Bundle, paths: Iterable[str]) -> set[str]:
    """Return the addresses of the blocks in these files whose loss would change a plan."""
    unheard = Problems()
    found = set()
    for path in paths:
        if body := parse_bytes(path, bundle.files[path], "", unheard):
            for block in body.take(FILE, unheard)[0].blocks:
                if block.type in ("resource", "module", "variable", "moved", "removed"):
                    found.add(label_of(block).rstrip("."))
    return found


def _given(sources: Sources, file: str = "") -> Iterator[str]:
    for given in sources.variables:
        if not file or _same_name(given.origin, file):
            yield from (f"var.{name}" for name in written_in(given, Problems()))


def _same_name(path: str, other: str) -> bool:
    return posixpath.basename(path) == posixpath.basename(other)
