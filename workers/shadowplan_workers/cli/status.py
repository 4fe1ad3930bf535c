"""`status`."""

from collections.abc import Iterator

import click

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.status import TURN, FleetStatus, GetStatus, SlowCall, WorkerInfo
from shadowplan.settings import load_settings
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.terminal import print_json, say_lines


@click.command("status")
@click.argument("pattern", required=False)
@click.option("--stack", metavar="PATTERN", help="The same as PATTERN.")
@click.option("--detailed-exitcode", is_flag=True, help="Exit with 2 if anything needs attention.")
@json_option
def status(pattern: str | None, stack: str | None, detailed_exitcode: bool, as_json: bool) -> int:
    """Show the fleet, the runs of the stacks that match PATTERN, and what needs attention."""
    if pattern and stack and pattern != stack:
        raise InputError("PATTERN and --stack say the same thing. Give only one of them.")
    settings = load_settings()
    with Session(settings, read_only=True) as session:
        found = session.call(GetStatus(pattern or stack or "*"))
    if as_json:
        print_json(found)
    else:
        say_lines(_lines(found, embedded=settings.embedded))
    return 2 if detailed_exitcode and found.needs_attention else 0


def _lines(found: FleetStatus, *, embedded: bool) -> Iterator[tuple[str, str]]:
    yield "heading", f"Stacks: {len(found.stacks):,}"
    yield "heading", f"Workers: {len(found.workers)}"
    for worker in found.workers:
        yield from _worker_lines(worker)
    consuming = [worker for worker in found.workers if worker.consuming]
    for queue, depth in found.queues.items():
        if not embedded and not any(queue in worker.queues for worker in consuming):
            yield "warning", f'  No worker serves "{queue}". Start `shadowplan worker`.'
        elif depth:
            yield "plain", f'  {depth:,} messages wait on "{queue}".'
    for group, lag in found.shadow_lag.items():
        yield "heading", f"Shadow group {group}: {lag:,} jobs behind"
    yield "heading", "Runs:" if found.runs else "Runs: none"
    for run in found.runs:
        jobs = f"{run.done:,}/{run.total:,} {run.phase} jobs" if run.phase else ""
        style = "error" if run.status == "failed" else "plain"
        yield style, f"  {run.id}  {run.kind:<8} {run.status:<10} {run.stack}  {jobs}"
    for reason in found.unserved:
        yield "warning", reason
    if found.outcome_unknown:
        yield "error", "Outcome unknown. Look for each object, then run `shadowplan resolve`:"
    for instance in found.outcome_unknown:
        yield "error", f"  {instance}"
    yield "heading", "Needs attention:" if found.needs_attention else "Nothing needs attention."
    for concern in found.concerns:
        yield concern.level, f"  {concern.title.removesuffix('.')}. {concern.advice}"
        if concern.kind in ("failed", "blind") and concern.run:
            yield "plain", f"    shadowplan wait {concern.run}"


def _worker_lines(worker: WorkerInfo) -> Iterator[tuple[str, str]]:
    doing = f"{worker.jobs} jobs"
    if worker.draining:
        doing += ", draining"
    if worker.spooled:
        doing += f", {worker.spooled} answers spooled"
    yield "plain", f"  {worker.host} pid {worker.pid}: {', '.join(worker.queues)}; {doing}"
    if not worker.consuming and not worker.draining:
        yield "error", "    It takes no messages from the broker. See its log."
    yield from map(_slow_line, worker.slow)


def _slow_line(call: SlowCall) -> tuple[str, str]:
    place = f"{call.stack}/{call.address}" if call.address else call.stack
    doing = call.method
    if call.method == TURN:
        doing = "waiting under a rate limit"
    elif not call.method:
        doing = f"{call.operation}, in a customizer, an expression or a provider's start"
    style, word = ("error", "Stuck") if call.stuck else ("warning", "Slow")
    return style, f"    {word}: {place}: {doing}, for {call.seconds:,} s ({call.run})"
