from pathlib import Path

from shadowplan.sdk import DiffEvent


def refuse_changes(event: DiffEvent) -> None:
    if event.action != "no-op" and Path("FREEZE").exists():
        raise ValueError(f"{event.stack} is frozen")
