"""Which instances' states a recorded run may move.

The baseline is what previews and refreshes start from. A plan that nobody applied may have been
made with other providers or files than the estate runs on, so its view must not become that.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from shadowplan.journal.stacks import StackRecord
from shadowplan.lifecycle.jobs import DiffJob, StoredObject
from shadowplan.records.events import CURRENT, InstanceState
from shadowplan.values import exact_json
from shadowplan_workers.recorder.attribution.histories import ObjectHistory
from shadowplan_workers.recorder.journalling.jobs import RecordedJob
from shadowplan_workers.recorder.tool.state_and_plan import StateAndPlan


class Baseline:
    def __init__(
        self,
        record: StackRecord | None,
        states: Mapping[str, InstanceState],
        reported: StateAndPlan,
        jobs: Iterable[RecordedJob],
    ) -> None:
        before, after = reported.before, reported.after
        # An apply that was declined, or failed while planning, has only planned.
        written = after is not None and (reported.succeeded or after.serial != before.serial)
        self._free = written or not states
        self._states = states
        self._targeted = reported.targeted
        self._tool_moved = not record or record.tool_serial != before.serial
        self._changes_nothing = _changes_nothing(reported, jobs)
        self._tools = {
            str(one.address): ({CURRENT: one.current} if one.current else {}) | one.deposed
            for one in before.instances
        }

    @property
    def is_current(self) -> bool:
        """Whether the run's files are those that the state was made from, or the first."""
        return self._free or (self._changes_nothing and not self._targeted)

    def moves(self, address: str, histories: Iterable[ObjectHistory]) -> bool:
        if self._free:
            return True
        ours, tools = self._states.get(address), self._tools.get(address, {})
        if tools and not (ours and ours.applied and ours.applied.config):
            return True
        if self._tool_moved and _essence(ours.objects if ours else {}) != _essence(tools):
            return True
        return self._changes_nothing and any(one.plan or one.read for one in histories)


def _changes_nothing(reported: StateAndPlan, jobs: Iterable[RecordedJob]) -> bool:
    """-refresh-only has no changes because it plans nothing, which shows nothing."""
    entries = [one for one in reported.plan or () if one.address.mode == "managed"]
    changes = (
        one.result and one.result.change
        for one in jobs
        if isinstance(one.job, DiffJob) and one.job.subject.mode == "managed"
    )
    actions = {change.action if change else None for change in changes}
    actions |= {None if one.previous or one.importing else one.action for one in entries}
    return reported.succeeded and actions == {"no-op"}


def _essence(objects: Mapping[str, StoredObject]) -> dict[str, Any]:
    return {
        slot: (one.flatmap or exact_json.loads(one.attributes), one.schema_version, one.tainted)
        for slot, one in objects.items()
    }
