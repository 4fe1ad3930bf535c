"""What the configuration declares, and neither the wire nor the plan shows.

That is each resource's ignore_changes, without which a candidate would report changes that the
tool ignores, and the provider settings that come from a sensitive value.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

from shadowplan.addresses import Address, ProviderRef, parse_module
from shadowplan.errors import InputError
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.lifecycle.steps.ignore_changes import check_pattern
from shadowplan.providers.mirror import provider_name
from shadowplan.values.paths import format_path
from shadowplan.values.types import DYNAMIC, Step, Type
from shadowplan_workers.recorder.tool import hcl
from shadowplan_workers.recorder.tool.hcl import Body
from shadowplan_workers.recorder.tool.secret_sources import Place, SecretSources

_FILE = re.compile(r"(?P<stem>[^.].*)\.(?P<tool>tf|tofu)(?P<json>\.json)?")
_LABELS = {
    "resource": 2,
    "data": 2,
    "provider": 1,
    "variable": 1,
    "output": 1,
    "module": 1,
    "locals": 0,
}
_PLAIN_STRING = re.compile(r'"[^"{]*"')
_NOT_LITERAL = re.compile(r"[A-Za-z_][\w-]*\s*[.(\[]")


class Declared(NamedTuple):
    lifecycle: Lifecycle = Lifecycle()
    literals: frozenset[str] = frozenset()  # Attributes written out, which cannot be sensitive.


class Declarations:
    def __init__(self, folder: Path, data_dir: Path, *, tofu: bool) -> None:
        folders = {"": folder}
        with suppress(OSError, ValueError, KeyError):
            manifest = json.loads((data_dir / "modules" / "modules.json").read_bytes())
            folders |= {one["Key"]: folder / one["Dir"] for one in manifest["Modules"]}
        parsed = {one: list(_read_module(one, tofu=tofu)) for one in set(folders.values())}
        self._modules = {key: parsed[one] for key, one in folders.items()}
        self._blocks: dict[Place, list[Body]] = {}  # Several, with aliases or override files.
        self._declared: dict[Place, Declared] = {}
        for key, blocks in self._modules.items():
            for block in blocks:
                self._blocks.setdefault((key, block.kind, *block.labels), []).append(block)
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
            setting: block.text(setting)
            for block in self._blocks.get(place, ())
            if block.text("alias") == provider.alias
            for setting, tokens in block.attributes.items()
            if setting not in ("alias", "version") and _PLAIN_STRING.fullmatch("".join(tokens))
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
            if block.kind == "provider" and other_providers.isdisjoint(block.labels)
            for name, tokens in _attributes(block)
            if sources.feed(place, tokens)
        }


def _attributes(block: Body) -> Iterator[tuple[str, list[str]]]:
    yield from block.attributes.items()
    for inner in block.blocks:
        yield from _attributes(inner)
        if inner.kind == "dynamic":  # Its content may be made of what it iterates over.
            yield "".join(inner.labels), inner.attributes.get("for_each", [])


def _declared(blocks: list[Body], type_: Type) -> Declared:
    """Later blocks are overrides."""
    attributes = {name: one for block in blocks for name, one in block.attributes.items()}
    literals = frozenset(
        name for name, one in attributes.items() if not _NOT_LITERAL.search(" ".join(one))
    )
    lifecycles = [one for block in blocks for one in block.of_kind("lifecycle")]
    listed = [tokens for one in lifecycles if (tokens := one.attributes.get("ignore_changes"))]
    tokens = [token for token in listed[-1] if token != "\n"] if listed else []
    if tokens in (["all"], ['"all"']) or '"*"' in tokens[:2]:
        return Declared(Lifecycle(ignore_all=True), literals)
    items = (list(item) for comma, item in groupby(tokens[1:-1], ",".__eq__) if not comma)
    patterns = tuple(filter(None, (_pattern(item, type_) for item in items)))
    return Declared(Lifecycle(ignore_changes=patterns), literals)


def _pattern(tokens: list[str], type_: Type) -> str:
    """One traversal in our spelling. Empty if the tool makes nothing of it."""
    if len(tokens) == 1 and tokens[0].startswith('"'):
        tokens = list(hcl.tokens(hcl.unquoted(tokens[0])))
    steps: list[Step] = []
    inner = type_
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token not in ".[]":
            if previous == "." and inner.kind == "map" and not token.isdigit():
                return ""
            steps.append(int(token) if token.isdigit() else hcl.unquoted(token))
            inner = inner.child(steps[-1]) or DYNAMIC
    written = format_path(steps, type_)
    try:
        check_pattern(written, type_)
    except InputError:
        return ""
    return written


def _read_module(folder: Path, *, tofu: bool) -> Iterator[Body]:
    found = [named for path in folder.glob("*") if (named := _FILE.fullmatch(path.name))]
    # To OpenTofu, main.tofu stands in for main.tf.
    chosen = {
        (named["stem"], bool(named["json"])): named[0]
        for named in sorted(found, key=lambda named: named["tool"])
        if tofu or named["tool"] == "tf"
    }
    for stem, is_json in sorted(chosen, key=lambda one: (f"_{one[0]}".endswith("_override"), one)):
        with suppress(OSError, ValueError, RecursionError):
            text = (folder / chosen[stem, is_json]).read_text("utf-8-sig", "replace")
            if is_json:
                yield from _json_blocks(json.loads(text, object_pairs_hook=_gathered))
            else:
                yield from hcl.parse(text).blocks


def _json_blocks(document: Any) -> Iterator[Body]:
    for top in _objects(document):
        for kind, count in _LABELS.items():
            level: list[tuple[tuple[str, ...], Any]] = [((), top.get(kind))]
            for _ in range(count):
                level = [
                    ((*labels, label), inner)
                    for labels, tree in level
                    for one in _objects(tree)
                    for label, inner in one.items()
                ]
            for labels, tree in level:
                yield from (_json_body(kind, labels, one) for one in _objects(tree))


def _json_body(kind: str, labels: tuple[str, ...], members: dict[str, Any]) -> Body:
    attributes = {name: _json_tokens(one) for name, one in members.items()}
    lifecycles = [_json_body("lifecycle", (), one) for one in _objects(members.get("lifecycle"))]
    return Body(kind, labels, attributes, lifecycles)


def _json_tokens(tree: Any) -> list[str]:
    if isinstance(tree, dict):
        items = ([*_json_tokens(key), ":", *_json_tokens(one), ","] for key, one in tree.items())
        return ["{", *chain.from_iterable(items), "}"]
    if isinstance(tree, list):
        return ["[", *chain.from_iterable([*_json_tokens(one), ","] for one in tree), "]"]
    # As in HCL, nothing inside an interpolation is escaped.
    is_template = isinstance(tree, str) and any(hcl.interpolations(tree))
    return [f'"{tree}"' if is_template else json.dumps(tree)]


def _gathered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key may be repeated, and then stands for each of its blocks."""
    members: dict[str, Any] = {}
    for name, one in pairs:
        members[name] = [*_listed(members[name]), *_listed(one)] if name in members else one
    return members


def _objects(tree: Any) -> list[dict[str, Any]]:
    return [one for one in _listed(tree) if isinstance(one, dict)]


def _listed(tree: Any) -> list[Any]:
    return tree if isinstance(tree, list) else [tree]
