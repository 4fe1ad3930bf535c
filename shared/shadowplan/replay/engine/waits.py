"""Comparing two orders by what each job waits for, at any distance, whatever their gates."""

from collections import defaultdict
from collections.abc import Iterator
from graphlib import TopologicalSorter

from shadowplan.addresses import parse_config_resource
from shadowplan.planning.model import Gate, JobId


def different_waits(
    real: list[Gate], shadow: list[Gate], *, by_block: bool
) -> Iterator[tuple[JobId, JobId, bool]]:
    """A job, one that it waits for on one side alone, and whether that side is production.

    In a plan a block has one gate, to which its expansion adds jobs, so there blocks are compared.
    """
    sides = [[_units(gate, by_block) for gate in gates] for gates in (real, shadow)]
    places = [{job: n for n, jobs in enumerate(side) for job in jobs} for side in sides]
    groups: dict[tuple[int, int], list[JobId]] = defaultdict(list)
    for job in sorted(places[0].keys() & places[1].keys()):
        groups[places[0][job], places[1][job]].append(job)
    examples = [jobs[0] for jobs in groups.values()]
    before = [
        _before(gates, [pair[side] for pair in groups]) for side, gates in enumerate((real, shadow))
    ]
    for (ours, theirs), job in zip(groups, examples, strict=True):
        if differing := before[0][ours] ^ before[1][theirs]:
            bit = differing.bit_length() - 1
            yield job, examples[bit], bool(before[0][ours] >> bit & 1)


def _units(gate: Gate, by_block: bool) -> set[JobId]:
    jobs = map(JobId.parse, gate.jobs[:1] if by_block else gate.jobs)
    if by_block:
        return {JobId("diff", "", str(parse_config_resource(job.address))) for job in jobs}
    return set(jobs)


def _before(gates: list[Gate], gate_of_group: list[int]) -> list[int]:
    """For each gate, a bit for each group of jobs that must have ended."""
    own, before = [0] * len(gates), [0] * len(gates)
    for bit, number in enumerate(gate_of_group):
        own[number] |= 1 << bit
    for number in TopologicalSorter({n: gate.after for n, gate in enumerate(gates)}).static_order():
        for earlier in gates[number].after:
            before[number] |= before[earlier] | own[earlier]
    return before
