"""What each piece of a worker's tuning is worth. One that gains only noise should go."""

import sys
from collections import defaultdict
from pathlib import Path

from tests.bench.measuring import Figure, durable_fleet, ratios, strings, timed, warm_up

_PIECES = ("nothing", "one core", "batch scheduling")
_WORKER = [sys.executable, "-P", Path(__file__).with_name("untuned_worker.py")]


def _work(fleet):
    runs = [fleet.client.apply(strings(1), stack=f"small-{n}") for n in range(150)]
    for run in [*runs, fleet.client.apply(strings(1000), stack="wide")]:
        run.wait()


def tuning(rounds):
    took = defaultdict(list)
    for _ in range(rounds):
        for piece in ("", *_PIECES):
            with durable_fleet() as fleet:
                fleet.worker(command=_WORKER, env={"WITHOUT": piece})
                warm_up(fleet)
                took[piece].append(timed(_work, fleet))
    for piece in _PIECES:
        yield Figure(f"Time without {piece}", ratios(took[piece], took[""]))
