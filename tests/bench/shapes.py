"""Stacks of awkward shapes: what ten times the size costs a worker."""

from pathlib import Path

from tests.bench.measuring import Figure, cpu_seconds, durable_fleet, memory_mb, warm_up


def _data(name, **arguments):
    lines = "".join(f"  {key} = {value}\n" for key, value in arguments.items())
    return f'resource "terraform_data" "{name}" {{\n{lines}}}\n'


def hub(size):
    below = ", ".join(f"terraform_data.a{n}.id" for n in range(size))
    blocks = [_data(f"a{n}") for n in range(size)] + [_data("hub", input=f"[{below}]")]
    blocks += [_data(f"b{n}", input="terraform_data.hub.id") for n in range(size)]
    return {"main.tf": "".join(blocks)}, None


def chain(size):
    links = [_data(f"s{n + 1}", input=f"terraform_data.s{n}.id") for n in range(size)]
    return None, {"main.tf": _data("s0") + "".join(links)}


def moves(size):
    moved = "moved {{\n  from = terraform_data.a{0}\n  to = terraform_data.b{0}\n}}\n"
    return (
        {"main.tf": "".join(_data(f"a{n}") for n in range(size))},
        {"main.tf": "".join(_data(f"b{n}") + moved.format(n) for n in range(size))},
    )


def module_instances(size):
    call = f'module "m" {{\n  source = "./m"\n  count = {size}\n  name = count.index\n}}\n'
    inner = 'variable "name" {}\noutput "id" { value = terraform_data.a.id }\n'
    return None, {
        "main.tf": call + _data("b", count=size, input="module.m[count.index].id"),
        "m/main.tf": inner + _data("a", input="var.name"),
    }


def nesting(size):
    own = 'variable "id" { default = "" }\n' + _data("a", input="var.id")
    call = 'module "m" {{\n  source = "../m{}"\n  id = terraform_data.a.id\n}}\n'
    files = {f"m{n}/main.tf": own + call.format(n + 1) for n in range(size)}
    root = 'module "m" { source = "./m0" }\n'
    return None, {**files, f"m{size}/main.tf": own, "main.tf": root}


def large_local(size):
    table = f'locals {{\n  all = {{ for n in range({size}) : "k${{n}}" => {{ n = n }} }}\n}}\n'
    return None, {"main.tf": table + _data("a", count=size, input='local.all["k${count.index}"]')}


def secrets(size):
    block = f'resource "random_bytes" "p" {{\n  count = {size}\n  length = 20\n}}\n'
    use = _data("a", count=size, input='"url://${random_bytes.p[count.index].hex}"')
    return None, {"main.tf": block + use}


def block_set(size):
    needs = 'terraform {\n  required_providers { rules = { source = "bench/rules" } }\n}\n'
    rules = f'dynamic "rule" {{\n for_each = range({size})\n content {{ port = rule.key }}\n}}\n'
    return None, {"main.tf": needs + f'resource "rules_group" "a" {{\n count = 10\n{rules}}}\n'}


# Each gives the files that are applied first, and then those that are measured. None destroys.
_SHAPES = {
    hub: 150,
    chain: 100,
    moves: 200,
    module_instances: 100,
    nesting: 3,
    large_local: 100,
    secrets: 100,
    block_set: 100,
}


def _cost(shape, size):
    with durable_fleet() as fleet:
        fleet.write(
            'python_providers = { "bench/rules" = "rules_provider:provider" }', "shadowplan.toml"
        )
        fleet.env["PYTHONPATH"] = (
            f"{Path(__file__).parent}:{fleet.env.get('PYTHONPATH', '')}".rstrip(":")
        )
        worker = fleet.worker()
        warm_up(fleet)
        empty = memory_mb(worker)
        for number, files in enumerate(shape(size)):
            spent = cpu_seconds(worker)
            for name, text in (files or {}).items():
                fleet.write(text, name)
            if files or number:
                fleet.run("apply" if files else "destroy", "--auto-approve", "--stack", "s")
        return cpu_seconds(worker) - spent, memory_mb(worker) - empty


def shapes(_rounds):
    for shape, size in _SHAPES.items():
        (small, little), (large, much) = _cost(shape, size), _cost(shape, 10 * size)
        seconds = {f"{size}, +{little:.0f} MB": [small], f"{10 * size}, +{much:.0f} MB": [large]}
        name = f"{shape.__name__}: the worker's CPU at ten times the size"
        yield Figure(name, [large / small], at_most=12, seconds=seconds)


def large_values(rounds):
    count = 5
    value = 'join("", [for n in range(780) : sha512("${count.index} ${n}")])'
    with durable_fleet() as fleet:
        fleet.worker()
        fleet.write(_data("a", count=count, input=value), "main.tf")
        fleet.run("apply", "--auto-approve", "--stack", "s")
        fleet.run("plan", "--stack", "s")
        client, added = fleet.redis.client, []
        for _ in range(rounds):
            before = sum(client.memory_usage(key, samples=0) for key in client.scan_iter())
            fleet.run("plan", "--stack", "s")
            after = sum(client.memory_usage(key, samples=0) for key in client.scan_iter())
            added.append((after - before) / count / 1000)
    yield Figure("An idle plan adds, for an instance of 100 kB", added, "kB", at_most=2)
