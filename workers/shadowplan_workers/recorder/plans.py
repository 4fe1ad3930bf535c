"""Finding the plans of named objects, once their reads and applies are known.

A plan of an existing object is found by its prior state. One with no prior state is found by the
planned value in the plan's JSON, or else by what the unknowns in its config became.
"""

from collections.abc import Hashable
from functools import cache

from shadowplan.lifecycle.checks.compatibility import compatibility_problems
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.lifecycle.provider import PLAN, VALIDATE
from shadowplan.values.value import Value
from shadowplan_workers.recorder.calls import Kind, Seen
from shadowplan_workers.recorder.evidence import Evidence, agrees
from shadowplan_workers.recorder.matching import Patterns, Pool, likeness, narrowed
from shadowplan_workers.recorder.trails import Dealer, Options, Trail


class Plans:
    def __init__(self, kind: Kind, evidence: Evidence, dealer: Dealer, trails: list[Trail]) -> None:
        self.trails = trails
        self._kind = kind
        self._evidence = evidence
        self._give = dealer.give

    def find(self, writes: Pool[Seen]) -> None:
        plans = self._kind.made(PLAN, applying=False)
        self._find_first([one for one in plans if one.value("prior_state") is not None])
        if not self._evidence.destroys:
            self._join_moved_replacements()
            self._find_creations([one for one in plans if one.value("prior_state") is None])
        self._find_failed_writes(writes)
        self._find_final()
        self._find_originals()

    def _find_first(self, plans: list[Seen]) -> None:
        pool = Pool(plans, lambda one: (one.value("config") is None, one.likeness("prior_state")))

        def options(trail: Trail) -> Options:
            destroys, changes = pool.at((True, trail.prior)), pool.at((False, trail.prior))
            action = trail.entry and trail.entry.action
            if self._evidence.destroys or trail.slot or action == "delete":
                return destroys
            found = ([] if trail.tainted else changes) + ([] if trail.entry else destroys)
            return narrowed(
                found,
                lambda one: one.value("prior_state") == trail.refreshed,
                lambda one: self._leads_to_outcome(trail, one),
            )

        loaded = (one for one in self.trails if one.exists and (one.upgrade or one.read))
        self._give("plan", loaded, options)

    def _leads_to_outcome(self, trail: Trail, plan: Seen) -> bool:
        entry, planned = trail.entry, plan.value("planned_state")
        if entry and entry.action in REPLACEMENTS:
            asked = entry.reason == "replace_because_cannot_update"
            return asked == bool(plan.response.get("requires_replace"))
        if entry:
            return agrees(entry.after, planned)
        if trail.write:
            return self._fits(plan.value("config"), trail.write.value("config"))
        return bool(planned == (None if trail.delete else trail.refreshed))

    def _join_moved_replacements(self) -> None:
        """State shows one as deleted here and created there, but its plan has a config."""
        if not self._evidence.succeeded:
            return
        for old in [one for one in self.trails if one.delete and not one.after and not one.entry]:
            config = old.plan.value("config") if old.plan else None
            heirs = [
                one
                for one in (self.trails if config else ())
                if one.write and not one.before and self._fits(config, one.write.value("config"))
            ]
            if len(heirs) == 1:
                new = heirs[0]
                old.address, old.provider, old.declared = new.address, new.provider, new.declared
                old.after, old.write = new.after, new.write
                self.trails.remove(new)

    def _find_creations(self, plans: list[Seen]) -> None:
        """Those of new and tainted objects, and the second plans of replacements."""
        pool = Pool(plans, lambda one: one.likeness("planned_state"))
        by_config = Patterns(pool, lambda one: one.value("config"))
        by_rest = _ByRest(pool)

        def options(trail: Trail) -> Options:
            first, write = trail.plan, trail.write
            if trail.entry:
                after = trail.entry.after
                found = pool.at(likeness(after))
                found = narrowed(found, lambda one: agrees(after, one.value("planned_state")))
            elif write:
                found = narrowed(
                    by_config.fitting(write.value("config")),
                    lambda one: self._fits(one.value("config"), write.value("config")),
                    lambda one: self._fits(
                        one.value("planned_state"), write.value("planned_state")
                    ),
                )
            else:
                found = by_rest.like(first, trail.ignored_names()) if first else []
            private = first.response.get("planned_private", b"") if first else b""
            return narrowed(
                found,
                lambda one: one.call.request.get("prior_private", b"") == private,
                lambda one: first and one.value("config") == first.value("config"),
            )

        # All are served together, since a second plan can be the twin of a new object's first.
        created = [one for one in self.trails if one.to_be_created]
        self._give("replan", created, options)
        for trail in created:
            if trail.tainted or not trail.exists:
                trail.plan, trail.replan = trail.replan, None

    def _find_failed_writes(self, writes: Pool[Seen]) -> None:
        """Those that returned no object, and so left no trace in the state."""

        def options(trail: Trail) -> Options:
            return [bundle for bundle in writes.at(None) if self._intended(trail, bundle[0])]

        if writes.at(None):
            self._give("write", (one for one in self.trails if not one.write), options)

    def _intended(self, trail: Trail, write: Seen) -> bool:
        if write.value("prior_state") is not None:
            return trail.exists and write.likeness("prior_state") == trail.applied_prior
        if not trail.to_be_created:
            return False
        planned = write.value("planned_state")
        if plan := trail.replan or trail.plan:
            return self._fits(plan.value("planned_state"), planned)
        return bool(trail.entry and agrees(trail.entry.after, planned, later=True))

    def _find_final(self) -> None:
        pool = Pool(self._kind.made(PLAN, applying=True), _step)

        def before_write(trail: Trail) -> Options:
            write = trail.write
            assert write
            return narrowed(
                pool.at(_step(write)),
                lambda one: one.settings == write.settings,
                lambda one: one.value("planned_state") == write.value("planned_state"),
                lambda one: one.value("config") == write.value("config"),
                lambda one: one.raw("planned_private") == write.raw("planned_private"),
            )

        self._give("final_plan", (one for one in self.trails if one.write), before_write)
        # An update that turns out to change nothing is planned again, and never applied.
        unapplied = filter(_was_to_be_updated, self.trails)
        self._give("final_plan", unapplied, lambda one: pool.at(("update", one.applied_prior)))
        deleted = (one for one in self.trails if one.delete and (one.slot or one.creates))
        self._give("deposed_plan", deleted, lambda one: pool.at(("delete", one.applied_prior)))

    def _find_originals(self) -> None:
        """Under ignore_changes, only a validation shows the config as it was written."""
        plans = {one: one.plan for one in self.trails if one.plan and one.plan.value("config")}
        ignoring = {one: names for one in plans if one.exists and (names := one.ignored_names())}
        if not ignoring:
            return
        taken = {plan.raw("config") for trail, plan in plans.items() if trail not in ignoring}
        by_rest = _ByRest(Pool(self._kind.made(VALIDATE, applying=False), lambda _: None))
        for trail, names in ignoring.items():
            configs = {bundle[0].raw("config") for bundle in by_rest.like(plans[trail], names)}
            configs = configs - taken or configs
            trail.original = configs.pop() if len(configs) == 1 else None

    def _fits(self, earlier: Value, later: Value) -> bool:
        return not compatibility_problems(self._kind.schema.block, planned=earlier, actual=later)


