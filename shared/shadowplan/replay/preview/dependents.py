"""Which instances depend on another, directly or not, by what their states say."""

import threading

from shadowplan.addresses import parse_address, parse_config_resource
from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id
from shadowplan.replay.records import Records, open_state


class Dependents:
    """A stack's states are read when it is first asked about. Those that cannot be opened are not
    seen."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._lock = threading.Lock()
        self._users: dict[str, dict[str, list[str]]] = {}
        self._found: dict[tuple[str, str], list[str]] = {}

    def of(self, stack: str, address: str) -> list[str]:
        resource = _resource(address)
        with self._lock:
            if (stack, resource) not in self._found:
                self._found[stack, resource] = self._walk(stack, resource)
            return self._found[stack, resource]

    def _walk(self, stack: str, resource: str) -> list[str]:
        if stack not in self._users:
            self._users[stack] = self._read(stack)
        found: set[str] = set()
        pending, seen = [resource], {resource}
        while pending:
            for address in self._users[stack].get(pending.pop(), ()):
                found.add(address)
                if (user := _resource(address)) not in seen:
                    seen.add(user)
                    pending.append(user)
        return sorted(found, key=lambda address: parse_address(address).order)

    def _read(self, stack: str) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {}
        for address, sealed in self._records.sealed_states(stack):
            try:
                current = open_state(self._records, instance_id(stack, address), sealed).current
            except (RecordError, WrongKeyError):
                continue
            for dependency in current.dependencies if current else ():
                users.setdefault(_resource(dependency), []).append(address)
        return users


def _resource(address: str) -> str:
    """Dependencies name resources, with no key of an instance or of a module."""
    return str(parse_config_resource(address))
