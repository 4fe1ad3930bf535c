"""Telling an operator what fills Redis, and which runs are worth dropping."""

import heapq
from typing import NamedTuple

from shadowplan.errors import WrongKeyError
from shadowplan.fleet.queue.model import Progress
from shadowplan.fleet.queue.store import Runs
from shadowplan.journal.store import Journal
from shadowplan.journal.usage import usage_by_kind, usage_by_run

_RUNS_NAMED = 10
_WORTH_NAMING_BYTES = 1_000_000


class Usage(NamedTuple):
    """Sizes in bytes, the largest first."""

    kinds: list[tuple[str, int]]
    largest_runs: list[tuple[Progress, int]]


def measure_usage(journal: Journal) -> Usage:
    ended = {run.id: run for run in Runs(journal).listed("ended")}
    try:
        sizes = dict(usage_by_run(journal, list(ended)))
    except WrongKeyError:
        sizes = {}  # Retention has already said which key is missing.
    largest = heapq.nlargest(_RUNS_NAMED, sizes.items(), key=lambda sized: sized[1])
    named = [(ended[run], size) for run, size in largest if size >= _WORTH_NAMING_BYTES]
    return Usage(usage_by_kind(journal), named)
