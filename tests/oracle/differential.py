"""`python -m tests.oracle.differential 500` puts that many seeded sequences to tofu and to us."""

import argparse
import hashlib
import json
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.oracle import modular, sequences
from tests.oracle.comparing import Comparison
from tests.oracle.sides import OurSide, TofuSide
from tests.support.replayed import replay_runs


def tofu_outcomes(tofu, seed, steps, keep):
    file = keep / f"{seed}-{hashlib.sha256(json.dumps(steps).encode()).hexdigest()[:12]}.json"
    if not file.exists():
        outcomes = tofu.run(f"s{seed}", steps)
        file.with_suffix(".part").write_text(json.dumps(outcomes))
        file.with_suffix(".part").rename(file)
    return json.loads(file.read_text())


def tally(comparison):
    """What a sequence put to the test."""
    counts = Counter(sequences=1, differed=bool(comparison.difference))
    if comparison.parted:
        counts[f"ended early as {comparison.parted}"] += 1
    for outcome in comparison.compared:
        counts.update(["steps", *(f"failed {stage}" for stage in outcome["errors"])])
        changes = (outcome["plan"] or {}).get("resource_changes", ())
        counts.update("-".join(one["change"]["actions"]) for one in changes)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder that keeps tofu's answers for reuse")
    parser.add_argument("--modules", action="store_true", help="HCL, with nested modules")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        TofuSide(Path(scratch, "tofu")) as tofu,
        OurSide(Path(scratch, "ours")) as ours,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        keep = options.keep or Path(scratch)
        keep.mkdir(exist_ok=True)

        def compare(seed):
            steps = (modular if options.modules else sequences).sequence(seed)
            expected = tofu_outcomes(tofu, seed, steps, keep)
            comparison = Comparison(steps, expected, ours.run(f"s{seed}", steps))
            if comparison.difference:
                print(f"seed {seed}, {comparison.difference}", flush=True)
            return tally(comparison)

        seeds = range(options.first, options.first + options.count)
        counts = sum(pool.map(compare, seeds), Counter())
        print(", ".join(f"{count} {what}" for what, count in sorted(counts.items())), flush=True)
        ours.fleet.check_replay()
        with ours.fleet.journal() as journal:
            print(f"{replay_runs(journal)} phases went the same way in memory")
    return 1 if counts["differed"] else 0


if __name__ == "__main__":
    sys.exit(main())
