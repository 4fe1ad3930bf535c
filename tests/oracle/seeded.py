"""What the runs that hold generated previews against tofu have in common."""

import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.support import forking
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer


class Outcome(NamedTuple):
    """`verdict` starts with "agrees", or is not covered, miss, false alarm, leak or command failed.

    `is_notable` marks the seeds that are counted apart, to show that the run tries something.
    """

    verdict: str
    is_notable: bool
    story: str


def changes_in(json_lines):
    """Return the action by address, from what `tofu plan -json` or `tofu apply -json` printed."""
    changes = {}
    for message in map(json.loads, json_lines.splitlines()):
        if message["type"] == "planned_change":
            changes[message["change"]["resource"]["addr"]] = message["change"]["action"]
        for name, output in message.get("outputs", {}).items():
            if output.get("action", "noop") != "noop":
                changes[f"output.{name}"] = "output"
    return {name: kind for name, kind in changes.items() if kind not in ("noop", "move", "read")}


def try_seeds(try_seed, seeds, notable, settings=""):
    """Try each seed on one fleet, print those that go wrong, and return the counts by verdict."""
    forking.install()
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "redis")) as server:
        fleet = Fleet(Path(folder, "ci"), server.url)
        try:
            fleet.write(settings, "shadowplan.toml")
            fleet.worker()
            for done, seed in enumerate(seeds, 1):
                try:
                    outcome = try_seed(fleet, seed)
                except AssertionError as error:
                    outcome = Outcome("command failed", False, f"seed {seed}: {error}")
                counts[outcome.verdict] += 1
                counts[notable] += outcome.is_notable
                if not outcome.verdict.startswith("agrees"):
                    print(f"{outcome.verdict}: {outcome.story}", flush=True)
                if done % 25 == 0 or done == len(seeds):
                    print(f"{done} seeds: {dict(counts)}", flush=True)
        finally:
            fleet.close()
    return counts
