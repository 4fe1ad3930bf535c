"""Test a customizer with no Redis and no provider. It runs in the real engine."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from shadowplan.errors import VetoError
from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff
from shadowplan.lifecycle.extensions.rules import Customizer, Rules
from shadowplan.lifecycle.jobs import REPLACEMENTS, DiffJob, StoredObject, Subject
from shadowplan.lifecycle.objects import marked
from shadowplan.lifecycle.provider import PLAN, Message
from shadowplan.values.codec import NULL
from shadowplan.values.from_plain import from_plain
from shadowplan.values.paths import format_path
from shadowplan.values.schema import AttributeSchema, BlockSchema, Schema
from shadowplan.values.types import (
    BOOL,
    DYNAMIC,
    NUMBER,
    STRING,
    Type,
    list_of,
    map_of,
    object_of,
    set_of,
    type_to_json,
)
from shadowplan.values.wire_value import UNKNOWN, WireUnknown, WireValue, plain

__all__ = ["Outcome", "customize"]

_PRIMITIVES = ((str, STRING), (bool, BOOL), ((int, float, Decimal), NUMBER))


@dataclass(frozen=True)
class Outcome:
    """What a plan came to.

    `action` is "create", "update", "replace" or "no-op". `planned` has the planned attributes, and
    `replace_paths` the keys that force a replacement.
    """

    action: str
    planned: dict[str, Any]
    replace_paths: list[str]


def customize(
    customizer: Callable[[ResourceDiff], object],
    resource_type: str,
    *,
    old: Mapping[str, Any] | None = None,
    new: Mapping[str, Any],
    computed: Collection[str] = (),
    stack: str = "test",
    name: str = "this",
) -> Outcome:
    """Plan the change from `old` to `new`, and raise whatever the customizer raises.

    Without `old` it is a creation. `new` lists what changes; `None` removes a value. The type has
    the attributes named in the arguments, and an `id`. Those in `computed` are the provider's: for
    them, `new` is what it plans.
    """
    computed = {"id", *computed}
    before = None if old is None else {"id": "existing", **old}
    after = {**(before or {}), **new}
    block = _block(before or {}, after, computed)
    config = from_plain(
        block.type, {key: value for key, value in after.items() if key not in computed}
    )
    fresh = dict.fromkeys(computed, UNKNOWN) | {key: after[key] for key in after.keys() - computed}
    provider = _Planner(
        block, from_plain(block.type, after), from_plain(block.type, fresh | {**new})
    )
    raised: list[Exception] = []

    def watched(diff: ResourceDiff) -> None:
        try:
            customizer(diff)
        except Exception as error:
            raised.append(error)
            raise

    address = f"{resource_type}.{name}"
    subject = Subject(
        stack=stack, address=address, type=resource_type, source="", version="", build="test"
    )
    stored = None
    if before is not None:
        attributes = block.codec.to_json(from_plain(block.type, before))
        stored = StoredObject(attributes=attributes, build=subject.build)
    job = DiffJob(subject=subject, stored=stored, config=marked(block, config), refresh=False)
    rules = Rules((Customizer(getattr(customizer, "__name__", "under test"), watched),))
    result = run_job(job, Schema(block=block), provider, rules)
    if raised:
        raise raised[0]
    if result.change is None:
        raise VetoError(
            " ".join(f"{diagnostic.summary}. {diagnostic.detail}" for diagnostic in result.errors)
        )
    return Outcome(
        "replace" if result.change.action in REPLACEMENTS else result.change.action,
        plain(block.codec.decode(result.change.after.value)),
        [format_path(path, block.type) for path in result.change.replace_paths],
    )


@dataclass(frozen=True)
class _Planner:
    block: BlockSchema
    updated: WireValue
    created: WireValue

    def call(self, method: str, request: Message) -> Message:
        if method != PLAN:
            return {}
        planned = self.created if request["prior_state"] == NULL else self.updated
        return {"planned_state": self.block.codec.encode(planned)}


def _block(before: Mapping[str, Any], after: Mapping[str, Any], computed: set[str]) -> BlockSchema:
    """Make up a schema that has the given attributes, with the types that their values suggest."""
    attributes = {
        key: AttributeSchema(
            notation=type_to_json(_infer([before.get(key), after.get(key)])),
            optional=True,
            computed=key in computed,
        )
        for key in after.keys() | computed
    }
    return BlockSchema(attributes=attributes)


def _infer(values: Iterable[Any], *, element: bool = False) -> Type:
    """Return a type that all the values fit. A dict is a block in a list, and a map elsewhere."""
    known = [value for value in values if value is not None and not isinstance(value, WireUnknown)]

    def all_are(kinds: Any) -> bool:
        return bool(known) and all(isinstance(value, kinds) for value in known)

    if all_are((list, tuple, set, frozenset)):
        inner = _infer((item for value in known for item in value), element=True)
        return set_of(inner) if all_are((set, frozenset)) else list_of(inner)
    if all_are(Mapping):
        keys = {key for value in known for key in value}
        members = {key: _infer(value.get(key) for value in known) for key in keys}
        types = set(members.values()) - {DYNAMIC}
        if element or len(types) > 1:
            return object_of(members)
        return map_of(types.pop() if types else DYNAMIC)
    return next((type_ for kinds, type_ in _PRIMITIVES if all_are(kinds)), DYNAMIC)
