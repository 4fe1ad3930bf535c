"""What every row of the benchmark shares: a production-like fleet, timers, and figures."""

import os
import resource
import shutil
import statistics
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

QUIET_PROVIDERS = {
    f"TF_LOG_{name}": "off" for name in ("SDK", "SDK_PROTO", "SDK_FRAMEWORK", "PROVIDER_RANDOM")
}


@dataclass
class Figure:
    """One sample per round. It is held to `at_least` or `at_most` by its median."""

    name: str
    samples: list[float]
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    seconds: dict[str, list[float]] = field(default_factory=dict)  # What it was worked out from.

    @property
    def median(self):
        return statistics.median(self.samples)

    def __str__(self):
        verdict = ""
        if self.at_least is not None:
            met = self.median >= self.at_least
            verdict = f"at least {self.at_least:g}: {'met' if met else 'NOT MET'}"
        elif self.at_most is not None:
            met = self.median <= self.at_most
            verdict = f"at most {self.at_most:g}: {'met' if met else 'NOT MET'}"
        lines = [f"{self.name:<58} {spread(self.samples) + ' ' + self.unit:<32} {verdict}"]
        lines += [f"    {name:<54} {spread(each)} s" for name, each in self.seconds.items()]
        return "\n".join(line.rstrip() for line in lines)


def spread(samples):
    def shown(value):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    extent = f" ({shown(min(samples))} to {shown(max(samples))})" if len(samples) > 1 else ""
    return shown(statistics.median(samples)) + extent


def ratios(above, below, scale=1):
    return [scale * one / other for one, other in zip(above, below, strict=True)]


def timed(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def cpu_of_commands(work, *arguments):
    """Return the CPU time of the commands that `work` runs, with that of their providers."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    work(*arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def cpu_seconds(process):
    """Return the CPU time that a running process has used so far, without its providers'."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="shadowplan-bench-") as folder:
        yield Path(folder)


@contextmanager
def durable_fleet(plugin_dir=None):
    """Encryption on, every write synced to disk, and no worker yet."""
    with scratch() as folder, RedisServer(folder / "redis", durable=True) as server:
        fleet = Fleet(folder / "fleet", server.url, plugin_dir)
        fleet.redis = server
        try:
            yield fleet
        finally:
            fleet.close()


def tool(fleet, name, stack, program="opentofu"):
    return Tofu(fleet.folder.with_name(name), fleet.plugin_dir, program).write(stack).init()


def both(fleet, files, **modules):
    """Write the same folder for the fleet and for tofu, and return tofu.

    The modules come from MODULES, a folder of those that tests/cases/roots/README.md lists.
    """
    tofu = Tofu(fleet.folder.with_name("tofu"), fleet.plugin_dir)
    for folder in (fleet.folder, tofu.folder):
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        for name, public in modules.items():
            source = Path(os.environ["MODULES"], public)
            shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns(".git"))
    return tofu.init()


def against_tofu(name, took, at_least):
    faster = ratios(took["tofu"], took["shadowplan"])
    return Figure(f"{name}: against tofu", faster, at_least=at_least, seconds=dict(took))


def forget_state(tofu):
    (tofu.folder / "terraform.tfstate").unlink(missing_ok=True)


def strings(count):
    block = {"count": count, "length": 16, "keepers": {"number": "${count.index}"}}
    return {"resource": {"random_string": {"s": block}}}


def warm_up(fleet):
    fleet.client.apply(strings(50), stack="warm-up").wait()


def memory_mb(process, field="VmHWM"):
    """A process's own peak, or with VmRSS its present, resident memory. Providers are apart."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    return int(status[field].split()[0]) / 1024


def redis_kb(fleet):
    return fleet.redis.client.info("memory")["used_memory"] / 1000
