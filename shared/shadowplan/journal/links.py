"""The graph of which stack reads which. A shadow can read it.

Each stack's links are stored with the run or the recording that made them. A read names a stack or
a place, and a place is turned into a stack only when someone asks, so the two stacks can be
recorded in either order. A link grants nothing.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from shadowplan.config.repository import RepositoryId
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.journal.bundles import Configs, get_bundle
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import FLEET, LINKS, PLACES, files_blob
from shadowplan.journal.stack_files import StackFiles
from shadowplan.journal.store import Journal, pages
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.planning.links import (
    IN_REPOSITORY,
    UNIT,
    Read,
    StackLinks,
    is_read_address,
    output_digests,
    reads_in,
)
from shadowplan.values import exact_json

_NO_LINKS = StackLinks()
_LINEAGE = "lineage:"  # A pushed state does not say where it was kept, so it is known by this.
_LINKED = f"{FLEET}linked"  # It exists once `link_earlier_stacks` has done its work.


class Graph:
    """The links as they are now. It asks Redis for each fact once, so make one for each question.

    Only `readers_of` and `readers` read every stack's links.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._redis = redis_of(journal)
        self._links: dict[str, StackLinks] = {}
        self._claimants: dict[str, list[str]] = {}
        self._files: dict[str, StackFiles | None] = {}
        self._digests: dict[str, dict[str, str]] = {}

    def prefetch(self, stacks: Sequence[str]) -> None:
        """Fetch the links of many stacks in few round trips."""
        for page in pages([stack for stack in stacks if stack not in self._links], 1000):
            for stack, sealed in zip(page, self._redis.hmget(LINKS, page), strict=True):
                self._links[stack] = self._opened(stack, sealed)

    def links_of(self, stack: str) -> StackLinks:
        self.prefetch([stack])
        return self._links[stack]

    def stack_at(self, place: str, repository: RepositoryId | None = None) -> str:
        """Return the stack that was last recorded from a place, or nothing.

        `repository` is that of whoever names the place. Only a path in a repository needs it.
        """
        for stack in reversed(self.claimants_of(place)):
            links = self.links_of(stack)
            if place in (links.place, links.unit) and _is_in_reach(place, links, repository):
                return stack
        return ""

    def claimants_of(self, place: str) -> list[str]:
        """Return every stack that has been recorded from a place, the latest last."""
        if place not in self._claimants:
            field = _place_field(place)
            sealed = self._redis.hget(PLACES, field)
            keyring = self._journal.keyring
            self._claimants[place] = keyring.open(sealed, field, list[str]) if sealed else []
        return self._claimants[place]

    def is_claimed_by_token(self, stack: str) -> bool:
        """Return whether only a token has said that the stack's place is its own."""
        links, files = self.links_of(stack), self.files_of(stack)
        # Any run that a token gives files to can name another repository, and so move such a place.
        is_movable = files is not None and files.confined and links.place.startswith(IN_REPOSITORY)
        return links.place_by_token or is_movable

    def pushed_from(self, lineage: str) -> list[str]:
        """Return every stack to which a state of this lineage was pushed, the latest last."""
        return self.claimants_of(_LINEAGE + lineage)

    def source_of(self, read: Read, repository: RepositoryId | None) -> str:
        """Return the stack that a read looks at, or nothing if that is no stack of ours."""
        return read.stack or self.stack_at(read.place, repository)

    def sources_of(self, reader: str) -> dict[str, list[Read]]:
        """Return the other stacks that this one reads, each with the reads that lead there."""
        links = self.links_of(reader)
        sources: dict[str, list[Read]] = {}
        for read in links.reads:
            source = self.source_of(read, links.repository)
            if source not in ("", reader) and self.files_of(source):
                if read.proven_for not in ("", source):
                    read = replace(read, proven=False)
                sources.setdefault(source, []).append(read)
        return dict(sorted(sources.items()))

    def readers_of(self, source: str) -> dict[str, list[Read]]:
        """Return the stacks that read this one, each with its reads of it."""
        return self.readers.get(source, {})

    @cached_property
    def readers(self) -> dict[str, dict[str, list[Read]]]:
        """Return every link, by its source and then by its reader."""
        for name, sealed in self._redis.hscan_iter(LINKS, count=1000):
            with suppress(RecordError, WrongKeyError):
                self._links[name.decode()] = self._opened(name.decode(), sealed)
        readers: dict[str, dict[str, list[Read]]] = {}
        for reader in sorted(self._links):
            for source, reads in self.sources_of(reader).items():
                readers.setdefault(source, {})[reader] = reads
        return readers

    def behind(self, reader: str) -> list[str]:
        """Return the stacks whose outputs have changed since this one last applied them."""
        sources = self.sources_of(reader)
        return [source for source in sources if self.changed(source, sources[source])]

    def changed(self, source: str, reads: Iterable[Read]) -> list[str]:
        """Return the outputs of a stack that these reads use, and saw with another value."""
        current = self.digests_of(source)
        return sorted({name for read in reads for name in read.changed(current)})

    def digests_of(self, stack: str) -> dict[str, str]:
        """Return a digest of each of a stack's outputs, as the journal has them."""
        if stack not in self._digests:
            files = self.files_of(stack)
            self._digests[stack] = output_digests(exact_json.loads(files.outputs)) if files else {}
        return self._digests[stack]

    def files_of(self, stack: str) -> StackFiles | None:
        """Return what a shadow may know of a stack, or None if there is no such stack."""
        if stack not in self._files:
            sealed = self._journal.sealed_files(stack)
            keyring = self._journal.keyring
            self._files[stack] = (
                keyring.open(sealed, files_blob(stack), StackFiles) if sealed else None
            )
        return self._files[stack]

    def vouched(self, read: Read, repository: RepositoryId | None, *, trusted: bool) -> Read:
        """Return the read as `proven` if its reader is trusted, or shows that it saw the source."""
        if trusted:
            return replace(read, proven=True)
        source = self.source_of(read, repository)
        current = self.digests_of(source)
        has_seen_all = bool(current) and current.items() <= read.seen.items()
        return replace(read, proven=has_seen_all, proven_for=source)

    def moved_by_token(self, links: StackLinks, repository: RepositoryId | None) -> StackLinks:
        """Return the links with the repository that a token names, which may be anyone's.

        A path in it can lead to another stack, so each read stays proven only for its old source.
        """
        if repository == links.repository:
            return links
        reads = []
        for read in links.reads:
            if read.proven and not read.proven_for and read.place.startswith((IN_REPOSITORY, UNIT)):
                source = self.source_of(read, links.repository)
                read = replace(read, proven=bool(source), proven_for=source)
            reads.append(read)
        return replace(links, reads=tuple(reads), repository=repository)

    def _opened(self, stack: str, sealed: bytes | None) -> StackLinks:
        return self._journal.keyring.open(sealed, stack, StackLinks) if sealed else _NO_LINKS


