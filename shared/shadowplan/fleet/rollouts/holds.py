"""Why a roll-out leaves a stack alone.

Each check of a stack's record runs twice: at the preview, so that a person sees it before agreeing,
and again under the stack's lock, where it decides.
"""

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.config.merging import ProposedInputs, VariablesInDoubtError, merge_variables
from shadowplan.errors import HeldError
from shadowplan.fleet.drift.store import Drifted, drift_of
from shadowplan.fleet.rollouts.model import Instructions, Rollout
from shadowplan.journal.links import Graph
from shadowplan.journal.stacks import StackRecord, stored_version
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import REPLACEMENTS, Change
from shadowplan.planning.model import Planned, SavedPlan
from shadowplan.planning.updates import updated_paths

if TYPE_CHECKING:
    from shadowplan.config.model import Config

# By action: how a reason puts it, and the word of `--allow` that lets it through.
_NEEDS_ALLOWING = {
    "replace": ("replaced", "replace"),
    "delete": ("destroyed", "delete"),
    "forget": ("forgotten", "delete"),
}


def rolled_out_sources(
    record: StackRecord | None,
    addresses: Iterable[str],
    proposal: ProposedInputs | None,
    config_of: "Callable[[Sources], Config]",
) -> Sources:
    """Return the files and variables that a roll-out gives a stack, or raise `HeldError`.

    `addresses` are those in the stack's state.
    """
    if record is not None and record.recorded:
        raise HeldError("it is recorded, and belongs to terraform or tofu")
    if record is None or not record.sources:
        raise HeldError("it has no files or variables of its own yet. Apply it by name")
    if record.destroyed:
        raise HeldError("its destroy has begun. Finish that, or apply it by name")
    stored = unpack_sources(record.sources)
    holds_objects = any(parse_address(address).mode == "managed" for address in addresses)
    if not holds_objects and not _has_only_outputs(record, config_of(stored)):
        raise HeldError("it is empty, and may have been destroyed. Apply it by name, or delete it")
    if proposal is None:
        if record.applied_only_to is not None:
            raise HeldError("its files have been applied only in part. Apply it by name")
        return stored
    try:
        merged = replace(merge_variables(stored, proposal), rolled_out=True)
    except VariablesInDoubtError as error:
        raise HeldError(str(error)) from None
    if merged.local or not stored.cwd:
        return merged
    # As in the preview, `path.cwd` stays the stack's own, whichever checkout is rolled out.
    return replace(merged, cwd=stored.cwd, home=stored.home)


def require_previewed_files(record: StackRecord | None, bundles: Collection[str]) -> None:
    """Raise `HeldError` if someone has given the stack other files since the preview."""
    if record and unpack_sources(record.sources).bundle not in bundles:
        raise HeldError("it was given other files after the preview. Roll out again")


def standing(record: StackRecord | None) -> str:
    """Return a text that changes whenever a stack stores other inputs, or finishes their apply."""
    return f"{stored_version(record)} {record is not None and record.is_applied_whole}"


def is_mended(rollout: Rollout, stack: str, record: StackRecord | None, graph: Graph) -> bool:
    """Return whether a stack that the roll-out left behind has since been seen to.

    That is so once it has been applied whole with the roll-out's files or newer ones, and is not
    behind the stacks that it reads.
    """
    entry = rollout.stacks[stack]
    if record is None or not record.is_applied_whole or graph.behind(stack):
        return False
    if entry.only_if_behind or not rollout.bundle:
        return True
    if standing(record) == entry.left_version:
        return False
    bundle = unpack_sources(record.sources).bundle
    return record.destroyed or bundle == rollout.bundle or bundle != entry.left_bundle


def reasons_to_hold_plan(
    stack: str, planned: Iterable[Planned], instructions: Instructions, journal: Journal
) -> list[str]:
    """Return what the plan would do that is not allowed, or that the preview did not show.

    A preview does not show what a stack owes to its own files, or to outputs that have changed.
    Such a plan may do more than was shown, unless that would undo drift.
    """
    may_do_more = instructions.proposal is None or bool(Graph(journal).behind(stack))
    known_drift = (
        {found.address: found for found in drift_of(journal, stack)} if may_do_more else {}
    )
    reasons = set()
    for job in planned:
        address = parse_address(job.address)
        action = "replace" if job.action in REPLACEMENTS else job.action
        if action == "no-op" or address.mode == "data":
            continue
        if action in _NEEDS_ALLOWING and action not in instructions.allowed:
            done, word = _NEEDS_ALLOWING[action]
            reasons.add(f"{address.config} would be {done}, which needs --allow {word}")
            continue
        unseen = _unseen(job, action, instructions.shown.get(stack, {}), journal)
        if unseen and not may_do_more:
            reason = f"the preview did not show the {action} of {unseen}"
            if stack in instructions.uncovered:
                reason += f", as {instructions.uncovered[stack]}"
            reasons.add(reason)
        elif unseen and _undoes_drift(job, known_drift.get(job.address), journal):
            reasons.add(f"{address.config} has drifted, and the {action} would undo that")
    return sorted(reasons)


def reasons_to_distrust_reads(stack: str, plan: SavedPlan, journal: Journal) -> list[str]:
    """Return a reason for each local state of which the plan has read an outdated copy.

    Such a file is sent with the stack's files, so only new files can bring the stack up to date.
    """
    graph, reasons = Graph(journal), []
    for read in plan.reads:
        if read.place and not read.is_remote:
            source = graph.source_of(read, graph.links_of(stack).repository)
            if source and graph.changed(source, [read]):
                reasons.append(
                    f"{read.address} has an old copy of a local state file. Apply it by name, with "
                    "its files"
                )
    return reasons


def _undoes_drift(job: Planned, known: Drifted | None, journal: Journal) -> bool:
    """Return whether the change touches drift that this plan or an earlier run has found."""
    drift = job.result.drift
    if job.action == "create":
        return drift is not None or (known is not None and known.gone)
    drifted = _attributes(drift, job, journal) | set(known.attributes if known else ())
    return not drifted.isdisjoint(_attributes(job.result.change, job, journal))


def _has_only_outputs(record: StackRecord, config: "Config") -> bool:
    declares_objects = any(resource.mode == "managed" for resource in config.resources)
    return bool(record.output_values) and not declares_objects


def _unseen(job: Planned, action: str, shown: dict[str, tuple[str, ...]], journal: Journal) -> str:
    """Name the resource or attribute whose change the preview did not show, if there is one."""
    resource = str(parse_address(job.address).config)
    previewed = shown.get(job.address, ())
    if previewed[:1] != (action,):
        return resource
    if action != "update":
        return ""
    attributes = _attributes(job.result.change, job, journal).difference(previewed[1:])
    return f"{resource}.{min(attributes)}" if attributes else ""


def _attributes(change: Change | None, job: Planned, journal: Journal) -> set[str]:
    """Return the names of the attributes that a change or a drift alters."""
    if change is None:
        return set()
    decode = journal.schema(job.schema).codec.decode
    paths = updated_paths(change, decode(change.before.value), decode(change.after.value))
    return {str(path[0]) for path in paths if path}
