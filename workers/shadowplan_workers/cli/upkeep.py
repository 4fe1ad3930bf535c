"""`compact`, `backup`, `restore`, `reindex`, `rekey` and `journal`."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import click

from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service import upkeep
from shadowplan.settings import Settings, load_settings
from shadowplan.wording import counted, shown_bytes
from shadowplan_workers.local import folder, server
from shadowplan_workers.terminal import say

_SHOWN = 20

_file = click.argument("file", type=click.Path(path_type=Path, readable=False))


@click.command("compact")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Disregard age: drop all history, ended runs and saved plans that nothing holds.",
)
@click.option(
    "--run", metavar="RUN", help="Drop only this ended run, and the files that only it holds."
)
def compact_command(everything: bool, run: str | None) -> int:
    """Apply retention now, and say what fills Redis. Workers apply it too, a little each minute.

    State, open intents, open findings and jobs that a shadow group has yet to read are kept.
    """
    if everything and run is not None:
        raise InputError("--run does not go with --all. Leave one out.")
    with Session(_existing()) as session:
        compacted = session.call(upkeep.Compact(everything, run))
    tally = Counter(compacted.dropped)
    say(
        f"Dropped {counted(tally['events'], 'event')}, {counted(tally['runs'], 'run')} and the "
        f"journals of {counted(tally['instances'], 'instance')}, and trimmed "
        f"{counted(tally['feed entries'], 'job')} from the feeds."
    )
    say(
        f"Dropped {counted(tally['plans'], 'plan')} that can no longer be applied, and "
        f"{shown_bytes(tally['bytes'])} of files and large values that nothing needs."
    )
    _say_usage(compacted.usage)
    for group in compacted.unseen_groups:
        say(
            f"The findings of the shadow group {group!r} cannot be read from here, so its jobs "
            "were kept. Set SHADOWPLAN_STAGING_FINDINGS_URLS, or delete the group.",
            "warning",
            err=True,
        )
    return int(bool(tally["unreadable"]))


@click.command("backup")
@_file
def backup_command(file: Path) -> None:
    """Write the journal to FILE, encrypted. Workers may go on meanwhile."""
    settings = _existing()
    with Session(settings, read_only=True) as session:
        written = session.call(upkeep.BackUp(str(file)))
    key = f"key {written.key_id}" if settings.key else f"the key in {folder.KEY}"
    say(f"Wrote {counted(written.instances, 'instance')} to {file}. Restoring it needs {key}.")


@click.command("restore")
@_file
def restore_command(file: Path) -> None:
    """Read FILE into an empty journal, with no worker running.

    Runs that were open are cancelled, and creates that were in flight become outcome unknown.
    """
    settings = load_settings()
    if not settings.key and not (settings.embedded and folder.stored_key()):
        raise InputError("Set SHADOWPLAN_KEY to the main key that the backup was made with.")
    with Session(settings) as session:
        restored = session.call(upkeep.Restore(str(file)))
    made = datetime.fromtimestamp(restored.milliseconds / 1000, UTC)
    say(f"Restored {counted(restored.instances, 'instance')}, as of {made:%Y-%m-%d %H:%M:%S} UTC.")
    _list("These runs were open, and are cancelled:", restored.cancelled)
    _list(
        "Outcome unknown. Look for each object, then run `shadowplan resolve`:",
        restored.outcome_unknown,
    )
    _list("These were saved with damaged state. Run `shadowplan reindex`:", restored.damaged)
    _list(
        "These tokens work again. Run `shadowplan tokens revoke` on any that you have revoked "
        "since the backup:",
        restored.active_tokens,
    )
    say("Objects that were created after that are not in state. Import them before you apply.")


@click.command("reindex")
def reindex_command() -> int:
    """Rebuild state and indexes from the journals. Workers may go on meanwhile."""
    with Session(_existing()) as session:
        done = session.call(upkeep.Reindex())
    say(f"Read {counted(done.instances, 'journal')}, and mended {len(done.mended):,}.")
    _list("Mended:", done.mended)
    _list("Left as they were:", done.problems, err=True)
    return int(bool(done.problems))


@click.command("rekey")
def rekey_command() -> int:
    """Seal everything again with the first key of SHADOWPLAN_KEY, so that the others can go.

    Every worker must already have that key first. Records of earlier formats are sealed anew too,
    even with one key. With a shadow's Redis user, it seals only the findings again.
    """
    with Session(_existing(), read_only=True) as session:
        rekeyed = session.call(upkeep.Rekey())
    say(f"Sealed {counted(rekeyed.sealed, 'record')} again, with key {rekeyed.key_ids[0]}.")
    _list("Keep the other keys, since these were left:", rekeyed.problems, err=True)
    if not rekeyed.problems and len(rekeyed.key_ids) > 1:
        say("The other keys can leave SHADOWPLAN_KEY. Older backups still need them.")
    return int(bool(rekeyed.problems))


@click.group("journal")
def journal_group() -> None:
    """Lift a rule that has stopped work."""


@journal_group.command("accept")
def accept() -> None:
    """Go on with what Redis holds now, though the journal was lost or swapped.

    An apply will create again whatever this journal does not know of.
    """
    with Session(load_settings()) as session:
        session.call(upkeep.AcceptJournal())
    say("What Redis holds is the journal now. Plan each stack, and check what it would create.")


@journal_group.command("forget-replicas")
def forget_replicas() -> None:
    """Let calls go ahead with no replica. First be sure that none can be promoted."""
    with Session(load_settings()) as session:
        session.call(upkeep.ForgetReplicas())
    say("Intents need no replica, until one joins again.")


def _say_usage(usage: upkeep.Usage) -> None:
    say("Redis now holds:")
    for kind, size in usage.kinds:
        say(f"{shown_bytes(size):>12}  {kind}")
    if usage.largest_runs:
        say("These runs hold the most. `shadowplan compact --run RUN` drops one:")
    for run, size in usage.largest_runs:
        say(f"{shown_bytes(size):>12}  {run.id}  {run.kind} of {run.stack}")


def _existing() -> Settings:
    """Load the settings, but refuse a wrong folder, which would pass for an empty journal."""
    settings = load_settings()
    if settings.embedded and not server.DATA.is_dir():
        raise InputError(
            "Nothing is recorded in this folder. Run this beside .shadowplan, or set "
            "SHADOWPLAN_JOURNAL_URL."
        )
    return settings


def _list(heading: str, lines: Iterable[str], *, err: bool = False) -> None:
    listed = list(lines)
    if listed:
        say(heading, "error" if err else "warning", err=err)
    for line in listed[:_SHOWN]:
        say(f"  {line}", err=err)
    if len(listed) > _SHOWN:
        say(f"  and {len(listed) - _SHOWN:,} more", err=err)
