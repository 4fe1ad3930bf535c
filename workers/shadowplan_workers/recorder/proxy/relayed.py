"""Does for a relayed provider what the tool would have: its environment, its log, its crash."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from shadowplan.providers.mirror import provider_name
from shadowplan.providers.plugin.launch import Launch, Plugin
from shadowplan.providers.surroundings import logs_off
from shadowplan_workers.recorder.tool.installed import InstalledProvider

_CRASH = re.compile(r"^(panic: |fatal error: ).*", re.MULTILINE | re.DOTALL)


def start_relayed(
    provider: InstalledProvider, cwd: Path, inherited: Mapping[str, str], sockets: str
) -> Plugin:
    log = _log(inherited, cwd)
    quiet = {} if log else logs_off(provider_name(provider.source))
    kept = {name: value for name, value in inherited.items() if not name.startswith("SHADOWPLAN_")}
    return Launch([provider.binary], quiet | kept, provider.source, cwd, sockets, log).start()


def crash_trace(plugin: Plugin) -> str:
    """Return the trace of a provider that has crashed, which the tool would have shown."""
    found = _CRASH.search(plugin.output)
    return found[0] if found else ""


def _log(environment: Mapping[str, str], cwd: Path) -> Callable[[bytes], None] | None:
    level = environment.get("TF_LOG_PROVIDER") or environment.get("TF_LOG") or "off"
    if level.lower() == "off":
        return None
    path = environment.get("TF_LOG_PATH")
    return partial(_write, cwd / path if path else None)


def _write(file: Path | None, chunk: bytes) -> None:
    with suppress(OSError):
        if file:
            with file.open("ab") as log:
                log.write(chunk)
        else:
            os.write(sys.stderr.fileno(), chunk)
