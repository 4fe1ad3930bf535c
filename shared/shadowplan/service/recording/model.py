"""A run of terraform or tofu, as the recorder hands it in.

The recorder may have no key. So this still holds credentials and write-only values, and the service
puts digests in their place before it stores anything. It is never stored itself.
"""

import msgspec

from shadowplan.addresses import ProviderRef, parse_address
from shadowplan.errors import InputError
from shadowplan.lifecycle.jobs import StoredObject, Subject
from shadowplan.records.events import JobEvent
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path


class RecordedSetup(msgspec.Struct, frozen=True, kw_only=True):
    """What the tool configured a provider with. `sensitive` must be left out of the journal."""

    source: str
    version: str
    build: str
    schema: Schema
    config: bytes
    sensitive: tuple[Path, ...] = ()


class RecordedStep(msgspec.Struct, frozen=True, kw_only=True):
    """One job. Its event has no run, effect, schema or provider setup yet."""

    event: JobEvent
    slot: str
    setup: int | None = None  # A position in the run's `setups`.
    objects: dict[str, StoredObject | None] = {}  # What it changed in state, by slot.
    faithful: bool = True  # Its config is the one that was written, and is wholly known.


class RecordedInstance(msgspec.Struct, kw_only=True):
    subject: Subject
    provider: ProviderRef
    schema: int  # A position in the run's `schemas`.
    objects: dict[str, StoredObject] = {}  # As the tool has them now, by slot.
    steps: list[RecordedStep] = []
    was_planned: bool = False  # The tool read or planned it.
    builtin_setup: int | None = None  # For one that the tool answers itself, and has no steps.


class RecordedRun(msgspec.Struct, frozen=True, kw_only=True):
    instances: list[RecordedInstance]
    schemas: list[Schema]
    setups: list[RecordedSetup]
    versions: dict[str, str]  # By provider source.
    unwatched: list[str]  # The addresses whose providers did not go through the recorder.
    objects_before: dict[str, dict[str, StoredObject]]  # By address, and then by slot.
    serial_before: int
    serial: int
    lineage: str
    is_empty: bool  # The tool's state holds no instance now.
    outputs: bytes
    wrote_state: bool
    targeted: bool
    changes_nothing: bool  # It made a plan, and that changes no instance and no output.

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)


def unpack_run(packed: bytes) -> RecordedRun:
    """Read a recording, which may come from anyone who has a token."""
    try:
        # An extension could cite any blob of the journal, and a recording has none.
        run = msgspec.msgpack.decode(packed, type=RecordedRun, ext_hook=_refuse_extension)
        _check(run)
    except (InputError, ValueError, RecursionError, msgspec.MsgspecError):
        raise InputError(
            "This is not a recording that this server can read. Record with the server's version "
            "of shadowplan."
        ) from None
    return run


def _refuse_extension(code: int, data: memoryview) -> None:
    raise ValueError


def _check(run: RecordedRun) -> None:
    setups = (None, *range(len(run.setups)))
    # What is stored here is read again for other callers, such as those who list the stacks.
    for output in msgspec.json.decode(run.outputs, type=dict[str, dict[str, msgspec.Raw]]).values():
        if "value" not in output:
            raise ValueError
    for instance in run.instances:
        parse_address(instance.subject.address)
        if instance.schema not in range(len(run.schemas)) or instance.builtin_setup not in setups:
            raise ValueError
        if any(step.setup not in setups for step in instance.steps):
            raise ValueError
