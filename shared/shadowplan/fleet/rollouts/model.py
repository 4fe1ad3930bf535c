"""What a roll-out is made of. These structs are stored, so fields may be added but not changed."""

from typing import Literal

import msgspec

from shadowplan.config.merging import ProposedInputs
from shadowplan.lifecycle.jobs import Stored

# A stack is waiting, then planning, planned and applying, and ends in one of the other four.
StackStatus = Literal[
    "waiting", "planning", "planned", "applying", "applied", "already", "held", "failed"
]
# "previewed" has not been started. "interrupted" lost the embedded fleet that ran it.
Stage = Literal["previewed", "running", "ended", "cancelled", "interrupted"]


class Instructions(Stored, frozen=True, kw_only=True):
    """What a roll-out is to do. It may hold ephemeral values, so it is deleted at the end."""

    proposal: ProposedInputs | None = None  # With none, each stack applies its own files.
    canary: int = 1
    allowed: frozenset[str] = frozenset()  # Among "replace", "delete" and "forget".
    # By stack and address: the action that the preview showed, and then the updated attributes.
    shown: dict[str, dict[str, tuple[str, ...]]] = {}
    uncovered: dict[str, str] = {}  # By stack: why the preview did not cover all of it.
    by_token: bool = False


class StackEntry(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Where one stack stands in a roll-out."""

    status: StackStatus = "waiting"
    reasons: list[str] = []  # Why it is held or has failed.
    reads: list[str] = []  # The roll-out's stacks that it reads. They go first.
    only_if_behind: bool = False  # It has the files, so only its sources can give it work.
    blocked_by: str = ""  # The stack that it reads, and that was held or failed.
    run: str = ""  # Its last run. It is empty until the run of its present status is submitted.
    plan_id: str = ""
    attempts: int = 0  # How many of its plans went stale before they were applied.
    previewed_bundle: str = ""  # The files that it had when it was previewed.
    left_bundle: str = ""  # The files that it had when the roll-out gave up on it,
    left_version: str = ""  # and the `holds.standing` of its record then.


class Rollout(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A roll-out's progress. `stacks` is in the order in which they are to be taken."""

    id: str
    pattern: str
    by: str = ""
    message: str = ""
    bundle: str = ""  # The files that are rolled out.
    fleet: str = ""
    stage: Stage = "previewed"
    stacks: dict[str, StackEntry] = msgspec.field(default_factory=dict)
    # Earlier roll-outs to some of the same stacks, with their bundles. They must end first.
    after: dict[str, str] = {}
    version: int = 0  # It counts the times that this was stored.
    created: int = 0  # Milliseconds, by Redis's clock.
    updated: int = 0

    def named(self, *statuses: StackStatus) -> list[str]:
        """Return the stacks that have one of these statuses."""
        return [name for name, entry in self.stacks.items() if entry.status in statuses]
