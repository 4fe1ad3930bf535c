"""A stack's reads of other states: where each looks, what it uses, and what it saw there.

These structs are stored, so fields may be added but not changed. They hold digests of outputs, and
never a value.
"""

import hashlib
import posixpath
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from shadowplan.addresses import parse_address
from shadowplan.config.inputs import Sources
from shadowplan.config.repository import RepositoryId
from shadowplan.lifecycle.jobs import Stored, StoredObject
from shadowplan.providers.backends.places import local_path, place_of
from shadowplan.values import exact_json

if TYPE_CHECKING:
    from shadowplan.config.model import Config

# These places are paths from the top of a repository, so they mean nothing in another one.
IN_REPOSITORY, UNIT = "repository:", "unit:"

_OUR_API = re.compile(r"https?://.*/api/v1/stacks/([^/]+)/tfstate")


class Read(Stored, frozen=True, kw_only=True):
    """One `terraform_remote_state` instance, or one `dependency` block of a Terragrunt unit."""

    address: str
    stack: str = ""  # The stack that it names. Otherwise it has a place.
    place: str = ""
    uses: tuple[str, ...] | None = None  # The outputs that are used. None means that any may be.
    seen: dict[str, str] = {}  # By output: a digest of the value that the reader has applied.
    defaults: dict[str, str] = {}  # Likewise, for the values of its `defaults`.
    unseen: bool = False  # What the reader applied is not known, so it is never taken to be behind.
    # What the journal had for a recorded source then, if that was not what its backend answered.
    recorded_then: dict[str, str] | None = None
    # Whether the reader is known to be able to see the source. Whoever sends files or recordings
    # by token can name any place, so the journal must not answer a read that is not proven.
    proven: bool = False
    # The one stack that a token's read was proven for. Its place may lead to another stack later.
    proven_for: str = ""

    @property
    def is_remote(self) -> bool:
        """Whether its place is a backend that is asked anew for each read."""
        return "://" in self.place

    def is_using(self, output: str) -> bool:
        return self.uses is None or output in self.uses

    def changed(self, current: Mapping[str, str]) -> list[str]:
        """Return the outputs in use that the reader has yet to apply, given their digests now."""
        if self.unseen:
            return []
        now = self.defaults | dict(current)
        changed = []
        for name in sorted(now.keys() | self.seen.keys()):
            is_old_news = self.recorded_then is not None and self.recorded_then.get(
                name
            ) == current.get(name)
            if self.is_using(name) and now.get(name) != self.seen.get(name) and not is_old_news:
                changed.append(name)
        return changed


class StackLinks(Stored, frozen=True, kw_only=True):
    """What a stack reads, and the places at which others find it."""

    reads: tuple[Read, ...] = ()
    place: str = ""  # The backend that it was recorded from. It is kept after a take-over.
    unit: str = ""  # Its place as a Terragrunt unit.
    repository: RepositoryId | None = None
    # Only a token has said that `place` is this stack's, and the server cannot check that.
    place_by_token: bool = False
    recorder_stacks: tuple[str, ...] = ()  # The patterns of the token that last recorded it.


def is_read_address(address: str) -> bool:
    """Return whether an address is that of a `terraform_remote_state`."""
    from shadowplan.config.remote_outputs import REMOTE_STATE, is_remote_state

    return f"data.{REMOTE_STATE}." in address and is_remote_state(parse_address(address).config)


def reads_in(
    objects: Mapping[str, StoredObject | None], config: "Config | None", sources: Sources
) -> list[Read]:
    """Return a read for each `terraform_remote_state` among these objects, which are by address.

    Without a `config`, any output may be in use.
    """
    from shadowplan.config.remote_outputs import outputs_used

    reads = []
    for written, stored in sorted(objects.items()):
        if stored is None or not stored.attributes or not is_read_address(written):
            continue
        address = parse_address(written)
        attributes = exact_json.loads(stored.attributes)
        settings, workspace = _members(attributes.get("config")), attributes.get("workspace")
        stack, place = target_of(attributes.get("backend"), settings, workspace, sources)
        if stack or place:
            reads.append(
                Read(
                    address=written,
                    stack=stack,
                    place=place,
                    uses=outputs_used(config, address.config) if config else None,
                    seen=_digests(_members(attributes.get("outputs"))),
                    defaults=_digests(_members(attributes.get("defaults"))),
                )
            )
    return reads


def target_of(
    backend: object, settings: Mapping[str, Any], workspace: object, sources: Sources
) -> tuple[str, str]:
    """Return the stack that a backend's settings name, or else their place. Both may be empty."""
    workspace = workspace if isinstance(workspace, str) and workspace else "default"
    if backend == "shadowplan":
        name = settings.get("stack")
        if not isinstance(name, str):
            return "", ""
        return name if workspace == "default" else f"{name}@{workspace}", ""
    if backend == "local" and sources.repository:
        path = local_path(settings, workspace)
        if not posixpath.isabs(path):
            return "", IN_REPOSITORY + posixpath.normpath(posixpath.join(sources.root, path))
    place = place_of(str(backend), settings, workspace, folder=sources.cwd)
    if ours := _OUR_API.fullmatch(place):
        return unquote(ours[1]), ""
    return "", place


def output_digests(outputs: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest of each output, given as a state file has them."""
    return _digests({name: output.get("value") for name, output in outputs.items()})


def _members(dynamic: object) -> Mapping[str, Any]:
    """Return the members of an attribute of any type, which state wraps with that type."""
    value = dynamic.get("value") if isinstance(dynamic, dict) else None
    return value if isinstance(value, dict) else {}


def _digests(values: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest of each value. A null one is left out, as it is from a state file."""
    return {
        name: hashlib.sha256(ascii(_canonical(value)).encode()).hexdigest()[:24]
        for name, value in values.items()
        if value is not None
    }


def _canonical(value: object) -> object:
    """Return a form that is equal for equal values, whichever tool wrote them."""
    if isinstance(value, dict):
        return tuple((key, _canonical(value[key])) for key in sorted(value))
    if isinstance(value, list):
        return [_canonical(element) for element in value]
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 1000:
        numerator, denominator = value.as_integer_ratio()
        return numerator if denominator == 1 else f"{numerator}/{denominator}".encode()
    return value
