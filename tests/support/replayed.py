"""A build replayed against itself raises no finding. Every end-to-end test is held to that."""

from shadowplan.replay.once import replay_once
from shadowplan.replay.records import JournalRecords
from shadowplan.replay.report import Report
from shadowplan.replay.verdicts import UNREADABLE
from shadowplan.settings import Settings


def replay_report(journal, settings=None, job=""):
    settings = settings or Settings()
    report = Report(settings.shadow.candidate)
    for verdict in replay_once(JournalRecords(journal), settings, job):
        report.add(verdict)
    return report


def replay_everything(journal, settings=None):
    """`settings` has the customizers and policies that the workers had."""
    report = replay_report(journal, settings)
    text = "\n".join(line for _, line in report.lines())
    assert not report.mismatched, text
    assert UNREADABLE not in report.skipped, text
    return report
