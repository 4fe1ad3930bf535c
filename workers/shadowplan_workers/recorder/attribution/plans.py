"""Finding the plans of named objects, once their reads and applies are known.

A plan of an existing object is found by its prior state. One with no prior state is found by the
planned value in the plan's JSON, or else by what the unknowns in its config became.
"""

from collections.abc import Hashable
from functools import cache

from shadowplan.lifecycle.checks.compatibility import compatibility_problems
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.lifecycle.provider import PLAN, VALIDATE
from shadowplan.values.wire_value import WireValue
from shadowplan_workers.recorder.attribution.calls import SeenCall, TypeCalls
from shadowplan_workers.recorder.attribution.histories import CallAssigner, ObjectHistory, Options
from shadowplan_workers.recorder.matching import CallIndex, Patterns, likeness, narrowed
from shadowplan_workers.recorder.tool.state_and_plan import StateAndPlan, agrees


class PlanFinder:
    def __init__(
        self,
        kind: TypeCalls,
        reported: StateAndPlan,
        dealer: CallAssigner,
        histories: list[ObjectHistory],
    ) -> None:
        self.histories = histories
        self._kind = kind
        self._reported = reported
        self._give = dealer.give

    def find(self, writes: CallIndex[SeenCall]) -> None:
        plans = self._kind.made(PLAN, applying=False)
        self._find_first([seen for seen in plans if seen.value("prior_state") is not None])
        if not self._reported.destroys:
            self._join_moved_replacements()
            self._find_creations([seen for seen in plans if seen.value("prior_state") is None])
        self._find_failed_writes(writes)
        self._find_final()
        self._find_originals()

    def _find_first(self, plans: list[SeenCall]) -> None:
        pool = CallIndex(
            plans, lambda seen: (seen.value("config") is None, seen.likeness("prior_state"))
        )

        def options(history: ObjectHistory) -> Options:
            destroys, changes = pool.at((True, history.prior)), pool.at((False, history.prior))
            action = history.entry and history.entry.action
            if self._reported.destroys or history.slot or action == "delete":
                return destroys
            found = ([] if history.tainted else changes) + ([] if history.entry else destroys)
            return narrowed(
                found,
                lambda seen: seen.value("prior_state") == history.refreshed,
                lambda seen: self._leads_to_outcome(history, seen),
            )

        loaded = (
            history
            for history in self.histories
            if history.exists and (history.upgrade or history.read)
        )
        self._give("plan", loaded, options)

    def _leads_to_outcome(self, history: ObjectHistory, plan: SeenCall) -> bool:
        entry, planned = history.entry, plan.value("planned_state")
        if entry and entry.action in REPLACEMENTS:
            asked = entry.reason == "replace_because_cannot_update"
            return asked == bool(plan.response.get("requires_replace"))
        if entry:
            return agrees(entry.after, planned)
        if history.write:
            return self._fits(plan.value("config"), history.write.value("config"))
        return bool(planned == (None if history.delete else history.refreshed))

    def _join_moved_replacements(self) -> None:
        """Join the halves of each object that was both moved and replaced.

        The state shows it as deleted here and created there, but its plan has a config.
        """
        if not self._reported.succeeded:
            return
        for old in list(self.histories):
            config = old.plan.value("config") if old.plan else None
            if not (config and old.delete) or old.after or old.entry:
                continue
            heirs = [
                new
                for new in self.histories
                if new.write and not new.before and self._fits(config, new.write.value("config"))
            ]
            if len(heirs) == 1:
                new = heirs[0]
                old.address, old.provider, old.declared = new.address, new.provider, new.declared
                old.after, old.write = new.after, new.write
                self.histories.remove(new)

    def _find_creations(self, plans: list[SeenCall]) -> None:
        """Find the plans of new and tainted objects, and the second plans of replacements."""
        pool = CallIndex(plans, lambda seen: seen.likeness("planned_state"))
        by_config = Patterns(pool, lambda seen: seen.value("config"))
        by_rest = _ByRest(pool)

        def options(history: ObjectHistory) -> Options:
            first, write = history.plan, history.write
            if history.entry:
                after = history.entry.after
                found = pool.at(likeness(after))
                found = narrowed(found, lambda seen: agrees(after, seen.value("planned_state")))
            elif write:
                found = narrowed(
                    by_config.fitting(write.value("config")),
                    lambda seen: self._fits(seen.value("config"), write.value("config")),
                    lambda seen: self._fits(
                        seen.value("planned_state"), write.value("planned_state")
                    ),
                )
            else:
                found = by_rest.like(first, history.ignored_names()) if first else []
            private = first.response.get("planned_private", b"") if first else b""
            return narrowed(
                found,
                lambda seen: seen.call.request.get("prior_private", b"") == private,
                lambda seen: first and seen.value("config") == first.value("config"),
            )

        # All are served together, since a second plan can be the twin of a new object's first.
        created = [history for history in self.histories if history.to_be_created]
        self._give("replan", created, options)
        for history in created:
            if history.tainted or not history.exists:
                history.plan, history.replan = history.replan, None

    def _find_failed_writes(self, writes: CallIndex[SeenCall]) -> None:
        """Find the applies that returned no object, and so left no trace in the state."""

        def options(history: ObjectHistory) -> Options:
            return [bundle for bundle in writes.at(None) if self._intended(history, bundle[0])]

        if writes.at(None):
            self._give(
                "write", (history for history in self.histories if not history.write), options
            )

    def _intended(self, history: ObjectHistory, write: SeenCall) -> bool:
        if write.value("prior_state") is not None:
            return history.exists and write.likeness("prior_state") == history.applied_prior
        if not history.to_be_created:
            return False
        planned = write.value("planned_state")
        if plan := history.replan or history.plan:
            return self._fits(plan.value("planned_state"), planned)
        return bool(history.entry and agrees(history.entry.after, planned, later=True))

    def _find_final(self) -> None:
        pool = CallIndex(self._kind.made(PLAN, applying=True), _step)

        def before_write(history: ObjectHistory) -> Options:
            write = history.write
            assert write
            return narrowed(
                pool.at(_step(write)),
                lambda seen: seen.settings == write.settings,
                lambda seen: seen.value("planned_state") == write.value("planned_state"),
                lambda seen: seen.value("config") == write.value("config"),
                lambda seen: seen.raw("planned_private") == write.raw("planned_private"),
            )

        self._give(
            "final_plan", (history for history in self.histories if history.write), before_write
        )
        # An update that turns out to change nothing is planned again, and never applied.
        unapplied = filter(_was_to_be_updated, self.histories)
        self._give(
            "final_plan", unapplied, lambda history: pool.at(("update", history.applied_prior))
        )
        deleted = (
            history
            for history in self.histories
            if history.delete and (history.slot or history.creates)
        )
        self._give(
            "deposed_plan", deleted, lambda history: pool.at(("delete", history.applied_prior))
        )

    def _find_originals(self) -> None:
        """Find each config as it was before ignore_changes, which only a validation shows."""
        plans = {
            history: history.plan
            for history in self.histories
            if history.plan and history.plan.value("config")
        }
        ignoring = {
            history: names
            for history in plans
            if history.exists and (names := history.ignored_names())
        }
        if not ignoring:
            return
        taken = {plan.raw("config") for history, plan in plans.items() if history not in ignoring}
        by_rest = _ByRest(CallIndex(self._kind.made(VALIDATE, applying=False), lambda _: None))
        for history, names in ignoring.items():
            configs = {bundle[0].raw("config") for bundle in by_rest.like(plans[history], names)}
            configs = configs - taken or configs
            history.original = configs.pop() if len(configs) == 1 else None

    def _fits(self, earlier: WireValue, later: WireValue) -> bool:
        return not compatibility_problems(self._kind.schema.block, planned=earlier, actual=later)


