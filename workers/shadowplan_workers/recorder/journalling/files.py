"""Keeping a recorded stack's files and variables, so that it can be previewed as a whole."""

from msgspec.structs import replace

from shadowplan.config.gather import Gathered
from shadowplan.journal.bundles import put_bundle
from shadowplan.journal.file_copies import copy_sources, copy_stack_files
from shadowplan.journal.stack_files import StackFiles, put_files
from shadowplan.journal.stacks import StackRecord, read_stack_record, update_stack_record
from shadowplan.journal.store import Journal
from shadowplan.secrets.places import BlockOf


def keep_files(
    journal: Journal,
    stack: str,
    files: Gathered | None,
    block_of: BlockOf,
    *,
    replacing: bool,
) -> None:
    """With no `files`, they could not be read, and older ones must not pass for them."""
    if replacing:
        packed = (
            replace(files.sources, bundle=put_bundle(journal, files.bundle)).pack()
            if files
            else b""
        )
        borrowed = tuple(sorted(journal.copies.refresh(stack).borrowed))
        update_stack_record(
            journal,
            stack,
            lambda old: replace(old or StackRecord(), sources=packed, secrets=borrowed),
        )
    journal.add_copies(stack)
    if replacing and (record := read_stack_record(journal, stack)):
        real = StackFiles.of(record)
        copied = files and copy_sources(journal, stack, files.config, files.sources, block_of)
        copy = copy_stack_files(real, copied[0], journal.copies.known(stack)) if copied else None
        put_files(journal, stack, real, copy)
