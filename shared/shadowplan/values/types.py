"""Terraform's type system and its JSON notation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from shadowplan.errors import ShadowplanError

Kind = Literal["string", "number", "bool", "dynamic", "list", "set", "map", "tuple", "object"]
Step = str | int
Path = tuple[Step, ...]


class TypeMismatch(ShadowplanError):
    """A value does not fit its type. The message holds no part of the value."""

    def __init__(self, reason: str, path: Path = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path

    def under(self, step: Step) -> "TypeMismatch":
        """Return the same error with one more step at the start of its path."""
        return TypeMismatch(self.reason, (step, *self.path))


class _Remembering:
    """A slot in which a type keeps the answer of `has_dynamic`.

    It is declared here so that it is no field of the dataclass. The answer is worth keeping,
    because a provider's type can have a million members.
    """

    __slots__ = ("_has_dynamic",)


@dataclass(frozen=True, slots=True)
class Type(_Remembering):
    kind: Kind
    # A collection's element type is its only item.
    items: tuple["Type", ...] = ()
    attributes: Mapping[str, "Type"] = field(default_factory=dict, hash=False)
    optional: frozenset[str] = field(default=frozenset(), compare=False)
    _extent: tuple[int, int] | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def extent(self) -> tuple[int, int]:
        """The number of types in it if it were written out, and their depth. The result is kept."""
        if (known := self._extent) is None:
            size, depth = 1, 0
            for member in self.items or self.attributes.values():
                inner = member.extent if member.items or member.attributes else (1, 0)
                size, depth = size + inner[0], max(depth, inner[1] + 1)
            object.__setattr__(self, "_extent", known := (size, depth))
        return known

    @property
    def element(self) -> "Type":
        return self.items[0]

    @property
    def has_dynamic(self) -> bool:
        found: bool | None = getattr(self, "_has_dynamic", None)
        if found is None:
            members = (*self.items, *self.attributes.values())
            found = self.kind == "dynamic" or any(member.has_dynamic for member in members)
            object.__setattr__(self, "_has_dynamic", found)
        return found

    def child(self, step: Step) -> "Type | None":
        """Return the type one step down, or None if this type has no such step."""
        if self.kind == "object":
            return self.attributes.get(step) if isinstance(step, str) else None
        if self.kind == "tuple":
            inside = isinstance(step, int) and 0 <= step < len(self.items)
            return self.items[int(step)] if inside else None
        if self.kind == "map":
            return self.element if isinstance(step, str) else None
        if self.kind in ("list", "set"):
            return self.element if isinstance(step, int) else None
        return self if self.kind == "dynamic" else None

    def __str__(self) -> str:
        return f"{self.kind} of {self.element}" if self.kind in COLLECTIONS else self.kind


STRING = Type("string")
NUMBER = Type("number")
BOOL = Type("bool")
DYNAMIC = Type("dynamic")
COLLECTIONS = ("list", "set", "map")
SEQUENCES = ("list", "set", "tuple")
_NAMED = {named.kind: named for named in (STRING, NUMBER, BOOL, DYNAMIC)}


def list_of(element: Type) -> Type:
    return Type("list", (element,))


def set_of(element: Type) -> Type:
    return Type("set", (element,))


def map_of(element: Type) -> Type:
    return Type("map", (element,))


def tuple_of(items: Sequence[Type]) -> Type:
    return Type("tuple", tuple(items))


def object_of(attributes: Mapping[str, Type], optional: frozenset[str] = frozenset()) -> Type:
    return Type("object", attributes=dict(sorted(attributes.items())), optional=optional)


def type_from_json(notation: Any) -> Type:
    """Read parsed type JSON, such as `["list", "string"]`."""
    match notation:
        case "string" | "number" | "bool" | "dynamic":
            return _NAMED[notation]
        case ["list" | "set" | "map" as kind, element]:
            return Type(kind, (type_from_json(element),))
        case ["tuple", [*items]]:
            return tuple_of([type_from_json(item) for item in items])
        case ["object", {**members}, *rest]:
            attributes = {str(name): type_from_json(member) for name, member in members.items()}
            return object_of(attributes, frozenset(rest[0]) if rest else frozenset())
    raise TypeMismatch("not a valid type")


def type_to_json(type_: Type) -> Any:
    if type_.kind in COLLECTIONS:
        return [type_.kind, type_to_json(type_.element)]
    if type_.kind == "tuple":
        return ["tuple", [type_to_json(item) for item in type_.items]]
    if type_.kind == "object":
        members = {name: type_to_json(member) for name, member in type_.attributes.items()}
        return ["object", members, *([sorted(type_.optional)] if type_.optional else [])]
    return type_.kind
