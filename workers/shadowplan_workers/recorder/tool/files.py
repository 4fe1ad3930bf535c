"""The blocks of the tool's files. It has accepted them, so nothing here is checked."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from shadowplan.language.problems import ConfigError, Problems
from shadowplan.language.syntax import Attribute, Block, BodySchema, Expr, decode_text, parse_file

_FILE = re.compile(r"(?P<stem>[^.].*)\.(?P<tool>tf|tofu)(?P<json>\.json)?")
_LABELS = {
    **dict.fromkeys(("resource", "data"), ("type", "name")),
    **dict.fromkeys(("provider", "variable", "output", "module"), ("name",)),
    "locals": (),
}


class Blocks(NamedTuple):
    found: list[Block]
    whole: bool  # If not, some could not be read.


def read_blocks(paths: Sequence[Path], labels: Mapping[str, Sequence[str]] = _LABELS) -> Blocks:
    found, problems = list[Block](), Problems()
    for path in paths:
        try:
            body = parse_file(path.name, decode_text(path.read_bytes(), path.name), problems)
            found += body.take(BodySchema(blocks=labels), problems)[0].blocks
        except (OSError, ConfigError) as error:
            problems.add(None, str(error))
    return Blocks(found, not problems)


def read_module(folder: Path, *, tofu: bool) -> Blocks:
    """Override files come last."""
    found = [
        named
        for path in folder.glob("*")
        if (named := _FILE.fullmatch(path.name)) and path.is_file()
    ]
    # To OpenTofu, main.tofu stands in for main.tf.
    chosen = {
        (named["stem"], bool(named["json"])): named[0]
        for named in sorted(found, key=lambda named: named["tool"])
        if tofu or named["tool"] == "tf"
    }
    order = sorted(chosen, key=lambda one: (f"_{one[0]}".endswith("_override"), one))
    return read_blocks([folder / chosen[one] for one in order])


def arguments(block: Block) -> dict[str, Expr]:
    """In JSON its nested blocks are among them."""
    return {one.name: one.expr for one in block.body.entries() if isinstance(one, Attribute)}
