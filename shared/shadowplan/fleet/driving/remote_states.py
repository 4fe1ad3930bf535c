"""What `terraform_remote_state` may read."""

from collections.abc import Mapping, Sequence
from typing import Any

from shadowplan.config.inputs import Sources, state_path
from shadowplan.errors import InputError
from shadowplan.formats.state_file import output_from_state
from shadowplan.journal.stacks import read_stack_record
from shadowplan.journal.store import Journal
from shadowplan.settings import RemoteState
from shadowplan.values import exact_json
from shadowplan.values.globs import matches
from shadowplan.values.wire_value import Typed


class RemoteStates:
    def __init__(
        self, journal: Journal, stack: str, sources: Sources, allowed: Sequence[RemoteState]
    ) -> None:
        self._journal = journal
        self._stack = stack
        self._sources = sources
        self._allowed = allowed

    def outputs(self, backend: str, config: dict[str, Any], workspace: str) -> Mapping[str, Typed]:
        if backend == "local":
            stored = self._of_file(state_path(config, workspace))
        else:
            stored = self._of_stack(
                config["stack"] + ("" if workspace == "default" else f"@{workspace}")
            )
        outputs = {name: output_from_state(one) for name, one in exact_json.loads(stored).items()}
        return {
            name: Typed(one.value.type, one.value.value, frozenset([()] if one.sensitive else []))
            for name, one in outputs.items()
        }

    def _of_file(self, path: str) -> bytes:
        if path not in self._sources.states:
            raise InputError(
                f"The state file {path} was not read when the run was submitted. Check that it "
                "exists, that its path is known before planning, and that allow_paths has it"
            )
        return self._sources.states[path]

    def _of_stack(self, name: str) -> bytes:
        if not any(matches(self._stack, a.stacks) and matches(name, a.read) for a in self._allowed):
            raise InputError(
                f"The workers do not let {self._stack} read the outputs of {name}. Add "
                "[[remote_states]] with `stacks` and `read` to their settings"
            )
        record = read_stack_record(self._journal, name)
        if record is None:
            raise InputError(f"There is no stack {name}. Check its name, or apply it first")
        return record.outputs
