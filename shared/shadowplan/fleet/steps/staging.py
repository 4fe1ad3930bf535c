"""The copies with stand-ins that a run leaves for staging, besides those of its jobs.

The step that asks for one must first have refreshed the stack's secrets.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import schema_in
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Resource
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.journal.file_copies import copy_outputs, copy_sources, copy_stack_files
from shadowplan.journal.stack_files import StackFiles
from shadowplan.journal.stacks import StackRecord
from shadowplan.lifecycle.sensitivity import secret_values
from shadowplan.planning.model import Planned
from shadowplan.planning.records import IN_ITS_JOB, PhaseRecord
from shadowplan.records.events import InstanceState
from shadowplan.secrets.copies import holds_any, leaves
from shadowplan.values.schema import Block
from shadowplan.values.value import Typed


def files_copy(
    run: OpenRun, record: StackRecord, planned: Mapping[str, Planned]
) -> StackFiles | None:
    """For a record that has this run's files."""
    copied = _copied(run, planned)
    known = run.journal.copies.known(run.name)
    return copy_stack_files(StackFiles.of(record), copied[0], known) if copied else None


def record_copy(
    run: OpenRun, record: PhaseRecord, planned: Mapping[str, Planned]
) -> PhaseRecord | None:
    """None if a shadow could not tell a stand-in's doing from a fault."""
    known = run.journal.copies.known(run.name)
    if known.short & known.borrowed:  # It may be a coincidence, and have reached other values.
        return None
    if not record.plan:
        copied = _copied(run, planned)
        if not (copied and copied[1]) or any(map(_holds_more, record.states.values())):
            return None
        record = replace(record, sources=copied[0])
    outputs = record.planned_outputs and {
        n: one for n, one in record.planned_outputs.items() if not one.sensitive
    }
    copy = replace(
        record,
        outputs_before=copy_outputs(record.outputs_before, known),
        outputs=record.outputs and copy_outputs(record.outputs, known),
        planned_outputs=outputs,
        stand_ins=True,
    )
    # An answer may be a secret's hash.
    is_plain = all(question.startswith(("uuid ", "timestamp ")) for question in record.answers)
    return copy if is_plain and not holds_any(copy, known) else None


def _holds_more(state: InstanceState) -> bool:
    return any(one != IN_ITS_JOB for one in state.objects.values())


def _copied(run: OpenRun, planned: Mapping[str, Planned]) -> tuple[Sources, bool] | None:
    def block_of(source: str, resource: Resource | None) -> Block | None:
        schemas = run.world.schemas(source) if short_source(source) in run.context.builds else None
        schema = schemas and (
            schema_in(schemas, *resource.address[:2]) if resource else schemas.provider
        )
        return schema.block if schema else None

    known = run.journal.copies.known(run.name)
    if run.copied is None or run.copied[0] != len(known.texts):  # It has met more secrets since.
        texts = _texts(run, planned)
        copied = copy_sources(run.journal, run.name, run.config, run.sources, block_of, texts)
        run.copied = len(known.texts), copied
    return run.copied[1]


def _texts(run: OpenRun, planned: Mapping[str, Planned]) -> Iterator[str]:
    seen = set()
    for one in planned.values():
        yield one.address
        after = one.result.change and one.action != "no-op" and one.result.change.after
        if after and after.value not in seen:
            seen.add(after.value)
            block = run.journal.schema(one.schema).block
            typed = Typed(block.type, block.codec.decode(after.value), frozenset(after.sensitive))
            run.journal.copies.known(run.name).add(map(str, leaves(secret_values(block, typed))))
            yield from map(str, leaves(typed.value))
