"""Where a shadow's requests and result differ from the real ones.

- Equality is exact and structural: bytes are compared first, and decoded only if they differ. Sets
  ignore order; null, empty and unknown all differ; unknown equals unknown.
- Each unequal input is one difference, with every path at which it differs.
- Our own wording is never compared, nor which customizer did what, nor the build that wrote an
  object. An error is its origin and its path.
- Outside the type's schema nothing says what is sensitive, so such a field's value is shown only
  when it is one of a few plain ones, or the record holds no secret.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from shadowplan.lifecycle.jobs import Change, Diagnostic, Result, StoredObject
from shadowplan.lifecycle.objects import from_state_path
from shadowplan.lifecycle.provider import VALUE_FIELDS, Message
from shadowplan.lifecycle.sensitivity import HIDDEN
from shadowplan.secrets.mask import Mask
from shadowplan.values import exact_json
from shadowplan.values.codec import Codec
from shadowplan.values.paths import differences, format_path, path_order
from shadowplan.values.schema import Schema
from shadowplan.values.types import DYNAMIC, Path, TypeMismatch
from shadowplan.values.wire_value import Typed

_PLAIN_FIELDS = frozenset({"action", "reason", "type_name", "name", "dependencies"})
_OBJECT_FIELDS = ("private", "schema_version", "identity_version", "tainted", "flatmap")
_CONFIG_FIELDS = ("type_name", "name", "config", "provisioner_config")
_ANY_VALUE = Codec(DYNAMIC)


class Spot(NamedTuple):
    """One place where two sides differ. Outside a value, the path is the input's own name."""

    path: Path
    shown: str
    anonymous: str
    real: str
    shadow: str


class Difference(NamedTuple):
    kind: str
    method: str
    input: str
    spots: tuple[Spot, ...] = ()
    note: str = ""


