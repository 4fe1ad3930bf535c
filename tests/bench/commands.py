"""Whole commands against tofu and terraform: a wide stack, a chain, one AWS resource, start-up."""

import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from shadowplan.fleet.queue.store import list_runs
from tests.bench.bare import BareLoop
from tests.bench.measuring import (
    QUIET_PROVIDERS,
    Figure,
    durable_fleet,
    forget_state,
    memory_mb,
    ratios,
    scratch,
    strings,
    timed,
    tool,
    warm_up,
)
from tests.support import aws, parts
from tests.support.project import Project

COUNT = 1000
# Work -> our arguments, theirs, and the target against stock tofu.
_WORK = {
    "Apply": (("apply", "--auto-approve"), ("apply", "-auto-approve"), 3),
    "Plan": (("plan",), ("plan",), 3),
    "Refresh": (("refresh",), ("apply", "-refresh-only", "-auto-approve"), 3),
}


def wide(rounds):
    seconds = {work: defaultdict(list) for work in _WORK}
    with durable_fleet() as fleet, BareLoop(fleet.plugin_dir) as bare:
        fleet.worker()
        warm_up(fleet)
        fleet.write(strings(COUNT))
        tools = {
            "tofu": tool(fleet, "tofu", strings(COUNT)),
            "terraform": tool(fleet, "terraform", strings(COUNT), "terraform"),
            "tofu, provider logs off": tool(fleet, "quiet", strings(COUNT)),
        }
        tools["tofu, provider logs off"].env |= QUIET_PROVIDERS
        for number in range(rounds):
            stack = f"wide-{number}"
            for one in tools.values():
                forget_state(one)
            for work, (ours, theirs, _) in _WORK.items():
                seconds[work]["shadowplan"].append(timed(fleet.run, *ours, "--stack", stack))
                for name, one in tools.items():
                    seconds[work][name].append(timed(one.run, *theirs))
                with fleet.journal() as journal:
                    (run,) = list_runs(journal, "ended", 1)
                    assert run.done == COUNT
                    seconds[work]["bare gRPC loop"].append(bare.seconds(journal, stack, run.id))
    for work, took in seconds.items():
        faster = ratios(took["tofu"], took["shadowplan"])
        yield Figure(
            f"{work} {COUNT:,}: against tofu", faster, at_least=_WORK[work][2], seconds=dict(took)
        )
        share = ratios(took["bare gRPC loop"], took["shadowplan"], 100)
        yield Figure(
            f"{work} {COUNT:,}: of the bare loop's rate",
            share,
            "%",
            65 if work == "Apply" else None,
        )


def chain(rounds):
    links = {"s0": {"length": 8}}
    for number in range(1, 100):
        links[f"s{number}"] = {
            "length": 8,
            "keepers": {"a": f"${{random_string.s{number - 1}.id}}"},
        }
    stack, took = {"resource": {"random_string": links}}, defaultdict(list)
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        fleet.write(stack)
        tofu = tool(fleet, "tofu", stack)
        for number in range(rounds):
            forget_state(tofu)
            took["tofu"].append(timed(tofu.apply))
            took["shadowplan"].append(
                timed(fleet.run, "apply", "--auto-approve", "--stack", number)
            )
    faster = ratios(took["tofu"], took["shadowplan"])
    yield Figure("Apply a chain of 100: against tofu", faster, at_least=1, seconds=dict(took))


def one_vpc(rounds):
    took = defaultdict(list)
    with aws.Moto() as moto, durable_fleet(parts.plugin_dir(aws=aws.NEW)) as fleet:
        stack = {
            "provider": {"aws": moto.provider()},
            "resource": {"aws_vpc": {"main": {"cidr_block": "10.0.0.0/16"}}},
        }
        # An empty cache, so that the peak includes fetching the schema.
        fleet.env = moto.environment(fleet.env) | {"XDG_CACHE_HOME": str(fleet.folder / "cache")}
        worker = fleet.worker()
        fleet.client.apply(stack, stack="net").wait()
        tofu = tool(fleet, "tofu", stack)
        tofu.env = moto.environment(tofu.env)
        tofu.apply()

        def refresh():
            fleet.client.refresh(stack="net", targets=["aws_vpc.main"]).wait()

        refresh()
        for _ in range(max(rounds, 5)):
            took["tofu plan -target"].append(timed(tofu.run, "plan", "-target=aws_vpc.main"))
            took["shadowplan"].append(timed(refresh))
            with fleet.journal() as journal:
                *_, last = journal.history("net", "aws_vpc.main")
                micros = sum(call.micros for call in last.open(journal.keyring).calls)
            took["of which the provider and moto"].append(micros / 1e6)
        peak = memory_mb(worker)
    faster = ratios(took["tofu plan -target"], took["shadowplan"])
    yield Figure("Refresh one aws_vpc: against tofu", faster, at_least=50, seconds=dict(took))
    yield Figure("Worker's peak memory with the AWS schema", [peak], "MB", at_most=200)


def start_up(rounds):
    program = Path(sys.executable).with_name("shadowplan")
    helps, applies = [], []
    with scratch() as folder:
        project = Project(folder)
        project.write(strings(1))
        project.run("plan")  # Installs Redis, if need be.
        for _ in range(max(rounds, 7)):
            helps.append(
                timed(subprocess.run, [program, "--help"], capture_output=True, check=True)
            )
            shutil.rmtree(folder / ".shadowplan")
            applies.append(timed(project.run, "apply", "--auto-approve"))
    with durable_fleet() as fleet:
        fleet.worker()
        warm_up(fleet)
        reads = [timed(fleet.run, "output", "--stack", "warm-up") for _ in range(max(rounds, 7))]
    yield Figure("A command that reads the journal, `output`", reads, "s", at_most=0.15)
    yield Figure("--help", helps, "s", at_most=0.15)
    yield Figure("Apply one resource on the embedded default, cold", applies, "s", at_most=2)
