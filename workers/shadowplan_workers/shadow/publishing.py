"""What a one-off replay leaves behind: its alerts, and its report for the console."""

import os
from contextlib import suppress

from shadowplan.journal.failures import RedisError
from shadowplan.replay.findings.groups import keep_replay
from shadowplan.replay.findings.report import ReplayReport
from shadowplan.replay.findings.store import Findings, Group, UnknownGroupError, findings_problem
from shadowplan_workers.alerting.outbox import Outbox
from shadowplan_workers.alerting.sender import Sender
from shadowplan_workers.shadow import alerts


def publish(
    report: ReplayReport, group: Group, findings: Findings, outbox: Outbox, *, whole: bool
) -> str:
    """Pass a report on, and return a warning if that fails. The report stands either way."""
    scope = os.urandom(8).hex()
    verdicts = list(report.kept())
    try:
        outbox.add(alerts.occurrences(verdicts, group, scope))
        if whole:
            with suppress(UnknownGroupError):  # Another replay is writing its own, later one.
                keep_replay(findings, group, report)
        return Sender(outbox).drain(scope)
    except RedisError as error:
        return f"The findings were not stored or sent. {findings_problem(outbox.settings, error)}"
