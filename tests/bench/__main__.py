"""`make bench`, or `make bench ROWS="wide chain"`. Run it on a quiet machine."""

import argparse
import os
from pathlib import Path

from tests.bench import (
    chart,
    commands,
    estate,
    evaluation,
    fleets,
    growth,
    history,
    large_fleet,
    previews,
    recording,
    redis_limit,
    shapes,
    tuning,
    vpcs,
    web,
)
from tests.bench.measuring import Figure


def recorder(rounds):
    figures = recording.measure(rounds=rounds)
    seconds = {name: list(figures[name]["wall"].values()) for name in ("plain", "recorded")}
    added = [100 * figures["added"]["wall"]]
    yield Figure(
        "What `record` adds to a tofu apply of 1,000", added, "%", at_most=15, seconds=seconds
    )


USUAL = [
    commands.wide,
    estate.one_edit,
    estate.small_stacks,
    estate.tenants,
    shapes.shapes,
    shapes.large_values,
    growth.ten_thousand,
    fleets.many_stacks,
    commands.one_vpc,
    commands.chain,
    fleets.slow_creates,
    fleets.more_workers,
    growth.recording_share,
    growth.journal_memory,
    growth.drifted_watch,
    redis_limit.redis_limit,
    history.query,
    previews.readers,
    commands.start_up,
    web.web_api,
    web.more_shadows,
    recorder,
]
PUBLIC = [
    evaluation.labels,
    evaluation.archetypes,
    evaluation.deepmerge,
    vpcs.vpcs,
    vpcs.vpc_upgrade,
]
LONG = [large_fleet.large_fleet, growth.hundred_thousand, tuning.tuning]
ROWS = {row.__name__: row for row in [*USUAL, *PUBLIC, *LONG]}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--chart", type=Path, default=Path("docs/images/speed.svg"))
asked = parser.parse_args()
if unknown := set(asked.rows) - set(ROWS):
    parser.error(f"no such row: {', '.join(sorted(unknown))}")

print("Medians, with the range in brackets. A ratio is taken within each round.\n")
for row in [ROWS[name] for name in asked.rows] or USUAL + PUBLIC * bool(os.environ.get("MODULES")):
    figures = []
    for figure in row(asked.rounds):
        print(figure, flush=True)
        figures.append(figure)
    if row is commands.wide:
        asked.chart.write_text(chart.draw([one for one in figures if one.seconds]))
