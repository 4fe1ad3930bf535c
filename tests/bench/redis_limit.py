"""Where one Redis ends, worked out from what real AWS objects cost it."""

from tests.bench.growth import compacted_kb
from tests.bench.measuring import Figure, durable_fleet, redis_kb
from tests.support import aws, parts

STACKS = 48
TYPES = (
    "aws_vpc",
    "aws_subnet",
    "aws_internet_gateway",
    "aws_route_table",
    "aws_security_group",
    "aws_instance",
)


def redis_limit(_rounds):
    """Redis runs scripts on one thread, so its limit is the inverse of that thread's time for each.

    The time includes the runs' own steps, and the worker's polling while it waits for moto.
    """
    with aws.Moto() as moto, durable_fleet(parts.plugin_dir(aws=aws.NEW)) as fleet:
        fleet.env = moto.environment(fleet.env)
        fleet.worker("--concurrency", STACKS)
        files, count = moto.stack(only=TYPES), STACKS * len(TYPES)
        fleet.client.apply(files, stack="warm-up").wait()
        empty, before = compacted_kb(fleet), _busy_seconds(fleet)
        for run in [fleet.client.apply(files, stack=f"s{n}") for n in range(STACKS)]:
            run.wait()
        busy, applied = _busy_seconds(fleet) - before, redis_kb(fleet)
        compacted = compacted_kb(fleet)
    yield Figure("AWS objects that one Redis core could apply", [count / busy], "a second")
    yield Figure("  Its memory for each, just applied", [(applied - empty) / count], "kB")
    yield Figure("  Compacted", [(compacted - empty) / count], "kB")


def _busy_seconds(fleet):
    cpu = fleet.redis.client.info("cpu")
    return cpu["used_cpu_sys_main_thread"] + cpu["used_cpu_user_main_thread"]
