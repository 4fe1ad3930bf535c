"""What `terraform_remote_state` reads on a worker.

A state is *abandoned* once its stack has moved in, since nothing writes to it any more. A reader
that still looks there is warned. If the stack was taken over, and the reader is trusted with it, it
also gets the stack's current outputs, so that stacks can move in one at a time.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from shadowplan.config.inputs import Sources
from shadowplan.config.provider_paths import paths_among
from shadowplan.errors import InputError
from shadowplan.fleet.driving.grants import in_folder
from shadowplan.fleet.folders.base import RunFolder
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.links import Graph
from shadowplan.journal.stacks import StackRecord, read_stack_record
from shadowplan.journal.store import Journal
from shadowplan.planning.links import target_of
from shadowplan.providers.backends.places import local_path
from shadowplan.providers.backends.request import StateAnswer
from shadowplan.providers.builtin.remote_state import FoundState, abandoned_warning
from shadowplan.providers.grants import Grant
from shadowplan.settings import RemoteState
from shadowplan.values import exact_json
from shadowplan.values.globs import matches
from shadowplan.values.wire_value import Typed


class RemoteStates:
    def __init__(
        self,
        journal: Journal,
        stack: str,
        sources: Sources,
        allowed: Sequence[RemoteState],
    ) -> None:
        self._journal = journal
        self._stack = stack
        self._sources = sources
        self._allowed = allowed

    def read(
        self,
        backend: str,
        config: dict[str, Any],
        workspace: str,
        *,
        folder: RunFolder,
        grant: Grant,
    ) -> FoundState:
        """Return a state's outputs, read with the credentials in `grant`."""
        name, place = target_of(backend, config, workspace, self._sources)
        if backend == "shadowplan":
            return FoundState(_outputs_in(self._outputs_of(name)))
        source, record = self._taken_over_from(place)
        # A token's reader can name any place, and serve any state from it. A token's recording
        # can claim any place. Only the settings can vouch for either.
        is_claimed = record is not None and Graph(self._journal).is_claimed_by_token(source)
        is_trusted = not (grant.confined or is_claimed) or self._may_read(source)
        try:
            answer = self._ask_backend(backend, config, workspace, folder, grant)
        except InputError as error:
            if record is None or not is_trusted:
                raise
            raise InputError(f"{error}. {abandoned_warning(source, is_current=False)}") from None
        if record is None or not _is_abandoned(answer, record):
            return FoundState(_outputs_in(answer.outputs), self._warning_if_pushed(answer, grant))
        if is_trusted:
            warning = abandoned_warning(source, is_current=True)
            return FoundState(_outputs_in(record.outputs), warning)
        return FoundState(_outputs_in(answer.outputs), abandoned_warning("", is_current=False))

    def _ask_backend(
        self, backend: str, config: dict[str, Any], workspace: str, folder: RunFolder, grant: Grant
    ) -> StateAnswer:
        if backend == "local":
            return StateAnswer(self._outputs_in_file(local_path(config, workspace)))
        # Most stacks read no backend, and should not pay for importing its reader.
        from shadowplan.providers.backends.reading import read_state

        root = folder.root_for(paths_among(config))
        return read_state(backend, config, workspace, in_folder(grant, root), root)

    def _taken_over_from(self, place: str) -> tuple[str, StackRecord | None]:
        """Return the managed stack whose state was kept at a place, if there is one."""
        source = Graph(self._journal).stack_at(place, self._sources.repository) if place else ""
        record = read_stack_record(self._journal, source) if source else None
        return (source, record) if record and not record.recorded else ("", None)

    def _warning_if_pushed(self, answer: StateAnswer, grant: Grant) -> str:
        """Return a warning if the state was pushed to a stack, and no tool has written it since.

        The reader keeps the backend's outputs, since a push may also be a copy that is on trial.
        """
        pushed_to = Graph(self._journal).pushed_from(answer.lineage) if answer.lineage else []
        for source in reversed(pushed_to):
            record = read_stack_record(self._journal, source)
            if record and not record.recorded and _is_abandoned(answer, record):
                is_named = not (grant.confined or record.confined) or self._may_read(source)
                return abandoned_warning(source if is_named else "", is_current=False)
        return ""

    def _may_read(self, name: str) -> bool:
        own_rules = [rule for rule in self._allowed if matches(self._stack, rule.stacks)]
        return any(matches(name, rule.read) for rule in own_rules)

    def _outputs_in_file(self, path: str) -> bytes:
        if path not in self._sources.states:
            raise InputError(
                f"The state file {path} was not read when the run was submitted. Check that it "
                "exists, that its path is known before planning, and that it lies in the "
                "repository or in allow_paths"
            )
        return self._sources.states[path]

    def _outputs_of(self, name: str) -> bytes:
        if not self._may_read(name):
            raise InputError(
                f"The workers do not let {self._stack} read the outputs of {name}. Add "
                "[[remote_states]] with `stacks` and `read` to their settings"
            )
        record = read_stack_record(self._journal, name)
        if record is None:
            raise InputError(f"There is no stack {name}. Check its name, or apply it first")
        return record.outputs


def _is_abandoned(answer: StateAnswer, record: StackRecord) -> bool:
    """Return whether this is the state that was taken over, and nothing has written to it since.

    A local file's lineage and serial are not sent with a run, so its place alone decides.
    """
    if not answer.lineage:
        return answer.serial is None
    is_newer = record.pushed_serial is not None and (answer.serial or 0) > record.pushed_serial
    return answer.lineage == record.lineage and not is_newer


def _outputs_in(stored: bytes) -> Mapping[str, Typed]:
    try:
        written = exact_json.loads(stored)
        return {name: output_from_state(output).value for name, output in written.items()}
    except (AttributeError, ValueError, RecursionError):
        raise InputError("The outputs in that state are damaged") from None
