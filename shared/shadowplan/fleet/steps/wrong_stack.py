"""Refusing an unattended apply that would put one stack's files in place of another's.

`apply web --stack db` is a slip of one word, and its plan destroys all of `db`. A person who is
asked sees that, and so does whoever applies a saved plan. With `--auto-approve` nobody does.
"""

from collections.abc import Collection

from shadowplan.addresses import parse_address
from shadowplan.config.inputs import Sources, unpack_sources
from shadowplan.config.safeguards import SafeguardError
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.journal.bundles import bundle_of
from shadowplan.journal.stacks import StackRecord, all_stack_records
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.model import Planned


def refuse_another_stacks_files(
    run: OpenRun, planned: Collection[Planned], record: StackRecord | None
) -> None:
    """Raise if the plan keeps nothing of the stack, and its files are another stack's root."""
    if record is None or run.request.destroy or not _keeps_nothing(planned):
        return
    root_files = _root_files(run.journal, run.sources)
    if root_files == {""}:  # A dict is nobody's root.
        return

    def has_this_root(other: StackRecord) -> bool:
        sources = unpack_sources(other.sources)
        if not other.sources or not sources.is_same_place(run.sources):
            return False
        # One folder can hold several stacks of one file each.
        return not root_files.isdisjoint(_root_files(run.journal, sources))

    if has_this_root(record):
        return
    if any(has_this_root(other) for other, _ in all_stack_records(run.journal)):
        raise SafeguardError(
            f"The files in {run.sources.folder or 'this folder'} are those of another stack, and "
            f"they would destroy all that {run.name} holds. Nothing was applied. Check the path "
            "and the stack's name. If you mean it, save a plan and apply that, or confirm it."
        )


def _keeps_nothing(planned: Collection[Planned]) -> bool:
    """Return whether some objects are deleted, and all the others are replaced."""
    actions = {job.action for job in planned if parse_address(job.address).mode == "managed"}
    return "delete" in actions and actions <= {"create", "delete", *REPLACEMENTS}


def _root_files(journal: Journal, sources: Sources) -> set[str]:
    return set(bundle_of(journal, sources).modules[""].files)
