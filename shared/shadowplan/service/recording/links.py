"""Linking a recorded stack to the stacks that it reads, and to the place where others read it."""

import msgspec
from msgspec.structs import replace

from shadowplan.config.gather import Gathered
from shadowplan.config.inputs import Sources
from shadowplan.config.repository import RepositoryId
from shadowplan.journal.links import Graph, put_links
from shadowplan.journal.store import Journal
from shadowplan.planning.links import UNIT, Read, StackLinks, reads_in
from shadowplan.records.events import CURRENT
from shadowplan.service.operation import Caller
from shadowplan.service.recording.model import RecordedRun


class Dependency(msgspec.Struct, frozen=True):
    """A Terragrunt unit that another depends on."""

    name: str  # Its block's label, or else its path.
    unit: str  # Its path from the top of the repository, or else absolute.
    uses: tuple[str, ...] | None = None  # The outputs that are used. None means that any may be.


class RecordedLinks(msgspec.Struct, frozen=True):
    """What the recorder knows of a stack's neighbours, beyond what its state says."""

    place: str = ""  # Of its backend.
    repository: RepositoryId | None = None
    dependencies: tuple[Dependency, ...] | None = None  # None if Terragrunt could not say.


def link_recorded_stack(
    journal: Journal,
    caller: Caller,
    stack: str,
    run: RecordedRun,
    told: RecordedLinks,
    unit: str,
    files: Gathered | None,
) -> None:
    """Store the links of a run whose files and state have become the stack's."""
    graph = Graph(journal)
    before = graph.links_of(stack)
    objects = {found.subject.address: found.objects.get(CURRENT) for found in run.instances}
    config, sources = (files.config, files.sources) if files else (None, Sources())
    reads = [
        graph.vouched(read, told.repository, trusted=caller.has_key)
        for read in reads_in(objects, config, sources)
    ]
    earlier = before if caller.has_key else graph.moved_by_token(before, told.repository)
    reads += _dependency_reads(graph, caller, run, told, earlier)
    is_same_place = (told.place, told.repository) == (before.place, before.repository)
    links = StackLinks(
        reads=tuple(reads),
        place=_claimable(graph, caller, told.place, told.repository),
        unit=_claimable(graph, caller, unit and UNIT + unit, told.repository),
        repository=told.repository,
        place_by_token=not caller.has_key and (before.place_by_token or not is_same_place),
        recorder_stacks=caller.stacks,
    )
    if links != before:
        put_links(journal, stack, links)


def _dependency_reads(
    graph: Graph, caller: Caller, run: RecordedRun, told: RecordedLinks, before: StackLinks
) -> list[Read]:
    """Terragrunt hands over no record of what it read, so the journal's outputs stand for that."""
    earlier = {read.place: read for read in before.reads if read.place.startswith(UNIT)}
    if told.dependencies is None or (run.is_empty and run.outputs == b"{}"):
        return [] if run.is_empty else list(earlier.values())
    reads = []
    for dependency in told.dependencies:
        place = UNIT + dependency.unit
        source = graph.stack_at(place, told.repository)
        read = Read(
            address=f"dependency.{dependency.name}",
            place=place,
            uses=dependency.uses,
            seen=graph.digests_of(source) if source else {},
            unseen=not source,
            proven=caller.has_key or (bool(source) and caller.sees(source)),
            proven_for="" if caller.has_key else source,
        )
        if run.targeted and place in earlier:
            read = replace(read, seen=earlier[place].seen, unseen=earlier[place].unseen)
        reads.append(read)
    return reads


def _claimable(graph: Graph, caller: Caller, place: str, repository: RepositoryId | None) -> str:
    """Return the place, unless it belongs to a stack that the caller does not have."""
    owner = graph.stack_at(place, repository) if place else ""
    return place if not owner or caller.sees(owner) else ""
