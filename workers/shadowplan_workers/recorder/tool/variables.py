"""The files and variables that the tool ran with."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from shadowplan.config.gather import Gathered, gather, read_given
from shadowplan.settings import Settings
from shadowplan_workers.recorder.tool.command import Command


def recorded_files(command: Command, settings: Settings, planned: Mapping[str, object]) -> Gathered:
    """The tool takes -var and -var-file in the order given. `planned` are a saved plan's."""
    given = []
    for name, value in command.options:
        if name == "var":
            given += read_given(assignments=[value])
        elif name == "var-file":
            given += read_given(var_files=[command.folder / value])
    given += [replace(one, kept=True) for one in read_given(planned)]
    reach = settings.reach(named_by_root=True, recorded=True)
    found = gather(command.folder, given, environ=os.environ, reach=reach)
    return found._replace(sources=replace(found.sources, folder="", local=settings.embedded))
