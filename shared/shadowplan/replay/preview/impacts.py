"""What one plan would do to an instance, and how much of that the control would do too.

Noise is cancelled by kind and path, one instance at a time, and never by a rate.

Weak spot: a set differs as a whole, so drift in one element hides a change to another.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from shadowplan.lifecycle.jobs import REPLACEMENTS, Change, DiffJob, Subject
from shadowplan.lifecycle.objects import read_object
from shadowplan.planning.updates import updated_paths
from shadowplan.records.events import Applied
from shadowplan.replay.filters import Filters
from shadowplan.replay.preview.provider_client import ProviderAnswer
from shadowplan.values.paths import MISSING, differences, lookup, touches
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue, bare, children, is_known, plain

OUT_OF_REACH = "it reads a file that is out of reach"
CONTROL_TOO = "the current version shows the same, so it is not the change's doing"


class Gap(NamedTuple):
    """Why an instance is not covered."""

    reason: str
    detail: str = ""
    # What refers to it got unknown values. Otherwise it got the last known ones.
    is_unknown: bool = False


@dataclass(slots=True)
class InstancePlan:
    """What became of one diff job in one plan. With no `answer`, no provider was asked."""

    job: DiffJob
    schema: Schema
    applied: Applied | None
    applied_schema: Schema  # That of `applied.config`, and of the stored object.
    is_unchanged: bool = False  # Its config is the one last applied.
    is_looked_at_again: bool = False  # Something other than its config called for a provider.
    could_not_refresh: bool = False  # It was edited, and planned against the stored object.
    answer: ProviderAnswer | None = None
    is_read: bool = False  # A data source whose answer is a fresh one.
    is_deferred: bool = False  # A data source that would be read only during the apply.
    gap: Gap | None = None
    withheld: tuple[str, ...] = ()  # The provider's settings that it ran without.

    @property
    def subject(self) -> Subject:
        return self.job.subject

    @property
    def has_failed(self) -> bool:
        return self.answer is not None and bool(self.answer.result.errors)

    @property
    def is_lost(self) -> bool:
        """Whether state has an object that the refresh did not find."""
        if self.answer is None or self.has_failed or self.subject.mode == "data":
            return False
        return self.job.stored is not None and self.answer.result.object is None

    @property
    def change(self) -> Change | None:
        return self.answer.result.change if self.answer else None


class Impact(NamedTuple):
    """What would happen to an instance. With no kind, nothing would."""

    kind: str = ""
    paths: tuple[Path, ...] = ()
    before: WireValue = None
    after: WireValue = None

    @property
    def names(self) -> tuple[str, ...]:
        """The top-level attributes behind it."""
        return tuple(sorted({str(path[0]) for path in self.paths if path}))


def impact_of(plan: InstancePlan | None) -> Impact:
    if plan is None:
        return Impact()
    job, change = plan.job, plan.change
    if plan.has_failed:
        return Impact("error")
    if job.subject.mode == "data":
        return _reading(plan, change) if plan.is_read and change else Impact()
    if plan.answer is None:
        if job.config is None and job.stored:
            return Impact("forget" if job.forget else "delete")
        return Impact()
    if change is None or change.action == "no-op":
        return Impact()
    if change.action == "forget":
        return Impact("forget")
    decode = plan.schema.codec.decode
    before, after = decode(change.before.value), decode(change.after.value)
    if change.action in REPLACEMENTS:
        # The first plan has the values that force it, unless a customizer set them.
        first = decode(plan.answer.first_plan)
        if all(lookup(first, path) != lookup(before, path) for path in change.replace_paths):
            after = first
        return Impact("replace", change.replace_paths, before, after)
    if change.action in ("create", "delete"):
        return Impact(change.action, (), before, after)
    return Impact("update", updated_paths(change, before, after), before, after)


def beyond(candidate: Impact, controls: Iterable[Impact]) -> Impact:
    """Return what is left of the candidate's impact once the control's is cancelled.

    A path is cancelled only if both plans want the same value there. A set has one path, so drift
    in one of its elements would otherwise hide a change to another.
    """
    alike = [control for control in controls if control.kind == candidate.kind]
    if not alike:
        return candidate
    paths = tuple(
        path
        for path in candidate.paths
        if not any(_cancels(control, candidate, path) for control in alike)
    )
    return candidate._replace(paths=paths) if paths else Impact()


def _cancels(control: Impact, candidate: Impact, path: Path) -> bool:
    if not touches(control.paths, path):
        return False
    if candidate.kind == "differs":  # A data source may answer with a new random value each time.
        return True
    old, new = lookup(control.after, path), lookup(candidate.after, path)
    if old is MISSING or new is MISSING or not (is_known(old) and is_known(new)):
        return True
    return (_as_wanted(old) or None) == (_as_wanted(new) or None)


def _as_wanted(value: WireValue) -> object:
    """Return a value without the order of its sets, and the blanks that a new schema adds."""
    value = bare(value)
    if isinstance(value, dict):
        members = {key: _as_wanted(member) for key, member in value.items()}
        return frozenset((key, member) for key, member in members.items() if member)
    if isinstance(value, list):
        return tuple(map(_as_wanted, value))
    return frozenset(_as_wanted(member) for _, member in children(value)) or value


def not_ignored(filters: Filters, subject: Subject, impact: Impact) -> tuple[Impact, str]:
    """Return what the ignore rules leave of an impact. If that is nothing, also return a rule."""
    rules = {path: filters.ignoring(subject, path) for path in impact.paths}
    if rules and all(rules.values()):
        return Impact(), rules[impact.paths[0]]
    return impact._replace(paths=tuple(path for path in rules if not rules[path])), ""


def _reading(plan: InstancePlan, change: Change) -> Impact:
    """Compare a fresh answer with the stored one. Nothing refers to a new attribute yet."""
    stored = plan.job.stored
    if stored is None or change.action != "no-op":
        return Impact()
    before = plain(read_object(stored, plan.applied_schema).value) or {}
    after = plain(plan.schema.codec.decode(change.after.value)) or {}
    paths = tuple(differences(before, {name: after.get(name) for name in before}))
    return Impact("differs", paths, before, after) if paths else Impact()
