"""Sending a file over HTTP only if the server lacks it.

The client asks which files are missing, and sends the digests of the others in their place. The
server answers only from what that same token has sent before. So knowing a digest never gives a
caller another's file, and does not even tell whether someone else has it.
"""

from collections.abc import Collection, Iterator
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from shadowplan.config.bundle import LIMIT_BYTES, digest_of
from shadowplan.errors import FilesMissingError, InputError
from shadowplan.journal.bundles import get_bundle
from shadowplan.journal.tokens import TokenStore
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files, large_files
from shadowplan.service.operation import Caller, Operation

MOST_DIGESTS = 10_000

Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class DigestList(msgspec.Struct):
    digests: list[str]


class FindMissingFiles(Operation[DigestList]):
    """Return those of these SHA-256 digests whose files this token must send."""

    right = "read"
    route = "POST files/missing"

    digests: Annotated[list[Digest], msgspec.Meta(max_length=MOST_DIGESTS)]

    def perform(self, backend: Backend, caller: Caller) -> DigestList:
        held = TokenStore(backend.journal).bundles_holding(caller.name, self.digests)
        return DigestList([digest for digest in self.digests if digest not in held])


def digests_in(operation: Operation[Any]) -> list[str]:
    """Return the digests of the files in a request that are worth asking about."""
    found = {digest for files in _files_in(operation) for digest in large_files(files).values()}
    return sorted(found)[:MOST_DIGESTS]


def without_contents(value: Any, held: Collection[str]) -> Any:
    """Return a copy of a request, in which the files with these digests are only cited."""
    if isinstance(value, Files):
        cited = {place: found for place, found in large_files(value).items() if found in held}
        contents = value.bundle.files | dict.fromkeys(cited, b"")
        return replace(value, bundle=replace(value.bundle, files=contents), cited=cited)
    if not any(_files_in(value)):
        return value
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return replace(value, **without_contents(fields, held))
    if isinstance(value, dict):
        return {key: without_contents(member, held) for key, member in value.items()}
    return type(value)(without_contents(member, held) for member in value)


def complete_files(operation: Operation[Any], backend: Backend, caller: Caller) -> None:
    """Fill in the files that a token's request only cites, and check that the whole is sound."""
    for files in _files_in(operation):
        if files.cited:
            contents = _sent_before(backend, caller, sorted(set(files.cited.values())))
            files.bundle.files.update({place: contents[key] for place, key in files.cited.items()})
            files.cited.clear()
        _check(files)


def _sent_before(backend: Backend, caller: Caller, digests: list[str]) -> dict[str, bytes]:
    bundles = TokenStore(backend.journal).bundles_holding(caller.name, digests)
    contents = {}
    for name in set(bundles.values()):
        for data in get_bundle(backend.journal, name).files.values():
            if (digest := digest_of(data)) in bundles:
                contents[digest] = data
    if len(contents) < len(digests):
        raise FilesMissingError("The server lacks a file that is only cited. Send it whole.")
    return contents


def _check(files: Files) -> None:
    bundle = files.bundle
    if sum(map(len, bundle.files.values())) > LIMIT_BYTES:
        raise InputError(f"The files are larger than {LIMIT_BYTES >> 20} MiB, the limit.")
    if "" not in bundle.modules:
        raise InputError("The files have no root module. Send them with the command or a client.")


def _files_in(value: object) -> Iterator[Files]:
    if isinstance(value, Files):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _files_in(msgspec.structs.astuple(value))
    elif isinstance(value, dict):
        yield from _files_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for member in value:
            if isinstance(member, msgspec.Struct | list | tuple | dict):
                yield from _files_in(member)