class _ByRest:
    """A pool's bundles by their config, less the attributes that ignore_changes may have edited."""

    def __init__(self, pool: Pool[Seen]) -> None:
        self._pool = pool
        self._index = cache(self._make_index)

    def like(self, seen: Seen, ignored: frozenset[str]) -> Options:
        return [bundle for bundle in self._index(ignored).get(_rest(seen, ignored), ()) if bundle]

    def _make_index(self, ignored: frozenset[str]) -> dict[Hashable, Options]:
        found: dict[Hashable, Options] = {}
        for bundle in filter(None, self._pool.bundles):
            found.setdefault(_rest(bundle[0], ignored), []).append(bundle)
        return found


def _rest(seen: Seen, ignored: frozenset[str]) -> Hashable:
    config = seen.value("config") or {}
    return likeness({name: one for name, one in config.items() if name not in ignored})


def _step(seen: Seen) -> Hashable:
    """What a plan and its apply have in common."""
    if seen.value("prior_state") is None:
        return "create", seen.likeness("config")
    return "delete" if seen.value("config") is None else "update", seen.likeness("prior_state")


def _was_to_be_updated(trail: Trail) -> bool:
    if trail.write or trail.delete or not trail.exists:
        return False
    if trail.entry:
        return trail.entry.action == "update"
    return bool(trail.plan and trail.plan.value("planned_state") != trail.refreshed)
