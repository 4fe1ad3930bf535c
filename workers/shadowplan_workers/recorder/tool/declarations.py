"""What the configuration declares, and neither the wire nor the plan shows.

That is each resource's ignore_changes, without which a candidate would report changes that the
tool ignores, and the provider settings that come from a sensitive value.
"""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from shadowplan.addresses import Address, ProviderRef, parse_module
from shadowplan.config.gather.modules import read_manifest
from shadowplan.errors import InputError
from shadowplan.language.forms import as_keyword, as_list, as_string, as_traversal
from shadowplan.language.problems import Problems
from shadowplan.language.references import calls, references
from shadowplan.language.scope import Index
from shadowplan.language.syntax import BlockNode, BodySchema, Expr
from shadowplan.language.syntax.tree import Text
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.lifecycle.steps.ignore_changes import check_pattern
from shadowplan.providers.mirror import provider_name
from shadowplan.values.paths import format_path
from shadowplan.values.types import DYNAMIC, Step, Type
from shadowplan_workers.recorder.tool.files import arguments, read_module
from shadowplan_workers.recorder.tool.secret_sources import Place, SecretSources

_LIFECYCLE = BodySchema(blocks={"lifecycle": ()})


class Declared(NamedTuple):
    lifecycle: Lifecycle = Lifecycle()
    literals: frozenset[str] = frozenset()  # Attributes written out, which cannot be sensitive.


class Declarations:
    def __init__(self, folder: Path, data_dir: Path, *, tofu: bool) -> None:
        manifest = read_manifest(data_dir / "modules")
        folders = {"": folder} | {key: folder / one.dir for key, one in manifest.items()}
        parsed = {one: read_module(one, tofu=tofu) for one in set(folders.values())}
        self._modules = {key: parsed[one] for key, one in folders.items()}
        self._blocks: dict[Place, list[BlockNode]] = {}  # Several, with aliases or override files.
        self._declared: dict[Place, Declared] = {}
        for key, blocks in self._modules.items():
            for block in blocks.found:
                self._blocks.setdefault((key, block.type, *block.labels), []).append(block)
        self._secret_sources = cache(partial(SecretSources, self._modules, self._blocks))

    def resource(self, address: Address, type_: Type) -> Declared:
        key = (".".join(address.module.path), "resource", address.type, address.name)
        if key not in self._declared:
            self._declared[key] = _declared(self._blocks.get(key, []), type_)
        return self._declared[key]

    def provider_literals(self, provider: ProviderRef) -> dict[str, str]:
        """The settings of a provider block that are plain strings."""
        place = (
            ".".join(parse_module(provider.module).path),
            "provider",
            provider_name(provider.source),
        )
        return {
            setting: text
            for block in self._blocks.get(place, ())
            if _alias(block) == provider.alias
            for setting, expr in arguments(block).items()
            if setting not in ("alias", "version") and _is_literal(expr)
            if (text := as_string(expr.template if isinstance(expr, Text) else expr)) is not None
        }

    def secret_settings(self, other_providers: set[str], sensitive: frozenset[str]) -> set[str]:
        """Names of attributes, at any depth, in every provider block but those named.

        `sensitive` has the TYPE.ATTRIBUTE of resources and data sources that may hold a secret.
        """
        sources = self._secret_sources(sensitive)
        return {
            name
            for place, blocks in self._blocks.items()
            for block in blocks
            if block.type == "provider" and other_providers.isdisjoint(block.labels)
            for name, expr in _settings(block)
            if sources.feed(place, expr)
        }


def _settings(block: BlockNode) -> Iterator[tuple[str, Expr]]:
    yield from arguments(block).items()
    for inner in block.body.entries():
        if isinstance(inner, BlockNode):
            yield from _settings(inner)
            # A dynamic block's content may be made of what it iterates over.
            if inner.type == "dynamic" and (each := arguments(inner).get("for_each")):
                yield "".join(inner.labels), each


def _alias(block: BlockNode) -> str:
    alias = arguments(block).get("alias")
    return (alias and as_string(alias)) or ""


def _is_literal(expr: Expr) -> bool:
    unread = Problems()
    return not (references(expr, unread) or calls(expr) or unread)


def _declared(blocks: list[BlockNode], type_: Type) -> Declared:
    """Later blocks are overrides."""
    given = {name: one for block in blocks for name, one in arguments(block).items()}
    literals = frozenset(name for name, one in given.items() if _is_literal(one))
    lifecycles = [
        one for block in blocks for one in block.body.take(_LIFECYCLE, Problems())[0].blocks
    ]
    listed = [found for one in lifecycles if (found := arguments(one).get("ignore_changes"))]
    if not listed:
        return Declared(literals=literals)
    items = as_list(listed[-1]) or ()
    if "all" in (as_keyword(listed[-1]), as_string(listed[-1])) or "*" in map(as_string, items):
        return Declared(Lifecycle(ignore_all=True), literals)
    patterns = tuple(filter(None, (_pattern(item, type_) for item in items)))
    return Declared(Lifecycle(ignore_changes=patterns), literals)


def _pattern(item: Expr, type_: Type) -> str:
    """One traversal in our spelling. Empty if the tool makes nothing of it."""
    quoted = as_string(item)
    traversal = as_traversal(item if quoted is None else Text(item.span, quoted))
    if traversal is None:
        return ""
    steps: list[Step] = []
    inner = type_
    for step in (traversal.root, *traversal.steps):
        if isinstance(step, str) and inner.kind == "map":
            return ""
        steps.append(step.value if isinstance(step, Index) else step)
        inner = inner.child(steps[-1]) or DYNAMIC
    written = format_path(steps, type_)
    try:
        check_pattern(written, type_)
    except InputError:
        return ""
    return written
