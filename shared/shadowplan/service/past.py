"""Going back: a stack's state at a run or a time, and the files and variables of a run."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Progress, is_run_id
from shadowplan.journal.bundles import touch_bundle
from shadowplan.journal.versions import (
    PastStack,
    TooEarly,
    record_of,
    stack_at,
    version_at,
    versions_of,
)
from shadowplan.service.backend import Backend
from shadowplan.service.finding import find_run
from shadowplan.service.operation import Caller


def past_stack(backend: Backend, caller: Caller, stack: str, at: str) -> PastStack:
    """Return the stack as it was when the run `at` ended, or at that time."""
    milliseconds = _moment(backend, caller, stack, at)
    try:
        return stack_at(backend.journal, stack, milliseconds)
    except TooEarly as error:
        raise _too_early(stack, at, error.earliest) from None


class RunInputs(NamedTuple):
    sources: Sources
    by_token: bool  # A token sent them, and the stack may not have stored that yet.


def inputs_of_run(backend: Backend, caller: Caller, stack: str, run_id: str) -> RunInputs:
    """Return the files and variables that a run of this stack used."""
    run = _run_of_stack(backend, caller, stack, run_id)
    packed, by_token = b"", False
    with suppress(InputError):  # A run's context goes long before the version that it left.
        request = backend.runs.context(run.id).request
        packed, by_token = request.sources, request.by_token
    if not packed and _used_stored_files(run):
        version = version_at(versions_of(backend.journal, stack), run.ended)
        record = version and record_of(backend.journal, stack, version)
        packed = record.sources if record else b""
    if not packed:
        raise InputError(
            f"The files of {run.id} are not kept. Choose a run that changed the stack: "
            f"`shadowplan runs --stack {stack}` lists them."
        )
    sources = unpack_sources(packed)
    if sources.bundle:
        touch_bundle(backend.journal, sources.bundle)
    return RunInputs(sources, by_token)


def _used_stored_files(run: Progress) -> bool:
    """Whether the files that the stack had when the run ended are the run's own."""
    if run.is_open or not run.changed:
        return False
    return run.phase == "apply" or (run.status == "succeeded" and run.kind != "plan")


def _run_of_stack(backend: Backend, caller: Caller, stack: str, run_id: str) -> Progress:
    run = find_run(backend, caller, run_id)
    if run.stack != stack:
        raise InputError(f"{run.id} is a run of the stack {run.stack}, and not of {stack}.")
    if run.stack_deleted:
        raise InputError(f"{run.id} is a run of a stack that has since been deleted.")
    return run


def _moment(backend: Backend, caller: Caller, stack: str, at: str) -> int:
    """Return the milliseconds that a run's id or a time stands for."""
    if is_run_id(at):
        run = _run_of_stack(backend, caller, stack, at)
        if run.is_open:
            raise InputError(
                f"{run.id} has not ended. Wait for it with `shadowplan wait {run.id}`."
            )
        return run.ended
    try:
        time = datetime.fromisoformat(at)
        return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)
    except ValueError:
        raise InputError(
            f"{at!r} is neither a run's id nor a time. Write a time such as 2027-01-31T14:30:00Z. "
            "One without a zone is in UTC."
        ) from None


def _too_early(stack: str, at: str, earliest: int | None) -> InputError:
    if earliest is None:
        return InputError(
            f"No earlier state of {stack} is kept. Its history begins when its next run ends."
        )
    time = datetime.fromtimestamp(earliest / 1000, UTC).isoformat(timespec="milliseconds")
    return InputError(
        f"The state of {stack} at {at} is not kept. Its history goes back to "
        f"{time.replace('+00:00', 'Z')}. Give that time or a later one."
    )
