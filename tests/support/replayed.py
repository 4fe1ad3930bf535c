"""A build replayed against itself raises no finding. Every end-to-end test is held to that."""

from shadowplan.replay.findings.report import ReplayReport
from shadowplan.replay.findings.verdicts import UNREADABLE
from shadowplan.replay.one_off import replay_one_off
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import Settings


def replay_report(journal, settings=None, job=""):
    settings = settings or Settings()
    report = ReplayReport(",".join(settings.shadow.candidates))
    for verdict in replay_one_off(JournalRecords(journal), settings, job):
        report.add(verdict)
    return report


def replay_everything(journal, settings=None):
    """`settings` has the customizers and policies that the workers had."""
    report = replay_report(journal, settings)
    text = "\n".join(line for _, line in report.lines())
    assert not report.mismatched, text
    assert UNREADABLE not in report.skipped, text
    return report
