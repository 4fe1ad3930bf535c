"""Values on their way to a type.

A loose value is what a file holds (dicts, lists and scalars, `Plain` among them), with two more
kinds of leaf: `Typed`, from a resource or a typed variable, and `Secret`. Nothing is converted
until a schema asks, which is how a YAML scalar keeps its text through locals and variables.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

from shadowplan.stack.problems import Fault, near
from shadowplan.stack.scalars import read_number
from shadowplan.values.types import DYNAMIC, Path, Step, Type
from shadowplan.values.value import UNKNOWN, Dynamic, Typed, Unknown, number_text, text

Loose: TypeAlias = Any

ANYTHING = Typed(DYNAMIC, UNKNOWN)
PRIMITIVES = ("string", "number", "bool")
SEQUENCES = ("list", "set", "tuple")
_LOOSE_KINDS: dict[type, str] = {dict: "object", list: "tuple"}
_UNMARKED: frozenset[Path] = frozenset()


@dataclass(frozen=True, slots=True, repr=False)
class Secret:
    value: Loose


def reveal(value: Loose) -> tuple[Loose, bool]:
    """The value without its outer wrappers, and whether it is sensitive as a whole."""
    marked = False
    while isinstance(value, Secret):
        value, marked = value.value, True
    if isinstance(value, Typed):
        while isinstance(value.value, Dynamic):
            value = Typed(value.value.type, value.value.value, value.sensitive)
        # A mark inside a set, a scalar or nothing at all can only mean the whole.
        whole = value.type.kind in ("set", *PRIMITIVES)
        if value.sensitive and (whole or () in value.sensitive):
            return Typed(value.type, value.value), True
    return value, marked


def conceal(value: Loose, marked: bool) -> Loose:
    return Secret(value) if marked else value


def is_unknown(revealed: Loose) -> bool:
    return isinstance(revealed, Typed) and isinstance(revealed.value, Unknown)


def unfold(revealed: Loose) -> Loose:
    """One level of a known value: None, a scalar, or a dict or list of loose values."""
    if not isinstance(revealed, Typed):
        return revealed
    value = revealed.value
    if isinstance(value, dict):
        return {key: _member(revealed, key, member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_member(revealed, index, element) for index, element in enumerate(value)]
    return value


def _member(parent: Typed, step: Step, value: Any) -> Typed:
    marks = parent.sensitive
    below = frozenset(path[1:] for path in marks if path[0] == step) if marks else _UNMARKED
    return Typed(parent.type.child(step) or DYNAMIC, value, below)


def scalar_text(scalar: Loose) -> str:
    if isinstance(scalar, str):
        return text(str(scalar))
    if isinstance(scalar, bool):
        return "true" if scalar else "false"
    if scalar is None or isinstance(scalar, dict | list):
        raise Fault(f"A string is required, not {describe(scalar)}.")
    return number_text(scalar)


def describe(unfolded: Loose) -> str:
    if unfolded is None:
        return "null"
    if isinstance(unfolded, dict | list):
        return "a mapping" if isinstance(unfolded, dict) else "a list"
    if isinstance(unfolded, str | bool):
        return "a string" if isinstance(unfolded, str) else "a bool"
    return "a number"


def select(container: Loose, key: Loose, *, attribute: bool = False) -> Loose:
    """`container[key]`, or `container.key`."""
    container, marked = reveal(container)
    if not attribute:
        key, key_marked = reveal(key)
        marked = marked or key_marked
        key = UNKNOWN if is_unknown(key) else unfold(key)
        if key is None or isinstance(key, dict | list):
            raise Fault(f"An index must be a string or a number, not {describe(key)}.")
    typed = container if isinstance(container, Typed) else None
    value = typed.value if typed else container
    kind = _kind(typed.type if typed else None, value)
    if kind == "dynamic":
        return conceal(ANYTHING, marked or bool(typed and typed.sensitive))
    if attribute and kind != "mapping":
        raise Fault(f'A list has no attribute "{key}". Pick an element, as in [0] or [*].')
    if isinstance(key, Unknown):
        same = typed.type.element if typed and typed.type.kind in ("list", "map") else DYNAMIC
        return conceal(Typed(same, UNKNOWN), marked)
    step = scalar_text(key) if kind == "mapping" else _position(key)
    if typed and isinstance(value, Unknown):
        if typed.type.child(step) is None:
            raise _missing(step, typed.type.attributes or typed.type.items, marked)
        return conceal(_member(typed, step, UNKNOWN), marked)
    if step not in (value if kind == "mapping" else range(len(value))):
        raise _missing(step, value, marked)
    return conceal(_member(typed, step, value[step]) if typed else value[step], marked)


def _kind(type_: Type | None, value: Any) -> str:
    if value is None:
        raise Fault("The value is null, so it has no attributes or elements.")
    kind = type_.kind if type_ else _LOOSE_KINDS.get(type(value), "string")
    if kind == "set":
        raise Fault("A set's elements have no index or name. Use [*], or for_each.")
    if kind in PRIMITIVES:
        raise Fault("A string, number or bool has no attributes or elements.")
    return "mapping" if kind in ("map", "object") else kind


def _position(key: Any) -> int:
    position = read_number(key) if isinstance(key, str) else key
    if type(position) is not int or position < 0:
        raise Fault("A list's index must be a whole number, from 0.")
    return position


def _missing(step: Step, container: Any, marked: bool) -> Fault:
    if marked:
        return Fault("There is no such element. The value or the index is sensitive.")
    if isinstance(step, int):
        return Fault(f"There is no index {step} in a list of {len(container)}.")
    return Fault(f'There is no attribute or key "{step}".{near(step, container)}')
