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
    allowed, request = context.applied_only_to, context.request
    if allowed is None or request.destroy:
        return
    unasked = {
        one.address
        for one in planned
        if (one.action != "no-op" or one.moved_from)
        and parse_address(one.address).mode == "managed"
        and not any(
            parse_endpoint(target).contains(parse_address(one.address)) for target in allowed
        )
    }
    if unasked:
        used = f"applied only to {some_of(allowed)}" if allowed else "never applied in full"
        raise InputError(
            f"The last files given for the stack {request.stack} were {used}, and the rest of "
            f"them would change {some_of(unasked)}. Nothing was applied. Apply again, and give "
            "the files that you mean."
        )


def applied_only_to(context: Context, record: StackRecord) -> tuple[str, ...] | None:
    """What the record is to say once it holds this run's files."""
    request = context.request
    importing = request.kind == "import"
    if not request.is_partial and not importing:
        return context.applied_only_to
    before = record.applied_only_to if has_inputs(record, request.sources) else ()
    if before is None or importing or request.destroy or context.applied_only_to is not None:
        return before
    return tuple(sorted({*before, *request.targets}))


def has_inputs(record: StackRecord, sources: bytes) -> bool:
    return unpack_sources(record.sources).inputs == unpack_sources(sources).inputs
