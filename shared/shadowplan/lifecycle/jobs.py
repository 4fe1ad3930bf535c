"""What goes into the engine and what comes out.

A job holds everything that decides its calls, so that a shadow can run it again from the record.
These structs are stored in the journal, so a field may be added but never renamed or retyped.
"""

from functools import lru_cache
from typing import Literal

import msgspec
from msgspec.structs import force_setattr

from shadowplan.addresses import Mode
from shadowplan.values.codec import NULL
from shadowplan.values.types import Path, Step

Action = Literal[
    "no-op", "create", "read", "update", "delete", "delete-create", "create-delete", "forget"
]
REPLACEMENTS = ("delete-create", "create-delete")

# A state file tells attributes from keys, and must be written without a schema at hand.
StatePath = tuple[tuple[Literal["get_attr", "index"], Step], ...]

_FEW = 16


class Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The base of all that is stored."""


class Marked(Stored, frozen=True, kw_only=True):
    """A value in its msgpack form, with its sensitive paths in `path_order`."""

    value: bytes = NULL
    sensitive: tuple[Path, ...] = ()


class StoredObject(Stored, frozen=True, kw_only=True):
    """One remote object, or a data source's answer, as a state file holds it."""

    attributes: bytes = b""  # JSON
    flatmap: dict[str, str] | None = None
    schema_version: int = 0
    private: bytes = b""
    identity: bytes = b""  # JSON
    identity_version: int = 0
    sensitive: tuple[StatePath, ...] = ()
    tainted: bool = False
    dependencies: tuple[str, ...] = ()
    create_before_destroy: bool = False
    build: str = ""  # The provider build that wrote it; empty if another tool did.
    extra: bytes = b""  # JSON of the state file's fields that mean nothing here.

    def __post_init__(self) -> None:
        if len(self.dependencies) > _FEW:
            force_setattr(self, "dependencies", _shared(self.dependencies))


@lru_cache(maxsize=64)
def _shared(dependencies: tuple[str, ...]) -> tuple[str, ...]:
    """Return an equal tuple that is already in memory, if there is one.

    Every object that depends on one hub has the same long list of all that lies behind it.
    """
    return dependencies


class Subject(Stored, frozen=True, kw_only=True):
    """The instance that a job is about, and the provider build that serves it."""

    stack: str
    address: str
    type: str
    mode: Mode = "managed"
    source: str
    version: str
    build: str


class Lifecycle(Stored, frozen=True, kw_only=True):
    ignore_changes: tuple[str, ...] = ()
    ignore_all: bool = False
    create_before_destroy: bool = False
    prevent_destroy: bool = False


class Provisioning(Stored, frozen=True, kw_only=True):
    """One provisioner block. `config` is the msgpack of a dynamic value holding an object."""

    name: str
    config: bytes
    sensitive: bool = False
    continue_on_failure: bool = False
    ephemeral: bool = False  # Then the journal has digests in place of its values.
    # If set, it is validated only by a plan that creates, or destroys, the object.
    only_if_run: Literal["", "create", "destroy"] = ""


class Diagnostic(Stored, frozen=True, kw_only=True):
    severity: Literal["error", "warning"] = "error"
    summary: str
    detail: str = ""
    path: Path = ()
    origin: Literal["provider", "input", "veto"] = "provider"
    # A provisioner's detail is our own reason on one line, and then its command and its output.
    code: Literal["", "provisioner"] = ""


class Customization(Stored, frozen=True, kw_only=True):
    """What one customizer or policy did to a plan. Shown to people, never compared."""

    by: str
    method: str
    path: Path


class Change(Stored, frozen=True, kw_only=True):
    action: Action
    reason: str = ""  # The plan JSON's action_reason.
    before: Marked = Marked()
    after: Marked = Marked()
    replace_paths: tuple[Path, ...] = ()
    private: bytes = b""
    identity: bytes = b""  # msgpack
    customizations: tuple[Customization, ...] = ()
    importing: str = ""  # The id of an object that enters the state with this change.
    importing_by_identity: bool = False  # Then `importing` is the JSON of its identity.

    @property
    def has_edited_values(self) -> bool:
        return any(edit.method not in ("force_new", "replace_on") for edit in self.customizations)


