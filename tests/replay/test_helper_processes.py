"""A key holder's preview spreads over helper processes, and gives the same results there."""

import threading
from contextlib import contextmanager

import pytest

from shadowplan.access import open_journal
from shadowplan.config.gather import gather
from shadowplan.config.merging import ProposedInputs
from shadowplan.cores import Load
from shadowplan.replay.preview import local_runner
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.estate import preview_each
from shadowplan.replay.preview.helpers import Helper
from shadowplan.replay.preview.local_runner import LocalRunner, helpers_worth_starting
from shadowplan.replay.preview.model import Proposal, StackTask
from shadowplan.replay.preview.stack import preview_stack
from shadowplan.replay.records import JournalRecords
from shadowplan.settings import load_settings
from shadowplan.shadow_settings import ShadowSettings


def pet(length):
    return {"resource": {"random_pet": {"name": {"length": length}}}}


def proposal(length):
    found = gather(pet(length), (), environ={})
    return Proposal(ProposedInputs(found.sources, None), found.config.bundle)


@pytest.fixture(scope="module")
def tasks(checked_fleet):
    stacks = [f"helped-{number}" for number in range(6)]
    for run in [checked_fleet.client.apply(pet(2), stack=stack) for stack in stacks]:
        run.wait()
    same, longer = proposal(2), proposal(3)
    proposals = [longer, longer, same, None, longer, same]
    return [
        StackTask(stack=stack, options=ShadowSettings(), proposal=proposed)
        for stack, proposed in zip(stacks, proposals, strict=True)
    ]


@contextmanager
def previewing(fleet):
    with (
        fleet.inside(),
        open_journal(load_settings()) as access,
        PreviewContext(JournalRecords(access.journal), access.settings) as context,
    ):
        yield context, access.settings


def outcomes(results):
    ordered = sorted(results, key=lambda result: result.stack)
    return [[verdict.outcome for verdict in result.verdicts] for result in ordered]


EXPECTED = [["mismatched"], ["mismatched"], ["matched"], [], ["mismatched"], ["matched"]]


def test_a_helper_gives_each_stack_the_result_that_the_command_would(checked_fleet, tasks):
    with previewing(checked_fleet) as (context, settings):
        helper = Helper(settings, 1)
        (line,) = helper.lines()
        results = [line.preview(task) for task in tasks]
        helper.stop()

        assert results == [preview_stack(context, task) for task in tasks]
        assert outcomes(results) == EXPECTED
        assert helper.process.wait() == 0


def test_the_stacks_of_a_helper_that_dies_are_previewed_again(checked_fleet, tasks, monkeypatch):
    has_died = threading.Event()

    def preview_once_it_has_died(context, task):
        assert has_died.wait(60)
        return preview_stack(context, task)

    class DyingHelper(Helper):
        def lines(self):
            lines = super().lines()
            assert lines
            self.process.kill()
            self.process.wait()
            for line in lines:
                line.preview = told_of(line.preview)
            return lines

    def told_of(preview):
        return lambda task: has_died.set() or preview(task)

    monkeypatch.setattr(local_runner, "preview_stack", preview_once_it_has_died)
    monkeypatch.setattr(local_runner, "_STACKS_AT_ONCE", 2)
    monkeypatch.setattr(local_runner, "Helper", DyingHelper)
    monkeypatch.setattr(local_runner, "usable_cores", lambda: 2)
    with previewing(checked_fleet) as (context, settings), LocalRunner(context, settings) as runner:
        runner.start_helper()
        assert outcomes(preview_each(runner, tasks)) == EXPECTED


@pytest.mark.parametrize(
    ("own", "idle", "seconds_left", "helpers"),
    [
        (0.95, 0.9, 60, 1),
        (0.95, 6.8, 60, 7),
        (0.95, 6.8, 7, 2),
        (0.95, 6.8, 2, 0),
        (0.95, 0.2, 60, 0),
        (0.2, 6.8, 60, 0),
    ],
)
def test_helpers_start_only_where_they_save_time(own, idle, seconds_left, helpers):
    assert helpers_worth_starting(Load(own, idle), seconds_left) == helpers
