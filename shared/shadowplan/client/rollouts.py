"""Following a roll-out, and the report of it that callers get."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from shadowplan.client import waiting
from shadowplan.errors import NoWorkerError, UnreachableError
from shadowplan.service.operation import Line, Service
from shadowplan.service.rollouts import GetRollout, RolloutStatus
from shadowplan.wording import counted, some_of

_TICK_SECONDS = 1.0
_PAUSE_IN_OUTAGE_SECONDS = 0.2


@dataclass
class RolloutReport:
    """What a roll-out did to each stack.

    `held` and `failed` give each stack's causes. `waiting` are the stacks not reached.
    """

    applied: list[str] = field(default_factory=list)
    already: list[str] = field(default_factory=list)
    held: dict[str, list[str]] = field(default_factory=dict)
    failed: dict[str, list[str]] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    id: str = field(default="", compare=False)

    @classmethod
    def of(cls, status: RolloutStatus) -> "RolloutReport":
        return cls(
            status.applied, status.already, status.held, status.failed, status.waiting, status.id
        )

    def lines(self) -> Iterator[Line]:
        yield from _by_cause("Failed", "error", self.failed)
        yield from _by_cause("Held", "warning", self.held)
        style = "good"
        if self.failed:
            style = "error"
        elif self.held or self.waiting:
            style = "warning"
        yield (
            style,
            f"Roll-out {'stopped' if self.failed or self.waiting else 'ended'}: "
            f"{len(self.applied):,} applied, {len(self.already):,} already done, "
            f"{len(self.held):,} held, {len(self.failed):,} failed, "
            f"{len(self.waiting):,} not reached.",
        )

    def __str__(self) -> str:
        return "\n".join(text for _, text in self.lines())


def follow_rollout(service: Service, status: RolloutStatus) -> Iterator[RolloutStatus]:
    """Yield the roll-out at each change, at least once a second, and last at its end.

    NoWorkerError and InfrastructureError end only the wait: the roll-out goes on.
    """
    served_at = reached_at = time.monotonic()
    yield status
    while status.is_open:
        try:
            latest = service.call(GetRollout(status.id, _TICK_SECONDS, status.version))
        except UnreachableError:
            served_at = time.monotonic()
            if served_at - reached_at > waiting.OUTAGE_GRACE_SECONDS:
                raise
            time.sleep(_PAUSE_IN_OUTAGE_SECONDS)
            continue
        reached_at = time.monotonic()
        if not latest.unserved or latest.version != status.version:
            served_at = reached_at
        elif reached_at - served_at > waiting.WORKER_GRACE_SECONDS:
            raise NoWorkerError(latest.unserved)
        status = latest
        yield status


def _by_cause(title: str, style: str, causes_by_stack: dict[str, list[str]]) -> Iterator[Line]:
    stacks_by_cause: dict[str, list[str]] = {}
    for stack, causes in sorted(causes_by_stack.items()):
        for cause in causes:
            stacks_by_cause.setdefault(cause, []).append(stack)
    for cause, stacks in sorted(stacks_by_cause.items(), key=lambda pair: -len(pair[1])):
        yield style, f"{title}: {cause}"
        yield "plain", f"  {counted(len(stacks), 'stack')}: {some_of(stacks)}"
