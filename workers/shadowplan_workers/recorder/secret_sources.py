"""Whether an expression's value may come from a sensitive or ephemeral one.

The wire carries no marks, so references are followed back through variables, locals, outputs and
`each.value`. Nothing is evaluated: whatever is computed from a value that holds a secret anywhere
counts as secret.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shadowplan_workers.recorder.hcl import Body
from shadowplan_workers.recorder.references import ANY, COUNTED, SPLAT, Steps, references, text_of

_MARKING = re.compile(r"\bephemeral\s*\.|\bsensitive\s*\(")
_NAME = re.compile(r"[^\W\d][\w-]*")
# Ends the search in files with a cycle. Fewer steps only ask about a larger part.
_DEEPEST = 8


class _Part(NamedTuple):
    """What lies at `steps` in the value of a block's attribute."""

    module: str
    text: str
    for_each: str
    steps: Steps = ()


_MARKED = _Part("", "sensitive()", "")


class SecretSources:
    def __init__(self, modules: Mapping[str, list[Body]], sensitive: frozenset[str]) -> None:
        """`sensitive` has each TYPE.ATTRIBUTE, of resources and data, that may hold a secret."""
        self._modules = modules
        self._sensitive = sensitive
        self._sensitive_types = {one.partition(".")[0] for one in sensitive}
        self._blocks: dict[tuple[str, ...], list[Body]] = {}  # Several, with override files.
        for module, blocks in modules.items():
            for block in blocks:
                self._blocks.setdefault((module, block.kind, *block.labels), []).append(block)

    def feed(self, module: str, block: Body, tokens: list[str]) -> bool:
        """For an expression anywhere in a top-level block."""
        waiting = [_part(module, block, tokens, ())]
        seen = set(waiting)
        while waiting:
            part = waiting.pop()
            if _MARKING.search(part.text):
                return True
            for steps, is_all in references(part.text):
                wanted = (*steps, *part.steps)[:_DEEPEST] if is_all else steps
                sources = set(self._sources(part, wanted)) - seen
                seen |= sources
                waiting += sources
        return False

    def _sources(self, part: _Part, steps: Steps) -> Iterator[_Part]:
        module = part.module
        match steps:
            case ("var", name, *rest):
                yield from self._variable(module, name, tuple(rest))
            case ("local", name, *rest):
                for block in self._named(module, "locals"):
                    yield _part(module, block, block.attributes.get(name, []), tuple(rest))
            case ("each", "value", *rest):
                yield _Part(module, part.for_each, "", (ANY, *rest))
            case ("module", name, *rest):
                yield from self._outputs(module, name, tuple(rest))
            case ("data", type_, name, *rest):
                yield from self._attribute(self._named(module, "data", type_, name), tuple(rest))
            case ("resource", type_, name, *rest) | (type_, name, *rest):
                blocks = self._named(module, "resource", type_, name)
                yield from self._attribute(blocks, tuple(rest))

    def _variable(self, module: str, name: str, steps: Steps) -> Iterator[_Part]:
        if any(map(_is_flagged, self._named(module, "variable", name))):
            yield _MARKED
        parent, _, called = module.rpartition(".")
        calls = self._named(parent, "module", called)
        for call in calls:
            for repeating in calls:  # An override may use the for_each of the block it overrides.
                yield _part(parent, repeating, call.attributes.get(name, []), steps)

    def _outputs(self, module: str, name: str, steps: Steps) -> Iterator[_Part]:
        calls, child = self._named(module, "module", name), f"{module}.{name}".lstrip(".")
        if calls and child not in self._modules:
            yield _MARKED  # Its files were not found.
        chosen, steps = _member(calls, steps)
        for block in self._modules.get(child, ()):
            if block.kind == "output" and chosen in (ANY, *block.labels):
                value = _part(child, block, block.attributes.get("value", []), steps)
                yield _MARKED if _is_flagged(block) else value

    def _attribute(self, blocks: list[Body], steps: Steps) -> Iterator[_Part]:
        if blocks and (type_ := blocks[0].labels[0]) in self._sensitive_types:
            chosen, _ = _member(blocks, steps)
            if chosen == ANY or f"{type_}.{chosen}" in self._sensitive:
                yield _MARKED

    def _named(self, *key: str) -> list[Body]:
        return self._blocks.get(key, [])


def _part(module: str, block: Body, tokens: list[str], steps: Steps) -> _Part:
    return _Part(module, text_of(tokens), text_of(block.attributes.get("for_each", ())), steps)


def _is_flagged(block: Body) -> bool:
    return any(block.text(flag) not in ("", "false") for flag in ("sensitive", "ephemeral"))


def _member(blocks: list[Body], steps: Steps) -> tuple[str, Steps]:
    """The attribute or output that steps pick from a resource or module, and the steps after it."""
    arguments = {name for block in blocks for name in block.attributes}
    # A splat goes over the instances of a count, but wraps those of a for_each in a list.
    if "count" in arguments or ("for_each" in arguments and steps[:1] != (SPLAT,)):
        steps = steps[1:]
    if steps and (steps[0] == COUNTED or _NAME.fullmatch(steps[0])):
        return steps[0], steps[1:]
    return ANY, ()
