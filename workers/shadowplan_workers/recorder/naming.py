"""Finding each object of one type in a run's calls, and its address.

No request names an address, but each call's input is another's output, or is in the tool's state.
So the chain is followed from both ends, and joined in the middle:

    state before -> upgrade -> read        apply <- state after

The plan's JSON, where there is one, also names objects that moved, are being imported or are yet
to be created. Weak spot: without it, an object that was never created has no name.
"""

from collections.abc import Hashable

from shadowplan.formats.state_file import StateInstance
from shadowplan.journal.events import CURRENT
from shadowplan.lifecycle.provider import APPLY, IMPORT, READ, READ_DATA
from shadowplan.stack.addresses import Address, ProviderRef, parse_address
from shadowplan_workers.recorder.calls import Kind
from shadowplan_workers.recorder.evidence import Entry, Evidence, agrees
from shadowplan_workers.recorder.matching import Pool, likeness, narrowed
from shadowplan_workers.recorder.trails import Dealer, Options, Trail


class Naming:
    def __init__(self, kind: Kind, evidence: Evidence, dealer: Dealer) -> None:
        self._trails: list[Trail] = []
        self._kind = kind
        self._evidence = evidence
        self._give = dealer.give
        applies = kind.made(APPLY)
        writes = [one for one in applies if one.value("planned_state") is not None]
        deletes = [one for one in applies if one.value("planned_state") is None]
        self.writes = Pool(writes, lambda one: one.likeness("new_state"))
        self.deletes = Pool(deletes, lambda one: one.likeness("prior_state"))

    def resources(
        self, before: list[StateInstance], entries: list[Entry], after: list[StateInstance]
    ) -> list[Trail]:
        self._load(before)
        self._refresh()
        self._name_from_plan(entries)
        self._note_requests()
        ends = [Trail(self._kind, one.address, one.provider, after=one.current) for one in after]
        ends = [end for end in ends if end.after]
        earlier = {one.address: one for one in self._trails if one.address and not one.slot}
        self._find_writes(ends, earlier)
        self._join(ends, earlier)
        self._note_requests()
        self._trails = [trail for trail in self._trails if trail.address]
        self._find_deletes()
        return self._trails

    def data_sources(
        self, before: list[StateInstance], entries: list[Entry], after: list[StateInstance]
    ) -> list[Trail]:
        """A destroy leaves no answer in the state, but the one from before is usually the same."""
        trails = {
            one.address: Trail(self._kind, one.address, one.provider) for one in before + after
        }
        for one in before:
            trails[one.address].before = one.current
        for one in after:
            trails[one.address].after = one.current
        for entry in entries:
            fresh = Trail(self._kind, entry.address, entry.provider)
            trails.setdefault(entry.address, fresh).entry = entry
        reads = Pool(self._kind.made(READ_DATA), lambda one: one.likeness("state"))

        def options(trail: Trail) -> Options:
            if trail.entry and not trail.after:
                written = trail.entry.after
                found = reads.at(likeness(written))
                return narrowed(found, lambda one: agrees(written, one.value("state")))
            stored = trail.after or (trail.before if self._evidence.destroys else None)
            value = self._kind.value(stored.attributes.decode()) if stored else None
            found = reads.at(likeness(value)) if value else []
            return narrowed(found, lambda one: one.value("state") == value)

        self._give("read", trails.values(), options)
        return list(trails.values())

    def _load(self, before: list[StateInstance]) -> None:
        for instance in before:
            for slot, stored in {CURRENT: instance.current, **instance.deposed}.items():
                if stored:
                    trail = Trail(self._kind, instance.address, instance.provider, slot, stored)
                    trail.upgrade = self._kind.first_upgrade(stored)
                    self._trails.append(trail)
        self._trails += [
            Trail(self._kind, None, ProviderRef(self._kind.source), imported=one)
            for one in self._kind.made(IMPORT)
            if len(one.response.get("imported_resources", ())) == 1
        ]

    def _refresh(self) -> None:
        reads = Pool(self._kind.made(READ), lambda one: one.likeness("current_state"))

        def options(trail: Trail) -> Options:
            if trail.imported:
                found = trail.imported.response["imported_resources"][0]
                value, private = self._kind.value(found.get("state")), found.get("private", b"")
            else:
                value, private = trail.refreshed, trail.before.private if trail.before else b""
            return narrowed(
                reads.at(likeness(value)),
                lambda one: one.value("current_state") == value,
                lambda one: one.call.request.get("private", b"") == private,
            )

        self._give("read", (one for one in self._trails if one.upgrade or one.imported), options)

    def _name_from_plan(self, entries: list[Entry]) -> None:
        known = {(one.address, one.slot): one for one in self._trails if one.address}
        imported = [one for one in self._trails if one.imported]
        # Those that moved come first, since a new object may take the address that one has left.
        for entry in sorted(entries, key=lambda entry: not entry.previous):
            stored_at = parse_address(entry.previous) if entry.previous else entry.address
            trail = known.pop((stored_at, entry.deposed), None)
            if entry.importing:
                same = likeness(entry.before)
                free = (one for one in imported if not one.entry)
                trail = next((one for one in free if likeness(one.refreshed) == same), None)
            if not trail:
                trail = Trail(self._kind, None, entry.provider, entry.deposed)
                self._trails.append(trail)
            trail.address, trail.entry = entry.address, entry

    def _note_requests(self) -> None:
        if self._evidence.replaced:
            for trail in self._trails:
                trail.requested = str(trail.address) in self._evidence.replaced

    def _find_writes(self, ends: list[Trail], earlier: dict[Address, Trail]) -> None:
        olds = {end: earlier[end.address] for end in ends if end.address in earlier}

        def options(end: Trail) -> Options:
            stored, old = end.after, olds.get(end)
            assert stored
            value = self._kind.value(stored.attributes.decode())
            prior = old.applied_prior if old and not old.forced else None
            return narrowed(
                self.writes.at(end.stored(stored)),
                lambda one: one.value("new_state") == value,
                lambda one: one.response.get("private", b"") == stored.private,
                lambda one: one.likeness("prior_state") == prior,
            )

        def changed(end: Trail) -> bool:
            old = olds.get(end)
            return not old or not old.exists or old.forced or end.stored(end.after) != old.prior

        # One that looks as it did may have been replaced by its like, but has the lesser claim.
        for sure in (True, False):
            self._give("write", (end for end in ends if changed(end) == sure), options)

    def _join(self, ends: list[Trail], earlier: dict[Address, Trail]) -> None:
        """An object is sought at its own address, then at others. A new one succeeds the old."""
        free = dict.fromkeys(one for one in self._trails if not one.slot)

        def join(end: Trail, trail: Trail | None) -> bool:
            if trail is None or trail not in free:
                return False
            del free[trail]
            trail.address, trail.provider = end.address, end.provider
            trail.after, trail.write = end.after, end.write
            trail.ambiguous |= end.ambiguous
            return True

        def at_own_address(end: Trail) -> Trail | None:
            return earlier.get(end.address) if end.address else None

        def unmoved(end: Trail) -> Trail | None:
            old = at_own_address(end)
            same = old and _origin(end) in (old.applied_prior, old.stored(old.before))
            return old if same or (old and old.entry) else None

        ends = [end for end in ends if not join(end, unmoved(end))]
        by_prior: dict[Hashable, list[Trail]] = {}
        for trail in free:
            by_prior.setdefault(trail.applied_prior, []).append(trail)

        def moved(end: Trail) -> Trail | None:
            found = [] if end.creates else by_prior.get(_origin(end), [])
            return found[0] if len(found) == 1 else None

        ends = [end for end in ends if not join(end, moved(end))]
        self._trails += [end for end in ends if not join(end, at_own_address(end))]

    def _find_deletes(self) -> None:
        existing = [one for one in self._trails if one.exists and (one.creates or not one.write)]
        # A delete that failed leaves its object in the state.
        for gone in (True, False):
            trails = (one for one in existing if (one.creates or not one.after) == gone)
            self._give("delete", trails, lambda trail: self.deletes.at(trail.applied_prior))


def _origin(end: Trail) -> Hashable:
    return end.write.likeness("prior_state") if end.write else end.stored(end.after)
