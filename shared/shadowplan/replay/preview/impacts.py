"""What an answer would do to an instance, and how much of that the control would do too.

Noise is cancelled by kind and path, one instance at a time, and never by a rate.

Weak spot: a set differs as a whole, so drift in one element hides a change to another.
"""

from collections.abc import Iterable
from typing import NamedTuple

from shadowplan.lifecycle.jobs import REPLACEMENTS, Change, Subject
from shadowplan.lifecycle.objects import read_object
from shadowplan.replay.filters import Filters
from shadowplan.replay.preview.questions import ProviderAnswer, Question
from shadowplan.values.paths import differences, lookup, path_order, touches
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireUnknown, WireValue, bare, plain

CONTROL_TOO = "the current version shows the same, so it is not the upgrade's doing"


class Impact(NamedTuple):
    """With no kind, nothing would happen."""

    kind: str = ""
    paths: tuple[Path, ...] = ()
    before: WireValue = None
    after: WireValue = None

    @property
    def names(self) -> tuple[str, ...]:
        """Of the top-level attributes."""
        return tuple(sorted({str(path[0]) for path in self.paths if path}))


def impact_of(answer: ProviderAnswer, question: Question) -> Impact:
    change, schema = answer.result.change, answer.schema
    if answer.result.errors or schema is None:
        return Impact("error")
    if change is None:
        return Impact()
    if question.applied.subject.mode == "data":
        return (
            _reading(change, schema, question)
            if question.reads and change.action == "no-op"
            else Impact()
        )
    if change.action in ("no-op", "forget"):
        return Impact("" if change.action == "no-op" else "forget")
    before, after = (schema.codec.decode(side.value) for side in (change.before, change.after))
    if change.action in REPLACEMENTS:
        # The first plan has the values that force it, unless a customizer set them.
        first = schema.codec.decode(answer.first_plan)
        forced = all(lookup(first, path) != lookup(before, path) for path in change.replace_paths)
        return Impact("replace", change.replace_paths, before, first if forced else after)
    if change.action in ("create", "delete"):
        return Impact(change.action, (), before, after)
    return Impact("update", updated(change, before, after), before, after)


def beyond(candidate: Impact, controls: Iterable[Impact]) -> Impact:
    """What is left of the candidate's impact once the control's is cancelled."""
    alike = [control for control in controls if control.kind == candidate.kind]
    if not alike:
        return candidate
    shown = [path for control in alike for path in control.paths]
    paths = tuple(path for path in candidate.paths if not touches(shown, path))
    return candidate._replace(paths=paths) if paths else Impact()


def not_ignored(filters: Filters, subject: Subject, impact: Impact) -> tuple[Impact, str]:
    """What is left, and if that is nothing, the rule."""
    rules = [filters.ignoring(subject, path) for path in impact.paths]
    if rules and all(rules):
        return Impact(), rules[0]
    paths = tuple(path for path, rule in zip(impact.paths, rules, strict=True) if not rule)
    return impact._replace(paths=paths), ""


def updated(change: Change, before: WireValue, after: WireValue) -> tuple[Path, ...]:
    """A value that only becomes unknown follows from the update, and is not behind it."""
    changed = list(differences(before, after))
    known = [path for path in changed if not isinstance(bare(lookup(after, path)), WireUnknown)]
    remarked = set(change.before.sensitive) ^ set(change.after.sensitive)
    return tuple(known or changed or sorted(remarked, key=path_order))


def _reading(change: Change, schema: Schema, question: Question) -> Impact:
    """A new attribute is no difference, since nothing refers to it yet."""
    before = (
        plain(read_object(question.stored, question.schema).value) or {} if question.stored else {}
    )
    after = plain(schema.codec.decode(change.after.value)) or {}
    paths = tuple(differences(before, {name: after.get(name) for name in before}))
    return Impact("differs", paths, before, after) if paths else Impact()