def links_write(journal: Journal, stack: str, links: StackLinks) -> tuple[str, str, bytes]:
    """Return the hash, the field and the value that store a stack's links."""
    return LINKS, stack, journal.keyring.seal(links, stack)


def pushed_write(journal: Journal, stack: str, lineage: str) -> tuple[str, str, bytes]:
    """Return the write that lets the readers of a pushed state find the stack that has it now."""
    place = _LINEAGE + lineage
    return _claim_write(journal, stack, place, Graph(journal).claimants_of(place))


def _claim_write(
    journal: Journal, stack: str, place: str, claimants: Sequence[str]
) -> tuple[str, str, bytes]:
    """Return the write that makes a stack the latest of those that have claimed a place."""
    field, others = _place_field(place), [name for name in claimants if name != stack]
    return PLACES, field, journal.keyring.seal([*others, stack], field)


def put_links(journal: Journal, stack: str, links: StackLinks) -> None:
    """Store the links of a recorded stack, and make it the stack that is found at its places."""
    graph, pipeline = Graph(journal), redis_of(journal).pipeline()
    pipeline.hset(*links_write(journal, stack, links))
    for place in filter(None, (links.place, links.unit)):
        claimants = graph.claimants_of(place)
        if claimants[-1:] != [stack]:
            pipeline.hset(*_claim_write(journal, stack, place, claimants))
    pipeline.execute()


def stored_answers(journal: Journal, stack: str) -> dict[str, StoredObject | None]:
    """Return the last answer of each of a stack's `terraform_remote_state` instances."""
    addresses = list(filter(is_read_address, journal.addresses(stack)))
    heads = journal.heads(stack, addresses)
    return {address: head.state.current for address, head in zip(addresses, heads, strict=True)}


def link_earlier_stacks(journal: Journal) -> None:
    """Work out, once for a journal, the links of stacks that were last applied before format 3."""
    redis = redis_of(journal)
    if redis.exists(_LINKED):
        return
    graph, configs = Graph(journal), Configs(lambda name: get_bundle(journal, name))
    for stack in journal.stacks():
        with suppress(InputError, RecordError, WrongKeyError):
            answers = stored_answers(journal, stack)
            files = graph.files_of(stack) if answers else None
            if files and files.sources and not redis.hexists(LINKS, stack):
                reads = reads_in(answers, configs.of(files.sources), files.sources)
                links = StackLinks(
                    reads=tuple(replace(read, proven=not files.confined) for read in reads)
                )
                redis.hsetnx(*links_write(journal, stack, links))
    redis.set(_LINKED, 1)


def _place_field(place: str) -> str:
    # It is not keyed, so that it outlasts a change of key.
    return hashlib.sha256(place.encode(errors="replace")).hexdigest()[:32]


def _is_in_reach(place: str, links: StackLinks, repository: RepositoryId | None) -> bool:
    if not place.startswith((IN_REPOSITORY, UNIT)) or place.startswith(f"{UNIT}/"):
        return True
    return bool(links.repository and repository and links.repository.is_same(repository))
