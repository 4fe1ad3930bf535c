"""How large a job's record may be. Redis takes 512 MiB in one command, and stalls meanwhile.

A record holds each value many times over, once for each call. Past the limit it is kept without
its calls, so a shadow skips it. Its effect on state is always kept whole.
"""

from msgspec.structs import replace

from shadowplan.errors import InputError, ProviderError
from shadowplan.lifecycle.jobs import AnyJob, ApplyJob, Change, Result
from shadowplan.records.events import Call, JobEvent

MIB = 1 << 20
CONFIG_BYTES = 32 * MIB
RECORD_BYTES = 128 * MIB


def check_config(job: AnyJob) -> None:
    """Refuse a job whose config is too large. Call this before any provider call."""
    config = getattr(job, "config", None)
    if config and len(config.value) > CONFIG_BYTES:
        raise InputError(
            f"{job.subject.address}: its config is {_over(len(config.value), CONFIG_BYTES)} for "
            "one instance. Keep large content in a file, and give the provider its path."
        )


def check_answer(job: AnyJob, result: Result) -> None:
    """Refuse an answer that is too large. Call this only for a job that has changed nothing."""
    size = len(result.object.attributes) if result.object else 0
    if size > RECORD_BYTES and not (job.stored and len(job.stored.attributes) > RECORD_BYTES):
        raise ProviderError(
            f"{job.subject.address}: the provider's answer is {_over(size, RECORD_BYTES)} for "
            "one instance. Read less, or pass large content by its path."
        )


def fitted_call(call: Call) -> Call:
    """Return the call, or without its request if that is too large to keep."""
    return call if _size(call) <= RECORD_BYTES else replace(call, request={})


def fitted_event(event: JobEvent) -> JobEvent:
    """Return the event, or without its calls if those are too large to keep."""
    size = sum(map(_size, event.calls))
    if size <= RECORD_BYTES or event.job is None:
        return event
    job = replace(event.job, stored=None)
    if isinstance(job, ApplyJob):
        job = replace(job, config=None, change=Change(action=job.change.action))
    why = f"its calls are not kept, since they are {_over(size, RECORD_BYTES)}"
    return replace(event, job=job, calls=(), result=None, failure=event.failure or why)


def _size(call: Call) -> int:
    fields = (*call.request.values(), *(call.response or {}).values())
    return sum(len(field) for field in fields if isinstance(field, bytes | str))


def _over(size: int, limit: int) -> str:
    return f"{size / MIB:,.1f} MiB, over the limit of {limit / MIB:g} MiB"
