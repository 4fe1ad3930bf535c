"""The files that a resource's provider is given by path.

Some providers read such a file while they plan, as for an archive, an upload or a container's
build. The resource can then change with the file, though its config stays the same.
"""

from collections.abc import Collection

from shadowplan.addresses import parse_config_resource
from shadowplan.config.bundle import BundleFiles, is_above_root, levels_up, within
from shadowplan.config.provider_paths import GivenPath, has_path_arguments, paths_in
from shadowplan.replay.preview.scratch import MOST_LEVELS_UP
from shadowplan.replay.preview.side import PreviewedStack
from shadowplan.values import exact_json

ABSOLUTE_PATH = "a file changes that it reads, and it has a path that leads out of the proposal"

# These read their `source` only when they are created.
_COPYING_TYPES = ("local_file", "local_sensitive_file")


class NamedFiles:
    """Answers for the instances in one stack's state, by their addresses there."""

    def __init__(self, stack: PreviewedStack) -> None:
        self._stack = stack
        sources = stack.candidate.sources
        self._files = BundleFiles(stack.candidate.config.bundle, sources.cwd, sources.home)
        self._paths: dict[str, list[GivenPath]] = {}

    def names_any(self, address: str) -> bool:
        return any(path.role for path in self._paths_of(address))

    def reads_any(self, address: str, places: Collection[str]) -> bool:
        """Return whether a resource is given one of these files, or a folder that holds one."""
        if not places:
            return False
        for path in self._paths_of(address):
            if path.role not in ("read", "maybe"):
                continue
            place = self._files.place(path.place)
            if place in places:
                return True
            # Such a name as `path` more often belongs to an API, where "/" means something else.
            is_folder = path.role == "read" or (path.is_relative and not is_above_root(place))
            if is_folder and within(place, places, self._files.cwd):
                return True
        return False

    def leads_out(self, address: str) -> bool:
        """Return whether its provider would read or write outside a copy of the proposal."""
        for path in self._paths_of(address):
            is_outside = not path.is_relative or levels_up(path.place) > MOST_LEVELS_UP
            is_ours = self._files.place(path.place) in self._files.bundle.files
            if is_outside and (path.role in ("read", "write") or is_ours):
                return True
        return False

    def place_of(self, path: str) -> str:
        return self._files.place(path)

    def _paths_of(self, address: str) -> list[GivenPath]:
        if address not in self._paths:
            self._paths[address] = self._find_paths(address)
        return self._paths[address]

    def _find_paths(self, address: str) -> list[GivenPath]:
        state, block = self._stack.states[address], parse_config_resource(address)
        if block.mode != "managed" or block.type in _COPYING_TYPES:
            return []
        if not (state.applied and state.current and state.current.attributes):
            return []
        schema = self._stack.context.records.schema(state.applied.schema)
        if not has_path_arguments(schema, block.mode, block.type):
            return []
        attributes = exact_json.loads(state.current.attributes)
        return list(paths_in(attributes, schema.block, block.mode, block.type))
