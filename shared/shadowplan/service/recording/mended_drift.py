"""Forgetting the drift that a recorded run has dealt with, as an apply of ours would."""

from shadowplan.fleet.drift.store import forget_drift, read_drift
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import ApplyJob, DiffJob
from shadowplan.records.events import CURRENT
from shadowplan.service.recording.events import meets_its_config
from shadowplan.service.recording.model import RecordedInstance, RecordedRun


def forget_mended_drift(journal: Journal, stack: str, run: RecordedRun, *, is_whole: bool) -> None:
    """Forget the drift of each object that the run has changed, removed or found as configured.

    `is_whole` says that the run succeeded and left nothing out. Only such a run deals with drift
    that matters to other instances.
    """
    if not (run.wrote_state or (is_whole and run.changes_nothing)):
        return
    instances = {instance.subject.address: instance for instance in run.instances}
    mended = []
    for address, drift in read_drift(journal, stack).items():
        instance = instances.get(address)
        if instance and _is_as_configured(instance):
            is_mended = is_whole or not drift.is_referred
        else:
            is_gone = not (instance and instance.objects) and address not in run.unwatched
            is_mended = is_whole and is_gone
        if is_mended:
            mended.append(address)
    forget_drift(journal, stack, mended)


def _is_as_configured(instance: RecordedInstance) -> bool:
    """Return whether the tool has applied the instance, or has read it and planned no change."""
    events = [step.event for step in instance.steps if step.slot == CURRENT]
    if not events:
        return False
    job = events[-1].job
    has_reached_it = isinstance(job, ApplyJob) or (isinstance(job, DiffJob) and job.refresh)
    return has_reached_it and meets_its_config(events[-1])
