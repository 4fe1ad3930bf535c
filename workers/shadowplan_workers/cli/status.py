"""`status`."""

from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import asdict

from shadowplan.access import Access, open_journal
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.model import QUEUES
from shadowplan.fleet.queue.store import list_runs
from shadowplan.fleet.queue.workers import TURN, live_workers, why_unserved
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.keys import instance_id, split_instance_id
from shadowplan.settings import load_settings
from shadowplan.values.globs import matches
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.cli.terminal import print_json, say_lines

_RECENT_RUNS = 10
_SEARCHED_RUNS = 1000
_RUN_FIELDS = (
    "id",
    "stack",
    "kind",
    "status",
    "phase",
    "queue",
    "total",
    "done",
    "failed",
    "plan_id",
)


@click.command("status")
@click.argument("pattern", required=False)
@click.option("--stack", metavar="PATTERN", help="The same as PATTERN.")
@json_option
def status(pattern: str | None, stack: str | None, as_json: bool) -> None:
    """Show the fleet, and the runs and unknown outcomes of the stacks that match PATTERN."""
    with open_journal(load_settings()) as access:
        found = _gather(access, pattern or stack or "*")
    if as_json:
        print_json(found)
    else:
        say_lines(_lines(found, embedded=access.embedded is not None))


def _gather(access: Access, pattern: str) -> dict[str, Any]:
    journal, broker = access.journal, Broker.of(access)
    ended = list_runs(journal.redis, "ended", _RECENT_RUNS if pattern == "*" else _SEARCHED_RUNS)
    runs = [run for run in list_runs(journal.redis, "open") if matches(run.stack, pattern)]
    runs += [run for run in ended if matches(run.stack, pattern)][:_RECENT_RUNS]
    unknown = journal.outcome_unknown()
    workers = live_workers(journal.redis)
    return {
        "stacks": journal.stacks(pattern),
        "workers": [asdict(worker) | {"slow": [*map(asdict, worker.slow)]} for worker in workers],
        "queues": {queue: broker.depth(queue) for queue in QUEUES},
        "shadow_lag": Feeds(journal.redis).lags(),
        "runs": [{field: getattr(run, field) for field in _RUN_FIELDS} for run in runs],
        "unserved": [
            why
            for run in runs
            if run.is_open and run.declined and (why := why_unserved(workers, run))
        ],
        "outcome_unknown": [one for one in unknown if matches(split_instance_id(one)[0], pattern)],
    }


def _lines(found: dict[str, Any], *, embedded: bool) -> Iterator[tuple[str, str]]:
    yield "heading", f"Stacks: {len(found['stacks']):,}"
    yield "heading", f"Workers: {len(found['workers'])}"
    for one in found["workers"]:
        doing = f"{one['jobs']} jobs" + (", draining" if one["draining"] else "")
        doing += f", {one['spooled']} answers spooled" if one["spooled"] else ""
        yield "plain", f"  {one['host']} pid {one['pid']}: {', '.join(one['queues'])}; {doing}"
        if not one["consuming"] and not one["draining"]:
            yield "error", "    It takes no messages from the broker. See its log."
        yield from map(_slow_line, one["slow"])
    consuming = [one for one in found["workers"] if one["consuming"]]
    for queue, depth in found["queues"].items():
        if not embedded and not any(queue in one["queues"] for one in consuming):
            yield "warning", f'  No worker serves "{queue}". Start `shadowplan worker`.'
        elif depth:
            yield "plain", f'  {depth:,} messages wait on "{queue}".'
    for group, lag in found["shadow_lag"].items():
        yield "heading", f"Shadow group {group}: {lag:,} jobs behind"
    yield "heading", "Runs:" if found["runs"] else "Runs: none"
    for run in found["runs"]:
        jobs = f"{run['done']:,}/{run['total']:,} {run['phase']} jobs" if run["phase"] else ""
        style = "error" if run["status"] == "failed" else "plain"
        yield style, f"  {run['id']}  {run['kind']:<8} {run['status']:<10} {run['stack']}  {jobs}"
    yield from (("warning", why) for why in found["unserved"])
    if found["outcome_unknown"]:
        yield "error", "Outcome unknown. Look for each object, then run `shadowplan resolve`:"
        yield from (("error", f"  {instance}") for instance in found["outcome_unknown"])


def _slow_line(call: dict[str, Any]) -> tuple[str, str]:
    place = instance_id(call["stack"], call["address"]) if call["address"] else call["stack"]
    between = f"{call['operation']}, in a customizer, an expression or a provider's start"
    doing = {"": between, TURN: "waiting under a rate limit"}.get(call["method"], call["method"])
    style, word = ("error", "Stuck") if call["stuck"] else ("warning", "Slow")
    return style, f"    {word}: {place}: {doing}, for {call['seconds']:,} s ({call['run']})"
