"""`shadowplan replay`: a shadow that goes through what is recorded once, and then ends."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from shadowplan.access import open_journal
from shadowplan.addresses.sources import short_source
from shadowplan.errors import InputError
from shadowplan.records.keyring import Keyring
from shadowplan.replay.exports import ExportedRecords
from shadowplan.replay.filters import line_ups
from shadowplan.replay.findings.groups import describe_group
from shadowplan.replay.findings.report import ReplayReport, tally
from shadowplan.replay.findings.shortfalls import shortfall
from shadowplan.replay.findings.store import Findings, Group
from shadowplan.replay.one_off import replay_one_off
from shadowplan.replay.records import JournalRecords, Records
from shadowplan.service.previews import PreviewReport
from shadowplan.settings import Settings
from shadowplan_workers.alerting.outbox import Outbox
from shadowplan_workers.local import folder
from shadowplan_workers.shadow.publishing import publish

# It is called after each verdict, with a function that gives the tally so far.
OnProgress = Callable[[Callable[[], str]], None]


class OneOffReplay:
    """Replays the journal, or an exported `file`.

    The journal's findings are stored and sent when the block ends, so the report need not wait
    for Sentry. If that fails, `warn` is told.
    """

    def __init__(self, settings: Settings, file: Path | None, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._file = file
        self._warn = warn
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._exits.__exit__(*error)

    def run(self, candidates: Sequence[str], job: str, on_progress: OnProgress) -> PreviewReport:
        """Replay everything, or one `job`. Each further version of a candidate takes a turn."""
        settings = self._settings
        records: Records
        if self._file:
            records = ExportedRecords(self._file, _file_keyring(settings))
        else:
            access = self._exits.enter_context(open_journal(settings))
            records, settings = JournalRecords(access.journal), access.settings
            findings = Findings.connect(access.settings.findings_url, access.journal.keyring)
            outbox = Outbox(findings, access.settings)
        turns = []
        # A candidate in the settings is for the long-running shadow, and is not tried here.
        for line_up in line_ups(candidates) or [()]:
            of_turn = replace(settings, shadow=replace(settings.shadow, candidate=line_up))
            turns.append(_take_turn(records, of_turn, job, on_progress))

        def pass_on() -> None:
            for group, report, _ in turns:
                if warning := publish(report, group, findings, outbox, whole=not job):
                    self._warn(warning)

        if not self._file:
            self._exits.callback(pass_on)
        return PreviewReport.of([report for _, report, _ in turns], [lack for *_, lack in turns])


def _take_turn(
    records: Records, settings: Settings, job: str, on_progress: OnProgress
) -> tuple[Group, ReplayReport, str]:
    """Return the turn's group, its report, and why it does not pass, findings apart."""
    group = describe_group(settings, one_off=True)
    report, met = ReplayReport(group.candidate), set()
    for verdict in replay_one_off(records, settings, job):
        report.add(verdict)
        met.add(verdict.source)
        on_progress(lambda: tally(report.counts))
    if group.scope and not job:
        report.warnings.add(f"This covers only {group.scope}.")
    sources = [candidate.partition("@")[0] for candidate in settings.shadow.candidates]
    unmet = [source for source in sources if short_source(source) not in met]
    if job and met:
        unmet = []
    lacking = shortfall(report, settings.shadow.max_skipped, scope=group.scope, unmet=unmet)
    return group, report, lacking


def _file_keyring(settings: Settings) -> Keyring:
    if not (key := settings.key or folder.stored_key()):
        raise InputError(
            "SHADOWPLAN_KEY is not set, and an export is encrypted. Set it to the key of the "
            "journal that was exported, or to the one that `export --own-key` printed."
        )
    return Keyring(key)
