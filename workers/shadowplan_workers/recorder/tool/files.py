"""The blocks of the tool's files. It has accepted them, so nothing here is checked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from shadowplan.config.blocks.declared import is_override
from shadowplan.config.gather.modules import module_files
from shadowplan.language.problems import ConfigError, Problems
from shadowplan.language.syntax import (
    AttributeNode,
    BlockNode,
    BodySchema,
    Expr,
    decode_text,
    parse_file,
)

_LABELS = {
    **dict.fromkeys(("resource", "data"), ("type", "name")),
    **dict.fromkeys(("provider", "variable", "output", "module"), ("name",)),
    "locals": (),
}


class Blocks(NamedTuple):
    found: list[BlockNode]
    whole: bool  # If not, some could not be read.


def read_blocks(paths: Sequence[Path], labels: Mapping[str, Sequence[str]] = _LABELS) -> Blocks:
    found, problems = list[BlockNode](), Problems()
    for path in paths:
        try:
            body = parse_file(path.name, decode_text(path.read_bytes(), path.name), problems)
            found += body.take(BodySchema(blocks=labels), problems)[0].blocks
        except (OSError, ConfigError) as error:
            problems.add(None, str(error))
    return Blocks(found, not problems)


def read_module(folder: Path, *, tofu: bool) -> Blocks:
    """Override files come last."""
    names = module_files(folder, tofu=tofu) if folder.is_dir() else []
    own = [name for name in names if name.endswith((".tf", ".tofu", ".json"))]
    return read_blocks([folder / name for name in sorted(own, key=is_override)])


def arguments(block: BlockNode) -> dict[str, Expr]:
    """In JSON its nested blocks are among them."""
    return {one.name: one.expr for one in block.body.entries() if isinstance(one, AttributeNode)}
