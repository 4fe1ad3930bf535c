"""Taking in the files that a caller has gathered."""

from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from shadowplan.config.bundle import Bundle, digest_of
from shadowplan.config.inputs import Sources
from shadowplan.journal.bundles import put_bundle
from shadowplan.journal.tokens import TokenStore
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller

if TYPE_CHECKING:
    from shadowplan.config.gather import Gathered

_SMALLEST_CITED_BYTES = 1024  # A smaller file costs about as much to ask about as to send.


class Files(msgspec.Struct, frozen=True):
    """A stack's files and variables, as its caller gathered them."""

    sources: Sources
    bundle: Bundle
    # By place, the SHA-256 of each file that is left empty since the server has it. See uploads.py.
    cited: dict[str, str] = {}

    @classmethod
    def of(cls, gathered: "Gathered") -> "Files":
        return cls(gathered.sources, gathered.bundle)

    def parsed(self) -> "Gathered":
        """Parse the files again, since a parsed configuration does not travel."""
        from shadowplan.config.gather import Gathered
        from shadowplan.config.load import load_config

        config = load_config(self.bundle, self.sources.folder)
        return Gathered(self.sources, self.bundle, config, [])


def store_files(backend: Backend, caller: Caller, files: Files) -> Sources:
    """Put the bundle in the journal, and return the sources that cite it."""
    name = put_bundle(backend.journal, files.bundle)
    if not caller.has_key and (digests := list(large_files(files).values())):
        TokenStore(backend.journal).note_sent(caller.name, digests, name)
    is_on_this_machine = backend.settings.embedded and caller.has_key
    return replace(files.sources, bundle=name, local=is_on_this_machine)


def large_files(files: Files) -> dict[str, str]:
    """Return the digest, by place, of each file that is worth citing in place of sending."""
    contents = files.bundle.files
    return {
        place: digest_of(data)
        for place, data in contents.items()
        if len(data) >= _SMALLEST_CITED_BYTES
    }
