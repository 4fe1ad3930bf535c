"""The shape of Terraform's JSON syntax: blocks under their labels, and their fixed arguments.

Wherever an object of blocks may stand, so may an array of such objects.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from shadowplan.addresses import NAME
from shadowplan.stack.documents import COMMENT
from shadowplan.stack.problems import Document, Fault, Problems, Where, unsupported
from shadowplan.stack.scalars import Plain, read_bool
from shadowplan.values.value import number_text

INVALID_NAME = (
    "Not a valid name. Start with a letter or underscore, and use only letters, digits, "
    "underscores and dashes."
)

_LABELS = {
    "terraform": 0,
    "provider": 1,
    "variable": 1,
    "locals": 0,
    "resource": 2,
    "data": 2,
    "output": 1,
    "moved": 0,
}
_PREFIXES = {"variable": "var.", "resource": ""}
_UNSUPPORTED = {
    "module": "Modules",
    "import": '"import" blocks (see `shadowplan import`)',
    "removed": '"removed" blocks (see `shadowplan state rm`)',
    "check": '"check" blocks',
    "ephemeral": "Ephemeral resources",
    "action": "Actions",
}


class Section(NamedTuple):
    labels: tuple[str, ...]
    body: dict[str, Any]
    where: Where

    def allow(
        self, names: Collection[str], problems: Problems, refused: Mapping[str, str] = {}
    ) -> None:
        for name in self.body:
            if name in refused:
                problems.add(self.where.at(name), unsupported(refused[name]))
            elif name not in names and name != COMMENT:
                hint = problems.suggest(name, names) or f" Use {', '.join(names)}."
                problems.add(self.where.at(name), f"Unknown argument.{hint}")

    def flag(self, name: str, problems: Problems, *, default: bool = False) -> bool:
        value = self.body.get(name)
        if value is None or isinstance(value, bool):
            return default if value is None else value
        try:
            return read_bool(value if isinstance(value, str) else "")
        except Fault:
            problems.add(self.where.at(name), "Write true or false. This takes no expression.")
            return default

    def word(self, name: str, problems: Problems) -> str:
        value = self.body.get(name)
        if value is None or isinstance(value, str):
            return str(value or "")
        if isinstance(value, bool | dict | list):
            problems.add(self.where.at(name), "A string is required.")
            return ""
        return number_text(value)

    def strings(self, name: str, problems: Problems) -> list[tuple[str, Where]]:
        value = self.body.get(name)
        if value is None:
            return []
        if not isinstance(value, list) or not all(isinstance(one, str) for one in value):
            problems.add(self.where.at(name), "A list of strings is required: put them in [ ].")
            return []
        return [(str(one), self.where.at(name, index)) for index, one in enumerate(value)]

    def blocks(self, name: str, labels: int, problems: Problems) -> list["Section"]:
        if self.body.get(name) is None:
            return []
        return list(_unpack(self.body[name], self.where.at(name), (), labels, problems))


def read_sections(documents: Iterable[Document], problems: Problems) -> dict[str, list[Section]]:
    found: dict[str, list[Section]] = {kind: [] for kind in _LABELS}
    for document in documents:
        for body, where in _objects(document.tree, Where(document), problems):
            for kind in body:
                if kind in _LABELS:
                    sections = Section((), body, where).blocks(kind, _LABELS[kind], problems)
                    found[kind] += [_named(kind, one) for one in sections]
                elif kind in _UNSUPPORTED:
                    problems.add(where.at(kind), unsupported(_UNSUPPORTED[kind]))
                elif kind != COMMENT and not (document.is_yaml and kind.startswith("x-")):
                    hint = problems.suggest(kind, _LABELS) or f" Use {', '.join(_LABELS)}."
                    problems.add(where.at(kind), f"Unknown block type.{hint}")
    return found


def _named(kind: str, section: Section) -> Section:
    if not section.labels:
        return section
    label = _PREFIXES.get(kind, f"{kind}.") + ".".join(section.labels)
    return Section(section.labels, section.body, section.where.named(label))


def _objects(node: Any, where: Where, problems: Problems) -> list[tuple[dict[str, Any], Where]]:
    if isinstance(node, dict):
        return [(node, where)]
    if isinstance(node, list) and all(isinstance(one, dict) for one in node):
        return [(one, where.at(index)) for index, one in enumerate(node)]
    if node is not None:
        hint = " Put a plain space after each colon." if isinstance(node, Plain) else ""
        problems.add(where, f"A mapping of names to values is required here.{hint}")
    return []


def _unpack(
    node: Any, where: Where, labels: tuple[str, ...], wanted: int, problems: Problems
) -> Iterator[Section]:
    if len(labels) == wanted:
        # In JSON a null body means no block. In YAML it is how people write an empty one.
        node = {} if node is None and where.document.is_yaml else node
        for body, place in _objects(node, where, problems):
            yield Section(labels, body, place)
        return
    for members, place in _objects(node, where, problems):
        for label, child in members.items():
            if NAME.fullmatch(label):
                yield from _unpack(child, place.at(label), (*labels, label), wanted, problems)
            elif label != COMMENT:
                problems.add(place.at(label), INVALID_NAME)


def duplicate(first: Where) -> str:
    place = f" at {first.position}" if first.position else ""
    return f"This is already declared{place}. Rename or remove one."
