"""What becomes of a job whose call got no answer, or whose worker died.

    no intent yet, or the call never left     run it again
    update or delete                          run it again: refresh, plan, and apply what is left
    provision                                 fail; the object stays tainted
    create                                    outcome unknown, until `resolve` or a late answer

A job that is interrupted time after time fails.
"""

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import ShadowplanError
from shadowplan.fleet.queue.claims import Claim, Ending
from shadowplan.fleet.queue.model import failure_report
from shadowplan.journal.alerts import Alert
from shadowplan.journal.store import Append
from shadowplan.planning.tasks.messages import outcome_unknown
from shadowplan.records.events import Effect, Intent, JobEvent

MAX_INTERRUPTIONS = 4


def interrupted(
    claim: Claim,
    event: JobEvent,
    error: ShadowplanError,
    intents: dict[str, Intent],
    *,
    sent: bool,
    retry: bool = True,
) -> Ending:
    """Return the ending of an interrupted job, by the rules at the top of this module.

    `intents` are the job's open intents, by token. `sent` says that their call may have been sent.
    """
    lease = claim.lease
    doubted = {
        token: intent for token, intent in intents.items() if sent and intent.step == "create"
    }
    changes = {
        token: replace(intent, unknown=True) if token in doubted else None
        for token, intent in intents.items()
    }
    append = Append(
        stack=lease.stack,
        address=claim.job.address,
        event=replace(event, effect=Effect(intents=changes) if changes else None),
        since=claim.head,
    )
    ending = Ending(interrupted=True, intended=bool(intents), appends=(append,))
    if doubted:
        doubt = outcome_unknown(lease.stack, claim.job.address, f"{error}\n")
        alerting = replace(append, alert=alert("outcome-unknown", claim, event))
        report = failure_report(lease.job, doubt, "unknown")
        return replace(ending, status="unknown", appends=(alerting,), report=report)
    repeatable = retry and not (sent and intents and claim.job.operation == "provision")
    if repeatable and claim.interruptions < MAX_INTERRUPTIONS:
        return replace(ending, status="retry")
    if intents:
        ending = replace(
            ending, appends=(replace(append, alert=alert("apply-failed", claim, event)),)
        )
    return replace(ending, status="failed", report=failure_report(lease.job, error))


def alert(kind: str, claim: Claim, event: JobEvent) -> Alert:
    subject = event.job.subject if event.job else None
    return Alert(
        kind=kind,
        stack=claim.lease.stack,
        address=claim.job.address,
        run=claim.lease.run,
        type=parse_address(claim.job.address).type,
        source=subject.source if subject else "",
        version=subject.version if subject else "",
        action=claim.job.operation,
    )
