"""What one of a run's own steps reads of its run and its stack, each part only once.

The parts that are small come with the step's claim, which for a small run is all of them. Any other
part is read when it is first used.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

from shadowplan.fleet.queue.model import partition_in
from shadowplan.fleet.queue.store import ANSWER, Runs, decode_gates
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.planning.model import Gate, Planned
from shadowplan.records.events import InstanceState

Part = Literal["planned", "states", "heads", "gates", "answers", "drift"]

# The name of each part that came with a claim, with its fields and values in turn.
ReadAhead = Sequence[tuple[bytes, Sequence[bytes]]]

_PAGE = 1000


class Snapshot:
    """What one step reads of its stack's state and its plan.

    `plan_run` is the run whose jobs made the plan, which is `run` unless that was saved.
    """

    def __init__(
        self, runs: Runs, stack: str, run: str, plan_run: str, read_ahead: ReadAhead = ()
    ) -> None:
        self._journal = runs.journal
        self._stack, self._run, self._plan_run = stack, run, plan_run
        self._whole_parts = {
            name.decode(): dict(zip(flat[::2], flat[1::2], strict=True))
            for name, flat in read_ahead
        }

    @property
    def has_planned(self) -> bool:
        """Whether every job's plan has been read already."""
        return "planned" in vars(self)

    @cached_property
    def planned(self) -> dict[str, Planned]:
        return {
            job.decode(): self._journal.keyring.open(sealed, self._plan_run, Planned)
            for job, sealed in self._fields("planned")
            if not job.startswith(b"keys:")  # Format 1 has those too.
        }

    @cached_property
    def states(self) -> dict[str, InstanceState]:
        return {
            address.decode(): self._journal.open_state(self._stack, address.decode(), sealed)
            for address, sealed in self._fields("states")
        }

    @cached_property
    def gates(self) -> list[Gate]:
        return decode_gates(dict(self._fields("gates")))

    @cached_property
    def answers(self) -> dict[str, str]:
        """The run's answers so far, without any that the step itself is the first to ask for."""
        return dict(
            self._journal.keyring.open(sealed, self._run, tuple[str, str])
            for field, sealed in self._fields("answers")
            if field.startswith(ANSWER.encode())
        )

    @cached_property
    def packed_drift(self) -> dict[bytes, bytes]:
        return dict(self._fields("drift"))

    def head_numbers(self, addresses: Sequence[str]) -> list[int]:
        """Return the number of each instance's last event, or 0 if it has none."""
        heads = self._whole_parts.get("heads")
        if heads is None:  # A large stack has far more heads than a run needs.
            return self._journal.head_numbers(self._stack, addresses)
        return [int(heads.get(address.encode(), 0)) for address in addresses]

    def _fields(self, part: Part) -> Iterator[tuple[bytes, bytes]]:
        """Yield the fields of a part's hash. One may come twice."""
        if part in self._whole_parts:
            yield from self._whole_parts[part].items()
        else:
            key, pattern = self._place(part)
            yield from redis_of(self._journal).hscan_iter(key, pattern, _PAGE)

    def _place(self, part: Part) -> tuple[str, str | None]:
        """Return the key of a part's hash, and the pattern of its fields if it shares the hash."""
        of_stack, of_run = partition_of(self._stack), partition_in(self._run)
        keys = {
            "planned": partition_in(self._plan_run).run(self._plan_run, "results"),
            "states": of_stack.states(self._stack),
            "heads": of_stack.heads(self._stack),
            "gates": of_run.run(self._run, "gates"),
            "answers": of_run.run_secrets(self._run),
            "drift": of_stack.drift(self._stack),
        }
        return keys[part], f"{ANSWER}*" if part == "answers" else None
