"""What happened to one object in a run: the tool's word on it, and the calls that were its own."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from shadowplan.addresses import Address, ProviderRef
from shadowplan.lifecycle.jobs import REPLACEMENTS, StoredObject
from shadowplan.lifecycle.steps.normalize import normalize_blocks
from shadowplan.records.events import CURRENT
from shadowplan.values.blocks import attribute_at
from shadowplan.values.paths import MISSING, lookup
from shadowplan.values.wire_value import WireValue
from shadowplan_workers.recorder.attribution.calls import SeenCall, TypeCalls
from shadowplan_workers.recorder.matching import hand_out, likeness, narrowed
from shadowplan_workers.recorder.tool.declarations import ResourceFacts
from shadowplan_workers.recorder.tool.state_and_plan import PlanEntry

Options = list[list[SeenCall]]

_APPLY_STEPS = ("write", "delete", "final_plan", "deposed_plan")


@dataclass(eq=False)
class ObjectHistory:
    """One object's part in a run. A replacement is the old object's history, which goes on."""

    kind: TypeCalls
    address: Address | None  # None while an imported object has no name yet, or has lost its own.
    provider: ProviderRef
    slot: str = CURRENT
    before: StoredObject | None = None
    after: StoredObject | None = None
    entry: PlanEntry | None = None
    requested: bool = False  # Named after -replace.
    settled: bool = False  # The run applied all that it planned.
    declared: ResourceFacts = field(default_factory=ResourceFacts)
    ambiguous: set[str] = field(default_factory=set)  # "plan", "apply" or both.

    imported: SeenCall | None = None
    upgrade: SeenCall | None = None
    read: SeenCall | None = None
    plan: SeenCall | None = None
    replan: SeenCall | None = None  # A replacement's second plan.
    original: bytes | None = None  # The config before ignore_changes, if it could be told.

    final_plan: SeenCall | None = None  # The one made while applying.
    write: SeenCall | None = None  # The apply that created or updated.
    deposed_plan: SeenCall | None = None
    delete: SeenCall | None = None

    @property
    def refreshed(self) -> WireValue:
        """The object as planning found it. Null if it is gone, or if no call shows it."""
        if self.read and not self.read.failed:
            return normalize_blocks(self.kind.schema.block, self.read.value("new_state"))
        return self.upgrade.value("upgraded_state") if self.upgrade else None

    @cached_property
    def prior(self) -> Hashable:
        """The likeness of the object that planning started from. The read must be known."""
        if self.entry:
            return likeness(self.entry.before)
        return likeness(self.refreshed) if self.upgrade or self.read else self.stored(self.before)

    @property
    def exists(self) -> bool:
        if self.read and not self.read.failed:
            return self.read.value("new_state") is not None
        return self.before is not None or bool(self.entry and self.entry.importing)

    @property
    def tainted(self) -> bool:
        return bool(self.before and self.before.tainted)

    @property
    def creates(self) -> bool:
        return bool(self.write and self.write.value("prior_state") is None)

    @property
    def applied_prior(self) -> Hashable:
        return self.kind.upgraded_again.get(self.prior, self.prior)

    @property
    def forced(self) -> bool:
        """Whether it is known to be replaced, for a reason that the wire need not show."""
        if self.entry:
            return self.entry.action in REPLACEMENTS
        return self.tainted or self.requested

    @property
    def to_be_created(self) -> bool:
        """Whether it is to be created, anew or as a replacement."""
        if self.entry:
            return self.entry.action in ("create", *REPLACEMENTS)
        if self.write:
            return self.creates
        planned = self.plan and not self.plan.failed and self.plan.value("config") is not None
        return bool(planned and (self.delete or self.forced or self.forced_by_provider))

    @property
    def forced_by_provider(self) -> bool:
        """Whether the provider asked for a replacement.

        This does not use the engine's own filter, which a replay is to test.
        """
        if not self.plan:
            return False
        sides = (self.plan.value("prior_state"), self.plan.value("planned_state"))
        for path in map(tuple, self.plan.response.get("requires_replace", ())):
            old, new = (lookup(side, path) for side in sides)
            if old != new and not (old in (None, MISSING) and new in (None, MISSING)):
                return True
            attribute = attribute_at(self.kind.schema.block, path)
            if attribute and attribute.write_only:
                return True
        return False

    def stored(self, stored: StoredObject | None) -> Hashable:
        return self.kind.likeness(stored.attributes.decode()) if stored else None

    def ignored_names(self) -> frozenset[str]:
        """Return the attributes that ignore_changes may have edited."""
        lifecycle, names = self.declared.lifecycle, self.kind.schema.block.type.attributes
        if lifecycle.ignore_all:
            return frozenset(names)
        return frozenset(
            pattern.partition("[")[0].partition(".")[0] for pattern in lifecycle.ignore_changes
        )


class CallAssigner:
    """Gives histories their calls, and learns on the way which settings each provider block has."""

    def __init__(self, declared: Callable[[ProviderRef], set[bytes]]) -> None:
        self._declared = declared
        self._settings: dict[ProviderRef, set[bytes]] = {}

    def give(
        self,
        step: str,
        histories: Iterable[ObjectHistory],
        options: Callable[[ObjectHistory], Options],
    ) -> None:
        """Set the field `step` of each history to its call, or else mark it as ambiguous.

        There are two rounds, since the first shows which settings belong to which provider block.
        """
        waiting = list(histories)
        for _ in range(2):
            given, waiting = hand_out(
                {history: self._via_own(history, options(history)) for history in waiting}
            )
            for history, seen in given.items():
                setattr(history, step, seen)
                self._settings.setdefault(history.provider, set()).add(seen.settings)
        for history in waiting:
            history.ambiguous.add("apply" if step in _APPLY_STEPS else "plan")

    def _via_own(self, history: ObjectHistory, options: Options) -> Options:
        known = self._settings.get(history.provider, ())
        return narrowed(
            options,
            lambda seen: seen.settings in known,
            lambda seen: seen.settings in self._declared(history.provider),
        )
