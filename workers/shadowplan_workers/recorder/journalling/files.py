"""Keeping a recorded stack's files and variables, so that it can be previewed as a whole."""

from msgspec.structs import replace

from shadowplan.config.gather import Gathered
from shadowplan.config.variables import root_values
from shadowplan.journal.bundles import put_bundle
from shadowplan.journal.stack_files import StackFiles, put_files
from shadowplan.journal.stack_secrets import remembering_copies
from shadowplan.journal.stacks import StackRecord, read_stack_record, update_stack_record
from shadowplan.journal.store import Journal
from shadowplan.language.problems import Problems


def keep_files(journal: Journal, stack: str, files: Gathered | None, *, replacing: bool) -> None:
    """Store the files if they are `replacing` older ones, and remember the stack's secrets.

    With no `files`, they could not be read, and older ones must not pass for them.
    """
    packed, secrets = b"", set[str]()
    if files and replacing:
        packed = replace(files.sources, bundle=put_bundle(journal, files.bundle)).pack()
        values = root_values(files.config.root.variables, files.sources.variables, Problems())
        secrets = files.config.secrets_with(values)

    def updated(record: StackRecord | None) -> StackRecord:
        assert record
        searched = replace(record, secrets=(*record.secrets, *secrets))
        copied = remembering_copies(journal, stack, searched).copied_secrets
        if replacing:
            record = replace(record, sources=packed, secrets=tuple(sorted(secrets)))
        return replace(record, copied_secrets=copied)

    update_stack_record(journal, stack, updated)
    if record := read_stack_record(journal, stack):
        put_files(journal, stack, StackFiles.of(record))
