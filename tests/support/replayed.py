"""A build replayed against itself raises no finding. Every end-to-end test is held to that."""

from shadowplan.lifecycle.extensions.rules import NO_RULES
from shadowplan.records.events import RUNS, JobEvent
from shadowplan.replay.engine.jobs import PASSED_OVER
from shadowplan.replay.engine.runs import RunReplay
from shadowplan.replay.findings.report import ReplayReport
from shadowplan.replay.findings.verdicts import UNFINISHED
from shadowplan.replay.one_off import replay_one_off
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import Settings


def replay_report(journal, settings=None, job=""):
    settings = settings or Settings()
    report = ReplayReport(",".join(settings.shadow.candidates))
    for verdict in replay_one_off(JournalRecords(journal), settings, job):
        report.add(verdict)
    return report


def replay_everything(journal, settings=None, *, every_run=True):
    """Each job that has a result must match, and each run too.

    `settings` has the customizers and policies that the workers had. Unset `every_run` if retention
    has dropped some of what the runs need.
    """
    jobs_before = _jobs_with_results(journal)
    report = replay_report(journal, settings)
    text = "\n".join(line for _, line in report.lines())
    assert not report.mismatched, text
    assert set(report.skipped) <= {UNFINISHED}, text
    # The two counts differ only if a worker that still runs has ended a job meanwhile.
    replayed = report.counts["matched"] + report.counts["ignored"]
    assert jobs_before <= replayed <= _jobs_with_results(journal), text
    assert not (every_run and PASSED_OVER in text), text
    return report


def _jobs_with_results(journal):
    entries = (entry for stack in journal.stacks() for entry in journal.entries_after(stack, {}))
    events = (entry.open(journal.keyring) for entry in entries)
    return sum(bool(isinstance(event, JobEvent) and event.job and event.result) for event in events)


def replay_runs(journal):
    """How many phases went in memory as they did on the fleet. None may be passed over."""
    replay, count = RunReplay(JournalRecords(journal), NO_RULES), 0
    for stack in journal.stacks():
        for entry in journal.history(stack, RUNS):
            assert replay.findings(entry.open(journal.keyring)) == [], entry.job_id
            count += 1
    return count


def runs_passed_over(journal):
    """The ids of the runs' records that a replay cannot use, since something is out of reach."""
    replay = RunReplay(JournalRecords(journal), NO_RULES)
    entries = (entry for stack in journal.stacks() for entry in journal.history(stack, RUNS))
    return [e.job_id for e in entries if replay.findings(e.open(journal.keyring)) is None]
