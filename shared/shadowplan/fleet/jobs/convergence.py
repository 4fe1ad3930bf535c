"""Instances that never converge: the same diff comes back after each apply."""

from msgspec.structs import replace

from shadowplan.fleet.drift.changes import changed, names
from shadowplan.fleet.drift.judging import NOT_CONVERGING_AFTER
from shadowplan.fleet.jobs.attempt import Attempt, Performed
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.recovery.interruptions import alert
from shadowplan.lifecycle.jobs import REPLACEMENTS, DiffJob
from shadowplan.planning.model import Planned
from shadowplan.records.events import InstanceState, Returned


def returned_diff(
    attempt: Attempt, job: DiffJob, done: Performed, state: InstanceState
) -> Returned | None:
    change, applied = done.result.change, state.applied
    if change is None or change.action not in ("update", *REPLACEMENTS) or applied is None:
        return None
    asked_for = job.replace_reason or (job.stored and job.stored.tainted)
    if asked_for or applied.config != attempt.applied(job, done).config:
        return None
    found = [(path, before) for path, (before, _) in changed(change, done.schema).items()]
    digest = attempt.run.journal.keyring.digest(repr((change.action, found)).encode())
    earlier = applied.returned
    times = earlier.times + 1 if earlier and earlier.digest == digest else 1
    return Returned(digest=digest, times=times)


def noting_divergence(
    attempt: Attempt, done: Performed, planned: Planned, ending: Ending
) -> Ending:
    """Warn at each apply of a diff that keeps coming back, and alert at the first."""
    times, change = planned.returned.times if planned.returned else 0, planned.result.change
    if times < NOT_CONVERGING_AFTER or change is None or ending.report is None:
        return ending
    paths = names(changed(change, done.schema), change, done.schema)
    warning = (
        f"{attempt.address} is not converging: the same diff ({', '.join(paths) or change.action}) "
        f"has come back after {times} applies. Write the value as the provider reads it back, or "
        "add it to ignore_changes."
    )
    report = replace(ending.report, warnings=(*ending.report.warnings, warning))
    if times > NOT_CONVERGING_AFTER:
        return replace(ending, report=report)
    told = replace(alert("not-converging", attempt.claim, done.event), paths=paths)
    return replace(ending, report=report, appends=(replace(ending.appends[0], alert=told),))
