"""Taking in the files that a caller has gathered."""

import msgspec
from msgspec.structs import replace

from shadowplan.config.bundle import Bundle
from shadowplan.config.gather import Gathered
from shadowplan.config.inputs import Sources
from shadowplan.config.load import load_config
from shadowplan.journal.bundles import put_bundle
from shadowplan.service.backend import Backend
from shadowplan.service.operation import Caller


class Files(msgspec.Struct, frozen=True):
    """A stack's files and variables, as its caller gathered them."""

    sources: Sources
    bundle: Bundle

    @classmethod
    def of(cls, gathered: Gathered) -> "Files":
        return cls(gathered.sources, gathered.bundle)

    def parsed(self) -> Gathered:
        """Parse the files again, since a parsed configuration does not travel."""
        config = load_config(self.bundle, self.sources.folder)
        return Gathered(self.sources, self.bundle, config, [])


def store_files(backend: Backend, caller: Caller, files: Files) -> Sources:
    """Put the bundle in the journal, and return the sources that cite it."""
    name = put_bundle(backend.journal, files.bundle)
    is_on_this_machine = backend.settings.embedded and caller.has_key
    return replace(files.sources, bundle=name, local=is_on_this_machine)
