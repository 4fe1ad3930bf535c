"""What the tool decided about an object, by its plan's JSON or else by what it went on to do."""

from msgspec.structs import replace

from shadowplan.lifecycle.jobs import Action, Change, Lifecycle, Marked, StoredObject
from shadowplan.lifecycle.objects import Live, from_state_path, store, typed
from shadowplan.lifecycle.steps.ignore_changes import restore_ignored
from shadowplan.lifecycle.steps.replace_paths import filter_replace_paths
from shadowplan.values.codec import NULL
from shadowplan.values.paths import lookup, path_order
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.value import Value, children, is_known
from shadowplan_workers.recorder.calls import Kind, Seen
from shadowplan_workers.recorder.trails import Trail

UNPROMPTED = ("replace_by_request", "replace_by_triggers")


def decided_change(trail: Trail, lifecycle: Lifecycle) -> Change:
    """For a trail whose first plan is known, and succeeded."""
    first, block = trail.plan, trail.kind.schema.block
    assert first
    last = trail.replan or first
    prior, planned = first.value("prior_state"), first.value("planned_state")
    if first.response.get("legacy_type_system") and planned is not None:
        planned = restore_ignored(block, lifecycle, prior=prior, planned=planned)
    asked = map(tuple, first.response.get("requires_replace", ()) if trail.replan else ())
    paths, _ = filter_replace_paths(block, asked, prior=prior, planned=planned)
    action = _action(trail, prior=prior, planned=planned)
    after = last.value("planned_state") if trail.replan else planned
    return Change(
        action=action,
        reason=reason(trail) if action not in ("no-op", "create", "update") else "",
        before=Marked(value=block.codec.encode(trail.refreshed), sensitive=marks_of(trail.before)),
        after=Marked(value=block.codec.encode(after), sensitive=sensitive_paths(trail, last)),
        replace_paths=trail.entry.replace_paths if trail.entry else paths,
        private=last.response.get("planned_private", b""),
    )


def _action(trail: Trail, *, prior: Value, planned: Value) -> Action:
    if trail.entry and trail.entry.action:
        return trail.entry.action
    if planned is None:
        return "delete"
    if trail.replan or (prior is None and trail.exists):
        return replacement(trail)
    if prior is None:
        return "create"
    if trail.write or trail.final_plan:
        return "update"
    passed_over = trail.settled and not trail.ambiguous and is_known(planned)
    return "no-op" if planned == prior or passed_over else "update"


def replacement(trail: Trail) -> Action:
    if trail.entry and trail.entry.action:
        return trail.entry.action
    if trail.write:
        first = not trail.delete or trail.write.started < trail.delete.started
    else:
        first = not trail.delete and bool(trail.before and trail.before.create_before_destroy)
    return "create-delete" if first else "delete-create"


def reason(trail: Trail) -> str:
    if trail.entry:
        return trail.entry.reason
    if not trail.to_be_created and not trail.replan:
        return ""
    if trail.tainted:
        return "replace_because_tainted"
    if trail.requested:
        return "replace_by_request"
    return "replace_because_cannot_update" if trail.forced_by_provider else "replace_by_triggers"


def sensitive_paths(trail: Trail, seen: Seen) -> tuple[Path, ...]:
    """Of the config and planned value in a call. What the tool never wrote down counts as such."""
    if trail.entry:
        return _ordered(set(trail.entry.sensitive))
    written = trail.write and trail.write.value("new_state") is not None
    if trail.after and (written or trail.settled):
        return marks_of(trail.after)
    unseen = unvouched(trail, seen.value("config"), trail.refreshed)
    return _ordered({*marks_of(trail.before), *marks_of(trail.after), *unseen})


def unvouched(trail: Trail, config: Value, known: Value) -> set[Path]:
    """Attributes that differ from a value whose sensitivity is known, and are not literals."""
    return {
        (name,)
        for name, one in (config or {}).items()
        if one is not None
        and one != (known or {}).get(name)
        and name not in trail.declared.literals
    }


def marked_config(trail: Trail, original: bytes, plan: Seen) -> Marked:
    """An ignored value reaches neither plan nor state, so nothing says whether it is sensitive."""
    if original == NULL:
        return Marked()
    paths = set(sensitive_paths(trail, plan))
    if original != plan.raw("config"):
        paths |= unvouched(trail, trail.kind.value(original), plan.value("config"))
    return Marked(value=original, sensitive=_ordered(paths))


def lifecycle_of(trail: Trail, original: bytes, plan: Seen) -> Lifecycle:
    """The declared one, and whatever else the tool was seen to ignore: a saved plan may be older
    than the files."""
    lifecycle = trail.declared.lifecycle
    if original != plan.raw("config"):
        written, edited = trail.kind.value(original) or {}, plan.value("config") or {}
        prior = plan.value("prior_state") or {}
        more = {name for name in prior if written.get(name) != edited.get(name) == prior[name]}
        extra = sorted(more - trail.ignored_names())
        lifecycle = replace(lifecycle, ignore_changes=(*lifecycle.ignore_changes, *extra))
    replaces = trail.exists and (trail.replan or trail.to_be_created)
    stored = trail.after or trail.before
    first = (
        replacement(trail) == "create-delete"
        if replaces
        else stored and stored.create_before_destroy
    )
    return replace(lifecycle, create_before_destroy=bool(first))


def is_put_back(*, written: Value, edited: Value, prior: Value) -> bool:
    """Whether two configs differ only by parts of the prior state, as under ignore_changes."""
    if edited in (written, prior):
        return True
    paths = {(step,) for side in (written, edited) for step, _ in children(side)}
    return bool(paths) and all(
        is_put_back(written=lookup(written, at), edited=lookup(edited, at), prior=lookup(prior, at))
        for at in paths
    )


def refreshed_object(trail: Trail) -> StoredObject | None:
    """The object as planning left it."""
    before, value = trail.before, trail.refreshed
    if value is None:
        return before if trail.exists else None
    read = trail.read if trail.read and not trail.read.failed else None
    private = read.response.get("private", b"") if read else before.private if before else b""
    identity = read.response.get("new_identity") if read else None
    return stored_object(trail.kind, value, before, private=private, identity=identity)


def stored_object(
    kind: Kind,
    value: Value,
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
