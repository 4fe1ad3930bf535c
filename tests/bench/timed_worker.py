"""A worker that adds up where its time goes, and writes spent.json when it exits."""

import atexit
import json
import threading
import time
from collections import Counter
from pathlib import Path

from shadowplan.fleet.jobs.attempt import Attempt
from shadowplan.fleet.runner import Runner
from shadowplan.journal.recording import RecordingProvider
from shadowplan.journal.shared_trips import SharedTrips
from shadowplan.journal.store import Journal
from shadowplan.providers.plugin.process import PluginProcess
from shadowplan_workers.cli.main import main

spent = Counter()
_inside = threading.local()


def charge(owner, name, account):
    """Each moment goes to the innermost account, and all of them to "working" too."""
    original = getattr(owner, name)

    def charged(*arguments, **options):
        stack = _inside.__dict__.setdefault("stack", [])
        if not stack and account != "working":
            return original(*arguments, **options)
        stack.append(0.0)
        started = time.perf_counter()
        try:
            return original(*arguments, **options)
        finally:
            seconds, inner = time.perf_counter() - started, stack.pop()
            spent[account] += seconds if account == "working" else seconds - inner
            if stack:
                stack[-1] += seconds

    setattr(owner, name, charged)


if __name__ == "__main__":
    charge(Runner, "work", "working")
    charge(PluginProcess, "call", "provider")
    charge(SharedTrips, "run", "redis")
    charge(RecordingProvider, "call", "recording")
    charge(Journal, "prepare", "recording")
    for method in ("_event", "ending", "applied"):
        charge(Attempt, method, "recording")
    atexit.register(lambda: Path("spent.json").write_text(json.dumps(spent)))
    main()
