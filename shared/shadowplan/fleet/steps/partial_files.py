"""Files that were applied only in part are never finished unasked.

A stack keeps the files of its last apply or import, because `resolve` and `destroy` need their
providers. After a targeted run or an import, nobody has agreed to the rest of them. A run that
brings no files may then change only what was targeted.
"""

from collections.abc import Iterable

from shadowplan.addresses import parse_address, parse_endpoint
from shadowplan.config.inputs import unpack_sources
from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Context
from shadowplan.journal.stacks import StackRecord
from shadowplan.planning.model import Planned
from shadowplan.wording import some_of


def check_asked_for(context: Context, planned: Iterable[Planned]) -> None:
    """Raise if a run that brought no files would apply a part of them that nobody has agreed to."""
    allowed, request = context.applied_only_to, context.request
    if allowed is None or request.destroy:
        return
    targets = [parse_endpoint(target) for target in allowed]
    unasked = set()
    for job in planned:
        address = parse_address(job.address)
        changes = job.action != "no-op" or job.moved_from
        is_targeted = any(target.contains(address) for target in targets)
        if changes and address.mode == "managed" and not is_targeted:
            unasked.add(job.address)
    if unasked:
        used = f"applied only to {some_of(allowed)}" if allowed else "never applied in full"
        raise InputError(
            f"The last files given for the stack {request.stack} were {used}, and the rest of "
            f"them would change {some_of(unasked)}. Nothing was applied. Apply again, and give "
            "the files that you mean."
        )


def applied_only_to(context: Context, record: StackRecord) -> tuple[str, ...] | None:
    """Return the targets that this run's files have been applied to, or None if that is all."""
    request = context.request
    importing = request.kind == "import"
    if not request.is_partial and not importing:
        return context.applied_only_to
    before = record.applied_only_to if has_inputs(record, request.sources) else ()
    if before is None or importing or request.destroy or context.applied_only_to is not None:
        return before
    return tuple(sorted({*before, *request.targets}))


def has_inputs(record: StackRecord, sources: bytes) -> bool:
    """Return whether the stack has stored exactly these files and variables."""
    return unpack_sources(record.sources).inputs == unpack_sources(sources).inputs
