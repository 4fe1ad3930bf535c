"""What the tool decided about an object, by its plan's JSON or else by what it went on to do."""

from msgspec.structs import replace

from shadowplan.lifecycle.jobs import Action, Change, Lifecycle, Marked, StoredObject
from shadowplan.lifecycle.objects import Live, from_state_path, store, typed
from shadowplan.lifecycle.replace_paths import filter_replace_paths
from shadowplan.lifecycle.steps.ignore_changes import restore_ignored
from shadowplan.values.codec import NULL
from shadowplan.values.paths import lookup, path_order
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.wire_value import WireValue, children, is_known
from shadowplan_workers.recorder.attribution.calls import SeenCall, TypeCalls
from shadowplan_workers.recorder.attribution.histories import ObjectHistory

UNPROMPTED = ("replace_by_request", "replace_by_triggers")


def decided_change(history: ObjectHistory, lifecycle: Lifecycle) -> Change:
    """Return the change of a history whose first plan is known, and succeeded."""
    first, block = history.plan, history.kind.schema.block
    assert first
    last = history.replan or first
    prior, planned = first.value("prior_state"), first.value("planned_state")
    if first.response.get("legacy_type_system") and planned is not None:
        planned = restore_ignored(block, lifecycle, prior=prior, planned=planned)
    asked = map(tuple, first.response.get("requires_replace", ()) if history.replan else ())
    paths, _ = filter_replace_paths(block, asked, prior=prior, planned=planned)
    action = _action(history, prior=prior, planned=planned)
    after = last.value("planned_state") if history.replan else planned
    return Change(
        action=action,
        reason=reason(history) if action not in ("no-op", "create", "update") else "",
        before=Marked(
            value=block.codec.encode(history.refreshed), sensitive=marks_of(history.before)
        ),
        after=Marked(value=block.codec.encode(after), sensitive=sensitive_paths(history, last)),
        replace_paths=history.entry.replace_paths if history.entry else paths,
        private=last.response.get("planned_private", b""),
    )


def _action(history: ObjectHistory, *, prior: WireValue, planned: WireValue) -> Action:
    if history.entry and history.entry.action:
        return history.entry.action
    if planned is None:
        return "delete"
    if history.replan or (prior is None and history.exists):
        return replacement(history)
    if prior is None:
        return "create"
    if history.write or history.final_plan:
        return "update"
    passed_over = history.settled and not history.ambiguous and is_known(planned)
    return "no-op" if planned == prior or passed_over else "update"


def replacement(history: ObjectHistory) -> Action:
    if history.entry and history.entry.action:
        return history.entry.action
    if history.write:
        first = not history.delete or history.write.started < history.delete.started
    else:
        first = not history.delete and bool(history.before and history.before.create_before_destroy)
    return "create-delete" if first else "delete-create"


def reason(history: ObjectHistory) -> str:
    if history.entry:
        return history.entry.reason
    if not history.to_be_created and not history.replan:
        return ""
    if history.tainted:
        return "replace_because_tainted"
    if history.requested:
        return "replace_by_request"
    return "replace_because_cannot_update" if history.forced_by_provider else "replace_by_triggers"


def sensitive_paths(history: ObjectHistory, seen: SeenCall) -> tuple[Path, ...]:
    """Return the sensitive paths of a call's config and planned value.

    Whatever the tool never wrote down counts as sensitive.
    """
    if history.entry:
        return _ordered(set(history.entry.sensitive))
    written = history.write and history.write.value("new_state") is not None
    if history.after and (written or history.settled):
        return marks_of(history.after)
    unseen = unvouched(history, seen.value("config"), history.refreshed)
    return _ordered({*marks_of(history.before), *marks_of(history.after), *unseen})


def unvouched(history: ObjectHistory, config: WireValue, known: WireValue) -> set[Path]:
    """Return the attributes that are no literals, and differ from a value of known sensitivity."""
    return {
        (name,)
        for name, value in (config or {}).items()
        if value is not None
        and value != (known or {}).get(name)
        and name not in history.declared.literals
    }


def marked_config(history: ObjectHistory, original: bytes, plan: SeenCall) -> Marked:
    """Return the config as it was written, with its sensitive paths.

    An ignored value reaches neither plan nor state, so it counts as sensitive unless it is a
    literal.
    """
    if original == NULL:
        return Marked()
    paths = set(sensitive_paths(history, plan))
    if original != plan.raw("config"):
        paths |= unvouched(history, history.kind.value(original), plan.value("config"))
    return Marked(value=original, sensitive=_ordered(paths))


def lifecycle_of(history: ObjectHistory, original: bytes, plan: SeenCall) -> Lifecycle:
    """Return the declared lifecycle, and whatever else the tool was seen to ignore.

    They can differ, since a saved plan may be older than the files.
    """
    lifecycle = history.declared.lifecycle
    if original != plan.raw("config"):
        written, edited = history.kind.value(original) or {}, plan.value("config") or {}
        prior = plan.value("prior_state") or {}
        more = {name for name in prior if written.get(name) != edited.get(name) == prior[name]}
        extra = sorted(more - history.ignored_names())
        lifecycle = replace(lifecycle, ignore_changes=(*lifecycle.ignore_changes, *extra))
    replaces = history.exists and (history.replan or history.to_be_created)
    if replaces:
        creates_first = replacement(history) == "create-delete"
    else:
        stored = history.after or history.before
        creates_first = bool(stored and stored.create_before_destroy)
    return replace(lifecycle, create_before_destroy=creates_first)


def is_put_back(*, written: WireValue, edited: WireValue, prior: WireValue) -> bool:
    """Whether two configs differ only by parts of the prior state, as under ignore_changes."""
    if edited in (written, prior):
        return True
    paths = {(step,) for side in (written, edited) for step, _ in children(side)}
    return bool(paths) and all(
        is_put_back(written=lookup(written, at), edited=lookup(edited, at), prior=lookup(prior, at))
        for at in paths
    )


def refreshed_object(history: ObjectHistory) -> StoredObject | None:
    """Return the object as planning left it."""
    before, value = history.before, history.refreshed
    if value is None:
        return before if history.exists else None
    read = history.read if history.read and not history.read.failed else None
    private, identity = before.private if before else b"", None
    if read:
        private, identity = read.response.get("private", b""), read.response.get("new_identity")
    return stored_object(history.kind, value, before, private=private, identity=identity)


def stored_object(
    kind: TypeCalls,
    value: WireValue,
    previous: StoredObject | None,
    *,
    private: bytes = b"",
    identity: bytes | str | None = None,
    sensitive: tuple[Path, ...] | None = None,
) -> StoredObject:
    schema = kind.schema
    try:
        known = schema.identity.codec.decode(identity) if schema.identity else None
    except TypeMismatch:
        known = None
    marks = marks_of(previous) if sensitive is None else sensitive
    return store(Live(typed(schema.block, value, marks), private, known), schema, "", previous)


def marks_of(stored: StoredObject | None) -> tuple[Path, ...]:
    return _ordered(set(map(from_state_path, stored.sensitive))) if stored else ()


def _ordered(paths: set[Path]) -> tuple[Path, ...]:
    return tuple(sorted(paths, key=path_order))
