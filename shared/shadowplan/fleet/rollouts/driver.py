"""A worker's share in the roll-outs that are running. They go on when their caller has gone."""

import logging
from collections.abc import Callable

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.rollouts.store import RolloutStore
from shadowplan.fleet.rollouts.waves import LostRace, Waves, end_rollout

_LONGEST_LEASE_SECONDS = 10

log = logging.getLogger(__name__)


class RolloutDriver:
    """Moves open roll-outs on.

    `is_gone` tells whether a fleet will never serve its queues again.
    """

    def __init__(self, claims: Claims, fleet: str, is_gone: Callable[[str], bool]) -> None:
        self._claims = claims
        self._store = RolloutStore(claims.journal)
        self._fleet = fleet
        self._is_gone = is_gone
        self._lease_seconds = min(_LONGEST_LEASE_SECONDS, claims.lease_seconds)
        self._fleets: dict[str, str] = {}  # By roll-out.
        self._driven: dict[str, Waves] = {}

    def advance_all(self) -> bool:
        """Move on each roll-out that no other worker drives. Return whether there is any."""
        versions = self._store.open_versions()
        self._fleets = {key: fleet for key, fleet in self._fleets.items() if key in versions}
        driven, self._driven = self._driven, {}
        for rollout_id, version in versions.items():
            waves = driven.get(rollout_id)
            try:
                if not self._may_drive(rollout_id):
                    continue
                if waves is None or waves.rollout.version != version:
                    waves = self._load(rollout_id)
                if waves:
                    waves.advance()
                    self._driven[rollout_id] = waves
            except LostRace:
                continue
            except (RecordError, WrongKeyError) as error:
                log.warning("%s cannot go on: %s", rollout_id, error)
                self._interrupt(rollout_id)
        return bool(self._driven)

    def hand_over(self) -> None:
        """Let other workers take this one's roll-outs at once."""
        while self._driven:
            self._store.release_lease(self._driven.popitem()[0])

    def _may_drive(self, rollout_id: str) -> bool:
        if rollout_id not in self._fleets:
            rollout = self._store.find(rollout_id)
            self._fleets[rollout_id] = rollout.fleet if rollout else self._fleet
        fleet = self._fleets[rollout_id]
        if fleet == self._fleet:
            return self._store.take_lease(rollout_id, self._claims.worker, self._lease_seconds)
        if self._is_gone(fleet):
            self._interrupt(rollout_id)
        return False

    def _load(self, rollout_id: str) -> Waves | None:
        rollout = self._store.find(rollout_id)
        if rollout is None or rollout.stage != "running":
            return None
        return Waves(self._claims, rollout, self._store.instructions(rollout_id))

    def _interrupt(self, rollout_id: str) -> None:
        try:
            rollout = self._store.find(rollout_id)
            if rollout and rollout.stage == "running":
                end_rollout(self._claims.journal, rollout, "interrupted")
                self._store.save(rollout)
        except (RecordError, WrongKeyError):
            pass  # A worker that has the key will see to it.
