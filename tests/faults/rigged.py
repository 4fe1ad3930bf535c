"""The `shadowplan` command, patched so that a test can halt a job at any step.

A trap is a file named STACK.OPERATION.STEP. The first thread to reach that step renames it, and
waits until the test removes it. The test does the harm meanwhile, such as `kill -9`.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from shadowplan import InputError
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.runner import Runner
from shadowplan.journal.feeds import Feeds
from shadowplan.lifecycle.provider import APPLY
from shadowplan.providers.plugin.process import PluginProcess
from shadowplan.replay.findings.store import Findings
from shadowplan_workers.cli.main import main

ANY_STACK = "any"
# Of a job with a side effect, in order. Any other job has "claimed", "ending" and "ended".
STEPS = ("claimed", "intending", "intended", "answered", "ending", "ended")

_current = threading.local()


def run(arguments, folder, environment, log, constants):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout.reconfigure(line_buffering=True)
    for name, value in constants.items():
        module, _, attribute = name.rpartition(".")
        setattr(resolve_name(module), attribute, value)
    _lay_traps()
    sys.argv = ["shadowplan", *arguments]
    main()


def _reach(stack, operation, step):
    for name in (stack, ANY_STACK):
        trap = Path("traps", f"{name}.{operation}.{step}")
        sprung = Path(f"{trap}.sprung.{os.getpid()}")
        try:
            trap.rename(sprung)
        except FileNotFoundError:
            continue
        while sprung.exists():
            time.sleep(0.02)


def _reach_job(lease, step):
    _reach(lease.stack, lease.job.partition(":")[0], step)


def _around(owner, name, before=None, after=None):
    original = getattr(owner, name)

    def wrapped(*arguments, **options):
        if before:
            before(*arguments)
        result = original(*arguments, **options)
        if after:
            after(*arguments)
        return result

    setattr(owner, name, wrapped)


def _lay_traps():
    def woken(runner, run_id, queue):
        with suppress(InputError):  # A failover may have lost the run.
            _reach(runner.runs.progress(run_id).stack, queue, "woken")

    def claimed(_, running):
        _current.lease = running.claim.lease
        _reach_job(_current.lease, "claimed")

    def answered(_, method, __):
        if method == APPLY:
            _reach_job(_current.lease, "answered")

    def at(step):
        return lambda _, lease, *__: _reach_job(lease, step)

    def anywhere(operation, step):
        return lambda *_: _reach(ANY_STACK, operation, step)

    def counting(step):
        return lambda _, __, counted: counted and _reach(ANY_STACK, "shadow", step)

    _around(Runner, "work", before=woken)
    _around(Runner, "_perform", before=claimed)
    _around(Claims, "intend", at("intending"), at("intended"))
    _around(PluginProcess, "call", after=answered)
    _around(Claims, "end", at("ending"), at("ended"))
    _around(Claims, "end_after", before=lambda _, __, lease, ___: _reach_job(lease, "sweeping"))
    _around(Broker, "publish", before=anywhere("message", "publishing"))
    _around(Findings, "count", counting("counting"), counting("counted"))
    _around(Feeds, "acknowledge", after=anywhere("shadow", "acknowledged"))
