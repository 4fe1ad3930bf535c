"""What recording adds to a `tofu apply`, timed side by side: `python -m tests.bench.recording`.

Each round applies the same new resources twice, once with and once without the recorder, and the
order alternates. A recorded time runs until the journal is written and the command has ended.
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.estate import Estate
from tests.support.redis_server import RedisServer

# No two are alike, so that each call has to be matched to its own instance.
SOURCE = """
    resource "random_string" "s" {{
      count   = {count}
      length  = 12
      keepers = {{ number = count.index }}
    }}
"""


def measure(resources=1000, rounds=5, *, embedded=False, quiet_providers=False):
    """Medians and ranges, in seconds. `quiet_providers` turns off their logs for plain tofu too."""
    with tempfile.TemporaryDirectory() as root, RedisServer(Path(root, "redis")) as redis:
        estate = Estate(Path(root, "estate"), redis.url).init(SOURCE.format(count=resources))
        if embedded:
            del estate.env["SHADOWPLAN_JOURNAL_URL"], estate.env["SHADOWPLAN_KEY"]
        if quiet_providers:
            logs = ("SDK", "SDK_PROTO", "SDK_FRAMEWORK", "PROVIDER_RANDOM")
            estate.env |= {f"TF_LOG_{log}": "off" for log in logs}
        apply = ("apply", "-auto-approve")
        commands = {"plain": [estate.tool.binary, *apply], "recorded": estate.command(*apply)}
        samples = {name: [] for name in commands}
        for turn in range(rounds):
            for name in sorted(commands, reverse=turn % 2 == 1):
                redis.client.flushall()
                shutil.rmtree(estate.folder / ".shadowplan", ignore_errors=True)
                (estate.folder / "terraform.tfstate").unlink(missing_ok=True)
                samples[name].append(_timed(commands[name], estate))
                if name == "recorded":
                    assert len(estate.objects()) == resources
        estate.close()
    figures = {
        name: {"wall": _summary(wall for wall, _ in each), "cpu": _summary(cpu for _, cpu in each)}
        for name, each in samples.items()
    }
    plain, recorded = figures["plain"], figures["recorded"]
    added = {what: round(recorded[what]["median"] / plain[what]["median"] - 1, 3) for what in plain}
    return {"resources": resources, "rounds": rounds, **figures, "added": added}


def _timed(command, estate):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, used = time.perf_counter(), cpu()
    done = subprocess.run(command, cwd=estate.folder, env=estate.env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b""), done.stderr
    return time.perf_counter() - wall, cpu() - used


def _summary(seconds):
    values = [round(one, 2) for one in seconds]
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resources", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--quiet-providers", action="store_true")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
