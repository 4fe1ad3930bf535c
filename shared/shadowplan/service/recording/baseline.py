"""Which instances' states a recorded run may move.

The baseline is what previews and refreshes start from. A plan that nobody applied may have been
made with other providers or files than the estate runs on, so its view must not become that.
"""

from collections.abc import Mapping
from typing import Any

from shadowplan.journal.stacks import StackRecord
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.records.events import InstanceState
from shadowplan.service.recording.model import RecordedRun
from shadowplan.values import exact_json


class Baseline:
    """The stack's `record` and `states`, as the journal held them before a recorded run."""

    def __init__(
        self, record: StackRecord | None, states: Mapping[str, InstanceState], run: RecordedRun
    ) -> None:
        self._run = run
        self._states = states
        is_empty = not states and not (record and record.output_values)
        self._takes_everything = run.wrote_state or is_empty
        self._tool_has_moved = not record or record.tool_serial != run.serial_before
        self._matches_state = run.changes_nothing and not _upgrades_an_object(run)

    @property
    def takes_files(self) -> bool:
        """Whether the run's files are those that the state was made from, or are the first."""
        return self._takes_everything or (self._matches_state and not self._run.targeted)

    def takes_state(self, address: str, *, was_planned: bool) -> bool:
        """Tell whether the run's view of an instance becomes its state."""
        if self._takes_everything:
            return True
        ours = self._states.get(address, InstanceState())
        theirs = self._run.objects_before.get(address, {})
        if theirs and not (ours.applied and ours.applied.config):
            return True
        if self.was_changed_unseen(address):
            return True
        return self._matches_state and was_planned

    def was_changed_unseen(self, address: str) -> bool:
        """Tell whether a run that was not recorded has changed the instance's objects."""
        if not self._tool_has_moved:
            return False
        ours = self._states.get(address, InstanceState()).objects
        return _contents(ours) != _contents(self._run.objects_before.get(address, {}))


def _upgrades_an_object(run: RecordedRun) -> bool:
    """Return whether a provider saw an object in a newer schema than the tool's state had.

    A plan does not store that, so other branches can still plan with the older provider.
    """
    for instance in run.instances:
        before = run.objects_before.get(instance.subject.address, {})
        for slot, stored in instance.objects.items():
            if slot in before and stored.schema_version > before[slot].schema_version:
                return True
    return False


def _contents(objects: Mapping[str, StoredObject]) -> dict[str, Any]:
    contents = {}
    for slot, stored in objects.items():
        attributes = stored.flatmap or exact_json.loads(stored.attributes)
        contents[slot] = attributes, stored.schema_version, stored.tainted
    return contents
