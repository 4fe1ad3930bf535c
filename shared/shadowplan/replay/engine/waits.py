"""Comparing two orders by what each job waits for, at any distance, whatever their gates."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

from shadowplan.addresses import parse_config_resource
from shadowplan.planning.model import Gate, JobId


def different_waits(
    real: list[Gate], shadow: list[Gate], *, by_block: bool
) -> Iterator[tuple[JobId, JobId, bool]]:
    """Yield each job, one that it waits for on one side only, and whether that is production.

    In a plan, a block has one gate, to which its expansion adds jobs. So with `by_block`, blocks
    are compared in place of jobs.
    """
    real_gate_of, shadow_gate_of = _gate_numbers(real, by_block), _gate_numbers(shadow, by_block)
    # Jobs that share a gate on both sides wait alike, so one example stands for each such group.
    example_of: dict[tuple[int, int], JobId] = {}
    for job in sorted(real_gate_of.keys() & shadow_gate_of.keys()):
        example_of.setdefault((real_gate_of[job], shadow_gate_of[job]), job)
    examples = list(example_of.values())
    real_waits = _before(real, [real_gate for real_gate, _ in example_of])
    shadow_waits = _before(shadow, [shadow_gate for _, shadow_gate in example_of])
    for (real_gate, shadow_gate), job in example_of.items():
        if differing := real_waits[real_gate] ^ shadow_waits[shadow_gate]:
            bit = differing.bit_length() - 1
            yield job, examples[bit], bool(real_waits[real_gate] >> bit & 1)


def _gate_numbers(gates: list[Gate], by_block: bool) -> dict[JobId, int]:
    return {job: number for number, gate in enumerate(gates) for job in _units(gate, by_block)}


def _units(gate: Gate, by_block: bool) -> set[JobId]:
    jobs = map(JobId.parse, gate.jobs[:1] if by_block else gate.jobs)
    if by_block:
        return {JobId("diff", "", str(parse_config_resource(job.address))) for job in jobs}
    return set(jobs)


def _before(gates: list[Gate], gate_of_group: list[int]) -> list[int]:
    """Return a mask for each gate, with a bit for each group of jobs that must end before it."""
    own, before = [0] * len(gates), [0] * len(gates)
    for bit, number in enumerate(gate_of_group):
        own[number] |= 1 << bit
    waits_for = {number: gate.after for number, gate in enumerate(gates)}
    for number in TopologicalSorter(waits_for).static_order():
        for earlier in gates[number].after:
            before[number] |= before[earlier] | own[earlier]
    return before
