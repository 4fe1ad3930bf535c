"""Publishing files as a template, so that a caller can run them with no right to send code."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from shadowplan.config.inputs import Given, Sources
from shadowplan.config.merging import with_options
from shadowplan.errors import InputError, suggestion
from shadowplan.journal.bundles import get_bundle, touch_bundle
from shadowplan.journal.templates import put_template, read_template, template_names
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files, store_files
from shadowplan.service.operation import Caller, Operation

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}")


class PublishTemplate(Operation[None]):
    """Store files as a template, in place of any that has this name. No stack changes by that."""

    name: str
    files: Files

    def perform(self, backend: Backend, caller: Caller) -> None:
        if not _NAME.fullmatch(self.name):
            raise InputError(
                f"{self.name!r} cannot name a template. Use up to 100 letters, digits and _.@-, "
                "and start with a letter or a digit."
            )
        for given in self.files.sources.variables:
            if given.owner != "code":
                raise InputError(
                    f"{given.origin} is not committed to git, so it may hold one stack's values, "
                    "and the template would give them to all. Commit it, remove it, or make its "
                    "values the variables' defaults."
                )
        # A template belongs to no folder, so that its stacks never share one.
        sources = replace(store_files(backend, caller, self.files), local=False, other_states=())
        put_template(backend.journal, self.name, sources)


def template_sources(backend: Backend, name: str) -> Sources:
    """Return the sources of a template, whose bundle then stays for as long as a run needs it."""
    sources = read_template(backend.journal, name) if _NAME.fullmatch(name) else None
    if sources is None:
        advice = suggestion(name, template_names(backend.journal))
        advice = advice or " Make it with `shadowplan publish NAME PATH`."
        raise InputError(f"There is no template {name!r}.{advice}")
    touch_bundle(backend.journal, sources.bundle)
    return sources


def proposed_files(
    backend: Backend, files: Files | None, template: str | None, given: Sequence[Given]
) -> Files:
    """Return the files for a preview or a roll-out: those that were sent, or the template's.

    `given` are variables that go over those of the files.
    """
    if files is not None and template is None:
        return replace(files, sources=with_options(files.sources, given))
    if files is None and template is not None:
        sources = template_sources(backend, template)
        return Files(with_options(sources, given), get_bundle(backend.journal, sources.bundle))
    raise InputError("Give either files, such as a PATH, or a template.")
