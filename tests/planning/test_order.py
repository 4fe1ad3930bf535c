"""Properties of the apply graph over random stacks and states, with no provider."""

import random
from graphlib import TopologicalSorter

import pytest

from shadowplan.addresses import ProviderRef, parse_config_resource
from shadowplan.lifecycle.jobs import Change, Result, StoredObject
from shadowplan.planning.model import Goal, Planned
from shadowplan.planning.moves import find_moves
from shadowplan.planning.order.apply import apply_phase, deposed_key
from tests.support.toy_stack import planner_of, read

RUN = "run-1"


def stack_of(bodies, **sections):
    document = {"resource": {"null_resource": bodies}, **sections}
    return planner_of(read(document, goal=Goal("s", run=RUN), checked=False))


def planned(address, action, needs=(), last=False, slot=""):
    stored = StoredObject(dependencies=tuple(needs), create_before_destroy=last)
    result = Result(object=None if action == "create" else stored, change=Change(action=action))
    ref = ProviderRef("hashicorp/null")
    return Planned(address=address, slot=slot, provider=ref, schema="", result=result)


def predecessors(stack, plans):
    """Each job, with all that must succeed before it. A cycle raises."""
    gates = apply_phase(stack, plans).gates
    before = {}
    for n in TopologicalSorter({n: gate.after for n, gate in enumerate(gates)}).static_order():
        before[n] = {job for one in gates[n].after for job in (*gates[one].jobs, *before[one])}
    jobs = [(job, before[n]) for n, gate in enumerate(gates) for job in gate.jobs]
    assert len(dict(jobs)) == len(jobs)
    return dict(jobs)


def random_plan(seed, *, contradictory):
    rng = random.Random(seed)
    names = [f"null_resource.r{n}" for n in range(7)]
    needs = {name: rng.sample(names[:n], min(n, rng.randint(0, 2))) for n, name in enumerate(names)}
    kept = names[: rng.randint(1, 7)]
    stack = stack_of(
        {
            name.partition(".")[2]: {
                "depends_on": needs[name],
                "lifecycle": {"create_before_destroy": rng.random() < 0.2},
            }
            for name in kept
        }
    )
    plans = []
    for name in names:
        block = stack.resources.get(parse_config_resource(name))
        last = bool(block and stack.lifecycle(block).create_before_destroy)
        stored = rng.sample(names, 2) if contradictory else needs[name]
        replacement = "create-delete" if last else "delete-create"
        action = (
            rng.choice(["no-op", "create", "update", replacement]) if name in kept else "delete"
        )
        plans.append(planned(name, action, stored, last))
        if contradictory and rng.random() < 0.2:
            plans.append(planned(name, "delete", rng.sample(names, 2), slot="0badf00d"))
    return stack, plans


def making(one):
    operation = {"no-op": "keep", "update": "update", "delete": ""}.get(one.action, "create")
    return operation and f"{operation}::{one.address}"


def deleting(one):
    slot = deposed_key(RUN, one.address) if one.action == "create-delete" else one.slot
    return f"delete:{slot}:{one.address}" if "delete" in one.action else ""


@pytest.mark.parametrize("contradictory", [False, True])
def test_every_job_runs_once_and_after_what_it_needs(contradictory):
    for seed in range(300):
        stack, plans = random_plan(seed, contradictory=contradictory)
        before = predecessors(stack, plans)
        assert set(before) == {job for one in plans for job in (making(one), deleting(one)) if job}
        current = {one.address: one for one in plans if not one.slot}
        for name, resource in stack.resources.items():
            one = current[str(name)]
            assert {making(current[str(need)]) for need in resource.dependencies} <= before[
                making(one)
            ]
            if one.action == "delete-create":
                assert deleting(one) in before[making(one)]
            if one.action == "create-delete":
                assert making(one) in before[deleting(one)]
        for one in filter(deleting, () if contradictory else plans):
            for needed in filter(deleting, map(current.get, one.result.object.dependencies)):
                assert deleting(one) in before[deleting(needed)], seed


def test_instances_of_one_resource_do_not_wait_for_each_other():
    actions = ["delete-create", "delete-create", "update", "delete"]
    plans = [planned(f"null_resource.a[{n}]", action) for n, action in enumerate(actions)]
    before = predecessors(stack_of({"a": {"count": 3}}), plans)
    assert {job: jobs for job, jobs in before.items() if jobs} == {
        f"create::null_resource.a[{n}]": {f"delete::null_resource.a[{n}]"} for n in (0, 1)
    }


@pytest.mark.parametrize(
    ("body", "stored", "moves"),
    [
        ({"count": 2}, ["a"], {"a[0]": "a"}),
        ({"count": 2}, ["a", "a[0]"], {}),
        ({}, ["a[0]", "a[1]"], {"a": "a[0]"}),
        ({}, ['a["0"]'], {}),
        ({"for_each": {"x": 1}}, ["a", "a[0]"], {}),
    ],
)
def test_count_implies_a_move_onto_a_free_address(body, stored, moves):
    found = find_moves(stack_of({"a": body}).config, [f"null_resource.{one}" for one in stored])
    assert found == {f"null_resource.{n}": f"null_resource.{old}" for n, old in moves.items()}
