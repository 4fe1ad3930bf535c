"""The files that a recorded stack's `local_file` resources have written.

A managed stack's jobs store what they write. A tool writes on its own disk, so here the content
comes from state.
"""

import base64
import posixpath
from collections.abc import Mapping
from typing import Any

from shadowplan.addresses import parse_address
from shadowplan.config.bundle import Bundle, BundleFiles
from shadowplan.config.written_files import FileChange, as_bundle
from shadowplan.records.events import InstanceState
from shadowplan.values import exact_json

_WRITING_TYPES = ("local_file", "local_sensitive_file")
_USUAL_UMASK = 0o022


def written_by_tool(states: Mapping[str, InstanceState], files: BundleFiles) -> Bundle | None:
    """Return those files as changes to the stack's own `files`, or None if there are none."""
    changes = {}
    for text, state in states.items():
        if "local_" not in text or state.current is None:
            continue
        address = parse_address(text)
        if address.mode != "managed" or address.type not in _WRITING_TYPES:
            continue
        attributes = exact_json.loads(state.current.attributes)
        place, data = files.place(attributes["filename"]), _content(attributes)
        if data is not None and not posixpath.isabs(place):
            mode = int(attributes.get("file_permission") or "777", 8) & ~_USUAL_UMASK
            changes[place] = FileChange(data, mode, files.bundle.digests.get(place, ""))
    return as_bundle(changes) if changes else None


def _content(attributes: Mapping[str, Any]) -> bytes | None:
    """Return a file's content. State does not have that of a file that is copied from `source`."""
    if attributes.get("content_base64") is not None:
        return base64.b64decode(attributes["content_base64"])
    for name in ("content", "sensitive_content"):
        if attributes.get(name) is not None:
            return str(attributes[name]).encode()
    return None