class _ByRest:
    """A pool's bundles by their config, less the attributes that ignore_changes may have edited."""

    def __init__(self, pool: CallIndex[SeenCall]) -> None:
        self._pool = pool
        self._index = cache(self._make_index)

    def like(self, seen: SeenCall, ignored: frozenset[str]) -> Options:
        return [bundle for bundle in self._index(ignored).get(_rest(seen, ignored), ()) if bundle]

    def _make_index(self, ignored: frozenset[str]) -> dict[Hashable, Options]:
        found: dict[Hashable, Options] = {}
        for bundle in filter(None, self._pool.bundles):
            found.setdefault(_rest(bundle[0], ignored), []).append(bundle)
        return found


def _rest(seen: SeenCall, ignored: frozenset[str]) -> Hashable:
    config = seen.value("config") or {}
    return likeness({name: value for name, value in config.items() if name not in ignored})


def _step(seen: SeenCall) -> Hashable:
    """Return what a plan and its apply have in common."""
    if seen.value("prior_state") is None:
        return "create", seen.likeness("config")
    return "delete" if seen.value("config") is None else "update", seen.likeness("prior_state")


def _was_to_be_updated(history: ObjectHistory) -> bool:
    if history.write or history.delete or not history.exists:
        return False
    if history.entry:
        return history.entry.action == "update"
    return bool(history.plan and history.plan.value("planned_state") != history.refreshed)
