"""The last resort for a provider's answer, when a fault of ours keeps its record from being made.

Only the job's effect on state is stored then. A shadow cannot replay the job, and nothing is lost.
"""

import logging

from msgspec.structs import replace

from shadowplan.errors import InternalError, raised_at
from shadowplan.fleet.queue.claims import Ending, Lease
from shadowplan.fleet.queue.model import JobReport, failure_report
from shadowplan.records.events import JobEvent

log = logging.getLogger(__name__)


def unrecorded(error: Exception, lease: Lease) -> str:
    """Log the fault, and return the reason that stands in the job's event in place of its calls."""
    reason = f"its calls are not kept, since recording them raised {raised_at(error)}"
    log.error("A fault in shadowplan: %s.", reason, extra=lease.log_ids)
    return reason


def only_effects(ending: Ending, lease: Lease, error: Exception) -> Ending:
    """Return the ending with nothing left in it but what it does to state."""
    reason = unrecorded(error, lease)
    appends = []
    for append in ending.appends:
        event = JobEvent(run=lease.run, effect=append.event.effect, failure=reason)
        appends.append(replace(append, event=event))
    said = (
        f"{appends[0].address}: its state is saved, but {reason}. This is a bug: please report it."
    )
    if ending.status == "done":
        report = JobReport(job=lease.job, status="done", warnings=(said,))
    else:
        report = replace(failure_report(lease.job, InternalError(said)), status=ending.status)
    return replace(ending, appends=tuple(appends), report=report)
