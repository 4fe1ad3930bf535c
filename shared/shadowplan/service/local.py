"""The service in a process that holds the key, and reaches Redis itself."""

from pathlib import Path

from shadowplan.service.backend import Backend
from shadowplan.service.operation import Answer, Caller, Operation
from shadowplan.service.rights import authorize
from shadowplan.service.uploads import complete_files


class LocalService:
    """Answers the operations of one caller. Any number of these can share a backend."""

    def __init__(self, backend: Backend, caller: Caller | None = None) -> None:
        self.backend = backend
        self.caller = caller or Caller.key_holder()

    def call(self, operation: Operation[Answer]) -> Answer:
        with self.backend.reaching():
            authorize(operation, self.backend, self.caller)
            if not self.caller.has_key:
                complete_files(operation, self.backend, self.caller)
            return operation.perform(self.backend, self.caller)

    def embedded_stack_name(self, given: str | None, path: Path, suffix: str) -> str | None:
        if not self.backend.settings.embedded:
            return None
        return self.backend.embedded_stack_name(given, path, suffix)

    def runs_outlive_caller(self) -> bool:
        return not self.backend.fleet()

    def close(self, *, wait: bool = True) -> None:
        self.backend.close(wait=wait)