class StoredAs(Stored, frozen=True, kw_only=True):
    """The resource type and provider that an object was written by, before a move."""

    type: str
    source: str


class Job(Stored, frozen=True, kw_only=True, tag_field="operation"):
    subject: Subject
    stored: StoredObject | None = None
    deposed: str = ""  # Set when `stored` is a deposed object.
    provider_meta: bytes = b""  # msgpack of its module's block for this provider.


class DiffJob(Job, frozen=True, kw_only=True, tag="diff"):
    """Plan a change. No config means a destroy. For a data source, read it or defer the read."""

    config: Marked | None = None
    lifecycle: Lifecycle = Lifecycle()
    refresh: bool = True
    replace_reason: str = ""  # Forces a replacement: replace_by_request or replace_by_triggers.
    delete_reason: str = ""
    dependency_pending: bool = False
    validated: bool = False  # This run has validated an equal config, with no diagnostic.
    provisioners: tuple[Provisioning, ...] = ()  # Only validated.
    hooks: bool = False
    stored_as: StoredAs | None = None  # `stored` is of another type, and the provider converts it.
    import_id: str = ""  # With no stored object: import this one, and plan from it.
    import_by_identity: bool = False  # Then `import_id` is the JSON of the object's identity.
    forget: bool = False  # With no config: drop the object from the state, and leave it be.


class ApplyJob(Job, frozen=True, kw_only=True, tag="apply"):
    """Carry out one step of a saved change. `stored` is the object as the plan refreshed it.

    A replacement is a delete job and a create job; a delete that has a `config` first checks that
    the create still plans as it did. Two steps make no call: "keep" stores the object as the plan
    refreshed, imported or moved it, and "forget" drops it from the state.
    """

    step: Literal["create", "update", "delete", "read", "keep", "forget"]
    change: Change
    config: Marked | None = None
    lifecycle: Lifecycle = Lifecycle()
    dependencies: tuple[str, ...] = ()
    validated: bool = False  # The diff job validated this very config.
    recovering: bool = False  # An earlier attempt was interrupted: refresh and plan again.
    unprovisioned: bool = False  # Store the new object tainted, until a ProvisionJob clears it.
    provisioners: tuple[Provisioning, ...] = ()  # Run before a delete.
    replan: bool = False  # Before a delete, plan its whole replacement again, for the rules.
    hooks: bool = False


class ProvisionJob(Job, frozen=True, kw_only=True, tag="provision"):
    """Run a new object's provisioners, and clear its taint if they succeed."""

    provisioners: tuple[Provisioning, ...]


class RefreshJob(Job, frozen=True, kw_only=True, tag="refresh"):
    """Read an object, or a data source with its last config, again.

    With `replan`, the object is then planned against `config`, to learn whether drift matters.
    """

    config: Marked | None = None
    lifecycle: Lifecycle = Lifecycle()
    replan: bool = False


class ImportJob(Job, frozen=True, kw_only=True, tag="import"):
    id: str
    config: Marked | None = None
    lifecycle: Lifecycle = Lifecycle()
    dependencies: tuple[str, ...] = ()


AnyJob = DiffJob | ApplyJob | ProvisionJob | RefreshJob | ImportJob


class Result(Stored, frozen=True, kw_only=True):
    """What a job came to.

    `object` is the job's object as it now stands, even after an error, or None if there is none.
    For a diff it is the refreshed object, or the data source's answer. A failed create that
    returned nothing has None, whatever `stored` was.
    """

    object: StoredObject | None = None
    change: Change | None = None
    drift: Change | None = None  # An update or a delete, from the stored object to the one read.
    diagnostics: tuple[Diagnostic, ...] = ()
    output: str = ""  # What its provisioners printed.

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.severity == "error"]
