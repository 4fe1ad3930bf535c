"""Finding each object of one type in a run's calls, and its address.

No request names an address, but each call's input is another's output, or is in the tool's state.
So the chain is followed from both ends, and joined in the middle:

    state before -> upgrade -> read        apply <- state after

The plan's JSON, where there is one, also names objects that moved, are being imported or are yet
to be created. Weak spot: without it, an object that was never created has no name.
"""

from collections.abc import Hashable

from shadowplan.addresses import Address, ProviderRef, parse_address
from shadowplan.formats.state_file import StateInstance
from shadowplan.lifecycle.provider import APPLY, IMPORT, READ, READ_DATA
from shadowplan.records.events import CURRENT
from shadowplan_workers.recorder.attribution.calls import TypeCalls
from shadowplan_workers.recorder.attribution.histories import CallAssigner, ObjectHistory, Options
from shadowplan_workers.recorder.matching import CallIndex, likeness, narrowed
from shadowplan_workers.recorder.tool.state_and_plan import PlanEntry, StateAndPlan, agrees


class ObjectNamer:
    def __init__(self, kind: TypeCalls, reported: StateAndPlan, dealer: CallAssigner) -> None:
        self._histories: list[ObjectHistory] = []
        self._kind = kind
        self._reported = reported
        self._give = dealer.give
        applies = kind.made(APPLY)
        writes = [seen for seen in applies if seen.value("planned_state") is not None]
        deletes = [seen for seen in applies if seen.value("planned_state") is None]
        self.writes = CallIndex(writes, lambda seen: seen.likeness("new_state"))
        self.deletes = CallIndex(deletes, lambda seen: seen.likeness("prior_state"))

    def resources(
        self, before: list[StateInstance], entries: list[PlanEntry], after: list[StateInstance]
    ) -> list[ObjectHistory]:
        self._load(before)
        self._refresh()
        self._name_from_plan(entries)
        self._note_requests()
        ends = [
            ObjectHistory(self._kind, instance.address, instance.provider, after=instance.current)
            for instance in after
        ]
        ends = [end for end in ends if end.after]
        earlier = {
            history.address: history
            for history in self._histories
            if history.address and not history.slot
        }
        self._find_writes(ends, earlier)
        self._join(ends, earlier)
        self._note_requests()
        self._histories = [history for history in self._histories if history.address]
        self._find_deletes()
        return self._histories

    def data_sources(
        self, before: list[StateInstance], entries: list[PlanEntry], after: list[StateInstance]
    ) -> list[ObjectHistory]:
        """Return the history of each data source.

        A destroy leaves no answer in the state, but the one from before is usually the same.
        """
        histories = {
            instance.address: ObjectHistory(self._kind, instance.address, instance.provider)
            for instance in before + after
        }
        for instance in before:
            histories[instance.address].before = instance.current
        for instance in after:
            histories[instance.address].after = instance.current
        for entry in entries:
            fresh = ObjectHistory(self._kind, entry.address, entry.provider)
            histories.setdefault(entry.address, fresh).entry = entry
        reads = CallIndex(self._kind.made(READ_DATA), lambda seen: seen.likeness("state"))

        def options(history: ObjectHistory) -> Options:
            if history.entry and not history.after:
                written = history.entry.after
                found = reads.at(likeness(written))
                return narrowed(found, lambda seen: agrees(written, seen.value("state")))
            stored = history.after or (history.before if self._reported.destroys else None)
            value = self._kind.value(stored.attributes.decode()) if stored else None
            found = reads.at(likeness(value)) if value else []
            return narrowed(found, lambda seen: seen.value("state") == value)

        self._give("read", histories.values(), options)
        return list(histories.values())

    def _load(self, before: list[StateInstance]) -> None:
        for instance in before:
            for slot, stored in {CURRENT: instance.current, **instance.deposed}.items():
                if stored:
                    history = ObjectHistory(
                        self._kind, instance.address, instance.provider, slot, stored
                    )
                    history.upgrade = self._kind.first_upgrade(stored)
                    self._histories.append(history)
        self._histories += [
            ObjectHistory(self._kind, None, ProviderRef(self._kind.source), imported=seen)
            for seen in self._kind.made(IMPORT)
            if len(seen.response.get("imported_resources", ())) == 1
        ]

    def _refresh(self) -> None:
        reads = CallIndex(self._kind.made(READ), lambda seen: seen.likeness("current_state"))

        def options(history: ObjectHistory) -> Options:
            if history.imported:
                found = history.imported.response["imported_resources"][0]
                value, private = self._kind.value(found.get("state")), found.get("private", b"")
            else:
                value = history.refreshed
                private = history.before.private if history.before else b""
            return narrowed(
                reads.at(likeness(value)),
                lambda seen: seen.value("current_state") == value,
                lambda seen: seen.call.request.get("private", b"") == private,
            )

        self._give(
            "read",
            (history for history in self._histories if history.upgrade or history.imported),
            options,
        )

    def _name_from_plan(self, entries: list[PlanEntry]) -> None:
        known = {
            (history.address, history.slot): history
            for history in self._histories
            if history.address
        }
        imported = [history for history in self._histories if history.imported]
        # Those that moved come first, since a new object may take the address that one has left.
        for entry in sorted(entries, key=lambda entry: not entry.previous):
            stored_at = parse_address(entry.previous) if entry.previous else entry.address
            history = known.pop((stored_at, entry.deposed), None)
            if entry.importing:
                same = likeness(entry.before)
                free = (other for other in imported if not other.entry)
                history = next((other for other in free if likeness(other.refreshed) == same), None)
            if not history:
                history = ObjectHistory(self._kind, None, entry.provider, entry.deposed)
                self._histories.append(history)
            history.address, history.entry = entry.address, entry

    def _note_requests(self) -> None:
        if self._reported.replaced:
            for history in self._histories:
                history.requested = str(history.address) in self._reported.replaced

    def _find_writes(
        self, ends: list[ObjectHistory], earlier: dict[Address, ObjectHistory]
    ) -> None:
        olds = {end: earlier[end.address] for end in ends if end.address in earlier}

        def options(end: ObjectHistory) -> Options:
            stored, old = end.after, olds.get(end)
            assert stored
            value = self._kind.value(stored.attributes.decode())
            prior = old.applied_prior if old and not old.forced else None
            return narrowed(
                self.writes.at(end.stored(stored)),
                lambda seen: seen.value("new_state") == value,
                lambda seen: seen.response.get("private", b"") == stored.private,
                lambda seen: seen.likeness("prior_state") == prior,
            )

        def changed(end: ObjectHistory) -> bool:
            old = olds.get(end)
            return not old or not old.exists or old.forced or end.stored(end.after) != old.prior

        # One that looks as it did may have been replaced by its like, but has the lesser claim.
        for sure in (True, False):
            self._give("write", (end for end in ends if changed(end) == sure), options)

    def _join(self, ends: list[ObjectHistory], earlier: dict[Address, ObjectHistory]) -> None:
        """Join each object in the state after the run to its history from before.

        It is sought at its own address, and then at others. A new object succeeds the one that had
        its address.
        """
        free = dict.fromkeys(history for history in self._histories if not history.slot)

        def join(end: ObjectHistory, history: ObjectHistory | None) -> bool:
            if history is None or history not in free:
                return False
            del free[history]
            history.address, history.provider = end.address, end.provider
            history.after, history.write = end.after, end.write
            history.ambiguous |= end.ambiguous
            return True

        def at_own_address(end: ObjectHistory) -> ObjectHistory | None:
            return earlier.get(end.address) if end.address else None

        def unmoved(end: ObjectHistory) -> ObjectHistory | None:
            old = at_own_address(end)
            same = old and _origin(end) in (old.applied_prior, old.stored(old.before))
            return old if same or (old and old.entry) else None

        ends = [end for end in ends if not join(end, unmoved(end))]
        by_prior: dict[Hashable, list[ObjectHistory]] = {}
        for history in free:
            by_prior.setdefault(history.applied_prior, []).append(history)

        def moved(end: ObjectHistory) -> ObjectHistory | None:
            found = [] if end.creates else by_prior.get(_origin(end), [])
            return found[0] if len(found) == 1 else None

        ends = [end for end in ends if not join(end, moved(end))]
        self._histories += [end for end in ends if not join(end, at_own_address(end))]

    def _find_deletes(self) -> None:
        existing = [
            history
            for history in self._histories
            if history.exists and (history.creates or not history.write)
        ]
        # A delete that failed leaves its object in the state.
        for gone in (True, False):
            histories = (
                history for history in existing if (history.creates or not history.after) == gone
            )
            self._give("delete", histories, lambda history: self.deletes.at(history.applied_prior))


def _origin(end: ObjectHistory) -> Hashable:
    return end.write.likeness("prior_state") if end.write else end.stored(end.after)
