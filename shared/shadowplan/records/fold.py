"""State is this function, folded over an instance's events."""

from typing import TypeVar

from shadowplan.records.events import AnyEvent, InstanceState, SnapshotEvent

EMPTY = InstanceState()

T = TypeVar("T")


def fold(state: InstanceState, event: AnyEvent, number: int) -> InstanceState:
    """Return the state after an event, which has this number in its instance's journal."""
    if isinstance(event, SnapshotEvent):
        return event.state
    effect = event.effect
    if effect is None:
        return state
    objects = _patched(state.objects, effect.objects)
    intents = _patched(state.intents, effect.intents)
    if not objects and not intents:
        return EMPTY
    changed = not effect.quiet and objects != state.objects
    return InstanceState(
        objects=objects,
        intents=intents,
        provider=effect.provider or state.provider,
        applied=effect.applied or state.applied,
        recorded=state.recorded if effect.recorded is None else effect.recorded,
        version=number if changed else state.version,
        changed_by=effect.by or state.changed_by,
    )


def _patched(before: dict[str, T], patch: dict[str, T | None]) -> dict[str, T]:
    return {key: value for key, value in {**before, **patch}.items() if value is not None}
