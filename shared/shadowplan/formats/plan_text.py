"""A plan as people read it: lines of (style, text), safe to print on a terminal.

The styles are create, update, delete, replace, read, heading and plain.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta

from msgspec.structs import replace

from shadowplan.formats.plan_view import OutputValue, PlannedChange, PlanView
from shadowplan.formats.value_text import Line, member_lines, named_lines
from shadowplan.language.problems import printable
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.lifecycle.sensitivity import public_path
from shadowplan.values.paths import format_path, path_order
from shadowplan.values.types import Path, Step
from shadowplan.values.wire_value import Typed, WireValue

# Style, sign and phrase.
_ACTIONS = {
    "no-op": ("plain", "", "is unchanged"),
    "create": ("create", "+", "will be created"),
    "read": ("read", "<=", "will be read during apply"),
    "update": ("update", "~", "will be updated in place"),
    "delete": ("delete", "-", "will be destroyed"),
    "delete-create": ("replace", "-/+", "must be replaced"),
    "create-delete": ("replace", "+/-", "must be replaced, the new one first"),
    "forget": ("plain", ".", "will be removed from the state, but not destroyed"),
}
_REASONS = {
    "replace_because_tainted": "it is tainted",
    "replace_by_request": "--replace asks for it",
    "replace_by_triggers": "something in its replace_triggered_by changes",
    "delete_because_no_resource_config": "it is no longer in the stack",
    "delete_because_no_module": "its module is not in the stack",
    "delete_because_wrong_repetition": "its block's use of count or for_each changed",
    "delete_because_count_index": "its index is beyond count",
    "delete_because_each_key": "its key is no longer in for_each",
    "delete_because_enabled_false": "it is no longer enabled",
    "read_because_check_nested": "a check reads it again",
    "delete_because_no_move_target": "it was moved to an address that is not in the stack",
    "read_because_config_unknown": "its configuration has values that are not known yet",
    "read_because_dependency_pending": "it depends on a resource with pending changes",
}
_BLANK = ("plain", "")


def plan_lines(view: PlanView) -> Iterator[Line]:
    if view.edit:
        yield from (("update", f"  # {printable(view.hidden(line))}") for line in view.edit)
        yield _BLANK
        yield "heading", "Plan: edit the state, and change no object."
        return
    if view.refreshed:
        yield from drift_lines(view.drift)
        yield from _output_lines(view)
        yield "heading", _refresh_summary(len(view.drift), *view.refreshed)
        return
    shown = [planned for planned in view.changes if is_news(planned)]
    outputs = [change for change in view.output_changes() if change[1] != "no-op"]
    if shown or outputs:
        yield from drift_lines(_relevant_drift(view))
    for planned in shown:
        yield from change_lines(planned)
        yield _BLANK
    if view.not_found:
        yield "heading", "Not found, so forgotten and not destroyed. Check that these are gone:"
        yield from (("delete", f"  # {printable(address)}") for address in view.not_found)
        yield _BLANK
    yield from _output_lines(view)
    if view.trusted:
        count, oldest = len(view.trusted), timedelta(seconds=max(view.trusted))
        some = "1 instance" if count == 1 else f"{count:,} instances"
        yield "plain", f"Trusted {some} as unchanged. The oldest was checked {oldest} ago."
    yield "heading", _summary(shown) if shown or outputs else "No changes."


def _output_lines(view: PlanView) -> Iterator[Line]:
    outputs = [change for change in view.output_changes() if change[1] != "no-op"]
    if outputs:
        yield "heading", "Changes to outputs:"
        for name, _, before, after in outputs:
            yield from named_lines(name, _masked(before), _masked(after), view.hidden)
        yield _BLANK


def drift_lines(drift: Iterable[PlannedChange]) -> Iterator[Line]:
    for position, planned in enumerate(drift):
        if position == 0:
            yield "heading", "Changed outside of shadowplan:"
            yield _BLANK
        gone = planned.change.action == "delete"
        yield "heading", f"  # {_subject(planned)} has {'been deleted' if gone else 'changed'}"
        yield from _body(planned)
        yield _BLANK


def change_lines(planned: PlannedChange) -> Iterator[Line]:
    change, moved = planned.change, printable(planned.previous_address)
    if change.action == "no-op" and change.importing:
        yield "heading", f"  # {_subject(planned)} will be imported from {_imported(planned)}"
        return
    if change.action == "no-op" and moved:
        yield "heading", f"  # {moved} has moved to {_subject(planned)}"
        return
    yield "heading", f"  # {_subject(planned)} {_ACTIONS[change.action][2]}"
    yield from (("plain", f"  # ({printable(note)})") for note in _notes(planned))
    yield from _body(planned)


def _relevant_drift(view: PlanView) -> Iterator[PlannedChange]:
    """Yield only the drift in what the changes refer to, which may explain them, as
    OpenTofu does.
    """
    for drifted in view.drift:
        paths = view.relevant.get(str(drifted.address))
        if paths and drifted.change.action == "delete":
            yield drifted
        elif paths:
            before, after = drifted.before.value, drifted.after.value
            narrowed = _taking(before, after, paths)
            if narrowed != before:
                side = replace(drifted.change.after, value=drifted.schema.codec.encode(narrowed))
                yield dataclasses.replace(drifted, change=replace(drifted.change, after=side))


def _taking(before: WireValue, after: WireValue, paths: Collection[Path]) -> WireValue:
    """Return `before`, but with what `after` has at these paths."""
    if not paths:
        return before
    if () in paths:
        return after

    def below(step: Step) -> list[Path]:
        return [path[1:] for path in paths if path[0] == step]

    if isinstance(before, dict) and isinstance(after, dict):
        members = {}
        for key in before | after:
            deciding_side = after if below(key) else before
            if key in deciding_side:
                members[key] = _taking(before.get(key), after.get(key), below(key))
        return members
    if type(before) is type(after) is list and len(before) == len(after):
        return [
            _taking(element, after[index], below(index)) for index, element in enumerate(before)
        ]
    return after


def _refresh_summary(drifted: int, read: int, total: int) -> str:
    found = [f"{drifted:,} drifted"] if drifted else []
    found += [f"{total - read:,} could not be checked"] if read < total else []
    return f"Refreshed {read:,} of {total:,}: {', '.join(found) or 'no drift'}."


def is_news(planned: PlannedChange) -> bool:
    """Return whether a plan's text shows this change."""
    if planned.address.mode == "data":
        return planned.change.action == "read"
    return planned.change.action != "no-op" or bool(
        planned.previous_address or planned.change.importing
    )