class Comparison:
    """Collects the differences of one job.

    `values` gives the job's values with their sensitive paths, and is called only if one has to be
    shown.
    """

    def __init__(self, schema: Schema, values: Callable[[], Iterable[Typed]] = tuple) -> None:
        self.differences: list[Difference] = []
        self._schema = schema
        self._values = values

    @cached_property
    def mask(self) -> Mask:
        try:
            return Mask(self._schema.block, self._values())
        except TypeMismatch:
            return Mask(self._schema.block, [Typed(DYNAMIC, None, frozenset({()}))])

    def same_config(self, real: Message, shadow: Message) -> bool:
        return not any(
            self._field(name, real.get(name), shadow.get(name))
            for name in _CONFIG_FIELDS
            if name in real
        )

    def requests(self, method: str, *, real: Message, shadow: Message) -> None:
        for name in real | shadow:
            if spots := self._field(name, real.get(name), shadow.get(name)):
                self.differences.append(Difference("arguments", method, name, spots))

    def call(
        self, kind: str, method: str, *, real: Message | None = None, shadow: Message | None = None
    ) -> None:
        """Note a call that only one side made. Given the nearest real one, note how they differ."""
        spots: list[Spot] = []
        if real and shadow:
            for name in real | shadow:
                spots += self._field(name, real.get(name), shadow.get(name))
        self.differences.append(Difference(kind, method, "", tuple(spots)))

    def results(self, *, real: Result, shadow: Result, warnings: bool) -> None:
        """Note where two results differ.

        Pass `warnings` only if both sides made the same calls, and so heard the same warnings.
        """
        if real == shadow:
            return
        found = {
            "errors": self._diagnostics("errors", real.errors, shadow.errors),
            **self._changes("change", real.change, shadow.change),
            **self._objects(real.object, shadow.object),
            **self._changes("drift", real.drift, shadow.drift),
        }
        if warnings:
            found["warnings"] = self._diagnostics("warnings", _warnings(real), _warnings(shadow))
        self.differences += [
            Difference("result", "", name, spots) for name, spots in found.items() if spots
        ]

    def _field(self, name: str, real: Any, shadow: Any) -> tuple[Spot, ...]:
        if real == shadow or not (real or shadow):
            return ()
        if name in VALUE_FIELDS:
            return self._value(name, real, shadow)
        if name.endswith("identity") and self._schema.identity and name != "raw_identity":
            read: Callable[[Any], Any] = self._schema.identity.codec.decode
        elif name == "provisioner_config":
            read = _ANY_VALUE.decode
        else:
            read = _raw if name.startswith("raw_") else msgspec.msgpack.encode
        try:
            same = read(real) == read(shadow)
        except (TypeMismatch, TypeError, ValueError):
            same = False
        return () if same else self._opaque(name, real, shadow)

    def _value(self, name: str, real: Any, shadow: Any) -> tuple[Spot, ...]:
        try:
            left, right = self._schema.codec.decode(real), self._schema.codec.decode(shadow)
        except TypeMismatch:
            return (_named(name, "(a value)", "(another value; one does not fit the schema)"),)
        if left == right:
            return ()
        self.mask.note(left)
        self.mask.note(right)
        paths = dict.fromkeys(map(self.mask.path, differences(left, right)))
        return tuple(
            self._spot(name, path, self.mask.show(left, path), self.mask.show(right, path))
            for path in paths
        )

    def _paths(self, name: str, real: Iterable[Path], shadow: Iterable[Path]) -> tuple[Spot, ...]:
        left, right = set(real), set(shadow)
        return tuple(
            self._spot(name, self.mask.path(path), _yes(path in left), _yes(path in right))
            for path in sorted(left ^ right, key=path_order)
        )

    def _changes(
        self, name: str, real: Change | None, shadow: Change | None
    ) -> dict[str, tuple[Spot, ...]]:
        if real == shadow:
            return {}
        if real is None or shadow is None:
            left, right = (change.action if change else "(none)" for change in (real, shadow))
            return {name: (_named(name, left, right),)}
        found = {
            "replace_paths": self._paths(name, real.replace_paths, shadow.replace_paths),
            "action": self._field(f"{name}.action", real.action, shadow.action),
        }
        for side in ("after", "before"):
            in_real, in_shadow = getattr(real, side), getattr(shadow, side)
            if in_real.value != in_shadow.value:
                found[side] = self._value(f"{name}.{side}", in_real.value, in_shadow.value)
            found[f"{side}_sensitive"] = self._paths(name, in_real.sensitive, in_shadow.sensitive)
        for field in ("reason", "private", "identity"):
            in_real, in_shadow = getattr(real, field), getattr(shadow, field)
            found[field] = self._field(f"{name}.{field}", in_real, in_shadow)
        return {f"{name}.{field}": spots for field, spots in found.items()}

    def _objects(
        self, real: StoredObject | None, shadow: StoredObject | None
    ) -> dict[str, tuple[Spot, ...]]:
        if real == shadow:
            return {}
        if real is None or shadow is None:
            left, right = ("(an object)" if side else "(none)" for side in (real, shadow))
            return {"object": (_named("object", left, right),)}
        real_fields, shadow_fields = _comparable(real), _comparable(shadow)
        marks = (map(from_state_path, side.sensitive) for side in (real, shadow))
        found = {
            "attributes": self._value("object", _text(real.attributes), _text(shadow.attributes)),
            "sensitive": self._paths("object.sensitive", *marks),
            **{
                name: self._field(f"object.{name}", real_fields[name], shadow_fields[name])
                for name in real_fields
            },
        }
        return {f"object.{name}": spots for name, spots in found.items()}

    def _diagnostics(
        self, name: str, real: list[Diagnostic], shadow: list[Diagnostic]
    ) -> tuple[Spot, ...]:
        left, right = (
            {(diagnostic.origin, diagnostic.path) for diagnostic in side} for side in (real, shadow)
        )
        if left == right:
            return ()
        texts = (
            "; ".join(diagnostic.summary for diagnostic in side) or "(none)"
            for side in (real, shadow)
        )
        return (_named(name, *map(self.mask.text, texts)),)

    def _spot(self, name: str, path: Path, real: str, shadow: str) -> Spot:
        if not path:
            return _named(name, real, shadow)
        type_ = self._schema.block.type
        anonymous = format_path(path, type_, anonymous=True)
        return Spot(path, format_path(path, type_), anonymous, real, shadow)

    def _opaque(self, name: str, real: Any, shadow: Any) -> tuple[Spot, ...]:
        """Describe a differing field that has no schema, without showing what may be secret."""
        plain = name.rpartition(".")[2] in _PLAIN_FIELDS

        def show(field: Any) -> str:
            if isinstance(field, bytes) and field:
                return f"({len(field)} bytes)"
            if isinstance(field, bytes) or name.startswith("raw_"):
                return _some(field)
            if field is None or isinstance(field, int) or plain or not self.mask.holds_secret:
                return self.mask.text(exact_json.dumps(field).decode())
            return HIDDEN

        return (_named(name, show(real), show(shadow)),)


def _named(name: str, real: str, shadow: str) -> Spot:
    return Spot(tuple(name.split(".")), name, name, real, shadow)


def _comparable(stored: StoredObject) -> dict[str, Any]:
    return {
        **{name: getattr(stored, name) for name in _OBJECT_FIELDS},
        "identity": _text(stored.identity),
        "dependencies": sorted(stored.dependencies),
        "create_before_destroy": stored.create_before_destroy,
        "extra": stored.extra,
    }


def _warnings(result: Result) -> list[Diagnostic]:
    return [diagnostic for diagnostic in result.diagnostics if diagnostic.severity == "warning"]


def _raw(state: Message | None) -> Any:
    return exact_json.loads(state["json"]) if state and "json" in state else state


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _some(field: Any) -> str:
    return "(some data)" if field else "(none)"


def _yes(present: bool) -> str:
    return "yes" if present else "no"
