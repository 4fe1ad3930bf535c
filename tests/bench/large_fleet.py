"""Each feature through each interface, as a fleet grows to 10,000 stacks and 100,000 instances.

Every tenant is applied for real. It has ten instances, one of which reads the network's outputs.
"""

import statistics
from functools import partial

from tests.bench.measuring import Figure, durable_fleet, memory_mb, redis_kb, timed
from tests.support.served import ALL_RIGHTS, Served

SIZES = (10, 1000, 10_000)
STACK, ADDRESS, WHERE = "tenant-1", "random_pet.name[0]", 'self.prefix == "t1"'
SETTINGS = '[[remote_states]]\nstacks = "*"\nread = "*"\n\n[[credentials]]\nstacks = "*"\n'
NETWORK = {
    "resource": {"random_pet": {"subnet": {}}},
    "output": {"subnet": {"value": "${random_pet.subnet.id}"}},
}
TENANT = """
variable "name" { type = string }
data "terraform_remote_state" "network" {
  backend = "shadowplan"
  config  = { stack = "network" }
}
resource "random_pet" "name" {
  count   = 9
  prefix  = var.name
  keepers = { subnet = data.terraform_remote_state.network.outputs.subnet }
}
output "name" { value = random_pet.name[0].id }
"""


def features(folder, run):
    """Name -> the command's arguments, and the same request of a client, if it has one."""
    stack, own = ("--stack", STACK), {"name": "t1"}
    return {
        "Plan one stack": (
            ("plan", *stack, "--var", "name=t1"),
            lambda client: client.plan(folder, stack=STACK, variables=own).wait().plan,
        ),
        "Apply one stack": (
            ("apply", "--auto-approve", *stack, "--var", "name=t1"),
            lambda client: client.apply(folder, stack=STACK, variables=own).wait(),
        ),
        "Preview one stack": (
            ("preview", *stack),
            lambda client: client.preview(folder, stack=STACK),
        ),
        "Roll out to one stack": (
            ("rollout", "--auto-approve", *stack),
            lambda client: client.rollout(stack=STACK),
        ),
        "Outputs": (("output", *stack), lambda client: client.outputs(STACK)),
        "A stack's runs": (("runs", *stack), lambda client: client.runs(STACK)),
        "History": (
            ("history", ADDRESS, *stack),
            lambda client: client.history(ADDRESS, stack=STACK),
        ),
        "Past state": (
            ("state", "pull", *stack, "--at", run),
            lambda client: client.state(STACK, at=run),
        ),
        "List all stacks": (("stacks", "--json"), lambda client: client.stacks()),
        "Query all instances": (
            ("query", "random_pet", "--where", WHERE),
            lambda client: client.query("random_pet", where=WHERE),
        ),
        "All recent runs": (("runs",), None),
        "Status": (("status",), None),
    }


def large_fleet(rounds):
    with durable_fleet() as fleet:
        worker, served = start(fleet)
        holder = served.holder("*", ALL_RIGHTS)
        made = 0
        for size in SIZES:
            each = timed(grow, fleet, range(made, size)) / (size - made)
            made = size
            yield Figure(f"{size:,} stacks: apply one more", [1000 * each], "ms")
            yield Figure("  Redis's memory", [redis_kb(fleet) / 1000], "MB")
            yield Figure("  The worker's peak memory", [memory_mb(worker)], "MB")
            for name, seconds in timings(fleet, served, holder, rounds):
                slowest = max(seconds.values(), key=statistics.median)
                yield Figure(f"  {name}, at its slowest", slowest, "s", seconds=seconds)
            yield Figure("  The server's peak memory", [memory_mb(served.web.process)], "MB")


def start(fleet):
    fleet.write(SETTINGS, "shadowplan.toml")
    fleet.write(TENANT, "main.tf")
    worker = fleet.worker()
    fleet.client.apply(NETWORK, stack="network").wait()
    return worker, Served(fleet).with_shadow()


def grow(fleet, numbers):
    runs = [
        fleet.client.apply(fleet.folder, stack=f"tenant-{n}", variables={"name": f"t{n}"})
        for n in numbers
    ]
    for run in runs:
        run.wait()


def timings(fleet, served, holder, rounds):
    """Yield each feature's name, with its seconds through each interface."""

    def page(path):
        assert served.web.get(path, Authorization=f"Bearer {holder.token}").status == 200

    first_run = fleet.client.runs(STACK, limit=1000)[-1].id
    for name, (arguments, request) in features(fleet.folder, first_run).items():
        ways = {"command": partial(fleet.run, *arguments)}
        if request:
            ways["Client"] = partial(request, fleet.client)
            ways["Client over HTTP"] = partial(request, holder.client)
        with fleet.inside():
            seconds = {way: [timed(work) for _ in range(rounds)] for way, work in ways.items()}
        yield name, seconds
    paths = ("/", "/stacks", "/runs", "/metrics")
    yield "The console", {path: [timed(page, path) for _ in range(rounds)] for path in paths}