def _subject(planned: PlannedChange) -> str:
    deposed = f" (deposed object {planned.deposed})" if planned.deposed else ""
    return printable(f"{planned.address}{deposed}")


def _imported(planned: PlannedChange) -> str:
    shown = printable(planned.hidden(planned.change.importing))
    return f"the identity {shown}" if planned.change.importing_by_identity else f'"{shown}"'


def _notes(planned: PlannedChange) -> Iterator[str]:
    """Yield the remarks that go under a change's heading."""
    change = planned.change
    if change.reason in _REASONS:
        yield f"because {_REASONS[change.reason]}"
    if planned.deposed:
        yield "left over from a replacement that did not finish"
    if planned.previous_address:
        yield f"moved from {planned.previous_address}"
    if change.importing:
        yield f"importing {_imported(planned)} first"
        if change.action in REPLACEMENTS:
            yield "this destroys the imported object"
    if change.action == "update" and change.before.value == change.after.value:
        for path in sorted({*change.after.sensitive} ^ {*change.before.sensitive}, key=path_order):
            now = "now" if path in change.after.sensitive else "no longer"
            yield f"{_path(planned, path)} is {now} sensitive; its value stays the same"
    for customization in change.customizations:
        place = _path(planned, customization.path)
        yield f"{customization.by} called {customization.method} on {place}"


def _path(planned: PlannedChange, path: Path) -> str:
    shown = public_path(path, (planned.before, planned.after))
    return planned.hidden(format_path(shown, planned.schema.block.type))


def _body(planned: PlannedChange) -> Iterator[Line]:
    address = planned.address
    style, sign, _ = _ACTIONS[planned.change.action]
    kind = "data" if address.mode == "data" else "resource"
    yield style, printable(f'{sign:>3} {kind} "{address.type}" "{address.name}" {{')
    after = planned.before if planned.change.action == "forget" else planned.after
    yield from member_lines(planned.before, after, planned.change.replace_paths, planned.hidden)
    yield "plain", "    }"


def _masked(output: OutputValue) -> Typed:
    typed = output.value
    return Typed(typed.type, typed.value, frozenset({()})) if output.sensitive else typed


def _summary(changes: list[PlannedChange]) -> str:
    counts = Counter(planned.change.action for planned in changes)
    replaced = sum(count for action, count in counts.items() if action in REPLACEMENTS)
    added, destroyed = counts["create"] + replaced, counts["delete"] + replaced
    imported = sum(bool(planned.change.importing) for planned in changes)
    parts = [f"{imported} to import"] if imported else []
    parts += [f"{added} to add", f"{counts['update']} to change", f"{destroyed} to destroy"]
    parts += [f"{counts['forget']} to forget"] if counts["forget"] else []
    return f"Plan: {', '.join(parts)}."
