"""What a pull request's check costs: among many readers, and on many stacks of a real module."""

from collections import defaultdict

from tests.bench.measuring import Figure, cpu_of_commands, durable_fleet, ratios

READERS, REACHED = 1000, 3

_SOURCE = """
variable "rare" { default = "old" }
resource "random_pet" "subnet" {}
output "common" { value = random_pet.subnet.id }
output "rare" { value = var.rare }
"""


def _reader(source, output):
    read = {"backend": "shadowplan", "config": {"stack": source}}
    keepers = {"value": f"${{data.terraform_remote_state.source.outputs.{output}}}"}
    return {
        "data": {"terraform_remote_state": {"source": read}},
        "resource": {"random_pet": {"name": {"keepers": keepers}}},
    }


def readers(rounds):
    took = defaultdict(list)
    with durable_fleet() as fleet:
        fleet.write('[[remote_states]]\nstacks = "*"\nread = "*"\n', "shadowplan.toml")
        fleet.worker()
        fleet.write(_SOURCE, "main.tf")

        def connect(source, count):
            fleet.run("apply", "--auto-approve", "--stack", source)
            outputs = ["rare"] * REACHED + ["common"] * (count - REACHED)
            runs = [
                fleet.client.apply(_reader(source, output), stack=f"{source}-{number}")
                for number, output in enumerate(outputs)
            ]
            for run in runs:
                run.wait()

        def preview(source):
            report = fleet.json("preview", "--stack", source, "--var", "rare=new", "--json", code=2)
            assert (report["mismatched"], report["skipped"]) == (REACHED, 0), report

        # The four stacks are timed while the journal holds no others.
        for source, count in (("four", REACHED), ("many", READERS)):
            connect(source, count)
            preview(source)
            took[source] = [cpu_of_commands(preview, source) for _ in range(rounds)]
    name = f"A change that reaches {REACHED} of {READERS:,} readers: CPU over four stacks alone"
    yield Figure(name, ratios(took["many"], took["four"]), at_most=1.5, seconds=dict(took))
