"""What only a dead plan holds is dropped, and nothing that anything else needs."""

import os

import pytest

from shadowplan import RunFailedError
from shadowplan.errors import StalePlanError
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import Request
from shadowplan.fleet.queue.store import Runs, progress_write
from shadowplan.fleet.stacks import Trouble, troubles
from shadowplan.journal import blobs, keys
from shadowplan.journal.connection import redis_of
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.stacks import StackRecord, update_stack_record
from shadowplan.settings import RetentionLimits as Limits
from shadowplan.upkeep.backup import back_up
from shadowplan.upkeep.restore import restore
from shadowplan.upkeep.retention import Retention, maintain
from tests.support.journals import access_to

SIZE = 1_200_000
STACK = """
resource "terraform_data" "function" {
  input = filesha256("${path.module}/function.zip")
}
"""


@pytest.fixture
def planning(fleet):
    """Plans the stack with a new zip each time."""
    (fleet.folder / "code").mkdir()
    fleet.write(STACK, "code/main.tf")

    def plan(stack="s"):
        (fleet.folder / "code/function.zip").write_bytes(os.urandom(SIZE))
        return fleet.client.plan(fleet.folder / "code", stack=stack)

    return plan


def zips_held(fleet):
    with fleet.journal() as journal:
        return sum(blobs.blob_sizes(journal).values()) // SIZE


def test_compact_drops_what_only_stale_and_cancelled_plans_hold(fleet, planning):
    cancelled = planning("only-planned")
    cancelled.cancel()
    fleet.worker()
    stale, applied, fresh = (planning(name).wait().plan.id for name in ("s", "s", "other"))
    fleet.client.apply(plan_id=applied).wait()
    assert zips_held(fleet) == 4

    said = fleet.run("compact").stdout

    assert zips_held(fleet) == 2
    assert "2 plans" in said
    assert fleet.client.run(cancelled.id).status == "cancelled"
    with pytest.raises(RunFailedError) as refusal:
        fleet.client.apply(plan_id=stale).wait()
    assert isinstance(refusal.value.errors[""], StalePlanError)
    fleet.client.apply(plan_id=fresh).wait()
    assert not fleet.client.plan(stack="s").wait().plan.has_changes


def test_a_failure_outlasts_retention_until_its_stack_is_mended(fleet):
    def compact():
        with fleet.journal() as journal:
            Retention(access_to(journal), everything=True).run()
            return troubles(journal, ["s"]), [run.id for run in Runs(journal).listed("ended")]

    def files(text):
        return {"resource": {"terraform_data": {"a": {"input": f'${{tonumber("{text}")}}'}}}}

    fleet.worker()
    fleet.replays_clean = False  # No job is left to replay.
    failed = fleet.client.apply(files("many"), stack="s")
    with pytest.raises(RunFailedError):
        failed.wait()
    with fleet.journal() as journal:
        Retention(access_to(journal)).drop_run(failed.id)

    assert compact() == ({"s": Trouble(failed=failed.id)}, [failed.id])
    assert "tonumber" in fleet.run("wait", failed.id, code=1).stderr

    fleet.client.apply(files("1"), stack="s").wait()
    assert compact() == ({}, [])


def test_an_expired_plan_takes_its_files_along_but_not_those_of_its_stack(fleet, planning):
    fleet.worker()
    planning().wait()
    fleet.client.apply(fleet.folder / "code", stack="s").wait()
    planning().wait()

    with fleet.journal() as journal:
        Retention(access_to(journal, run_retention_days=1e-9)).run()

    assert zips_held(fleet) == 1
    assert not fleet.client.plan(stack="s").wait().plan.has_changes


def test_workers_drop_a_dead_plan_once_it_is_quiet_and_every_group_has_read_it(fleet, planning):
    worker = fleet.worker()
    planning().wait()
    fleet.client.apply(plan_id=planning().wait().plan.id).wait()
    worker.terminate()
    worker.wait()

    def after_a_turn(**limits):
        redis_of(journal).delete("sp:fleet:retention", "sp:fleet:retention:lease")
        maintain(access_to(journal, retention=Limits(**limits)))
        return zips_held(fleet)

    with fleet.journal() as journal:
        assert after_a_turn() == 2
        Feeds(journal).create_group("staging")
        assert after_a_turn(quiet_minutes=1e-9) == 2
        Feeds(journal).delete_group("staging")
        assert after_a_turn(quiet_minutes=1e-9) == 1


def test_an_operator_is_told_what_fills_a_full_redis_and_drops_one_run(fleet, planning):
    worker = fleet.worker()
    kept, large = planning().wait(), planning().wait()
    worker.terminate()
    worker.wait()
    queued = fleet.client.plan(fleet.folder / "code", stack="elsewhere")
    assert "has not ended" in fleet.run("compact", "--run", queued.id, code=1).text
    with fleet.journal() as journal:
        redis_of(journal).config_set("maxmemory", 1)
        try:
            said = fleet.run("compact").stdout
            doctor = fleet.run("doctor", code=1).stdout
            fleet.run("compact", "--run", kept.id)
            assert zips_held(fleet) == 1
            fleet.run("compact", "--run", large.id)
            assert zips_held(fleet) == 1, "the queued run has the same files"
        finally:
            redis_of(journal).config_set("maxmemory", 0)

    assert "2.4 MB  files of stacks and plans" in said
    assert f"1.2 MB  {large.id}" in said
    assert "2.4 MB for files of stacks and plans" in doctor
    assert "There is no run" in fleet.run("compact", "--run", large.id, code=1).text


@pytest.mark.parametrize("holder", ["stack", "bundle", "upload", "nobody"])
def test_a_blob_stays_while_a_record_names_it_or_it_was_just_used(journal, holder):
    content, bundle = "file:" + "a" * 32, "bundle:" + "b" * 32
    seal, redis = journal.keyring.seal, redis_of(journal)
    redis.hset(keys.BLOBS, content, seal(b"content", content))
    redis.hset(keys.BLOBS, bundle, seal({"main.tf": content}, bundle))
    if holder == "stack":
        redis.hset(keys.partition_of("s").stack_records, "s", seal({"new field": bundle}, "s"))
    elif holder != "nobody":
        redis.zadd(keys.BLOB_USES, {bundle if holder == "bundle" else content: journal.now()})

    Retention(access_to(journal)).run()

    kept = {"stack": {content, bundle}, "bundle": {content, bundle}, "upload": {content}}
    assert set(blobs.blob_sizes(journal)) == kept.get(holder, set())


def test_no_blob_is_dropped_while_a_stacks_record_cannot_be_read(journal):
    name = "bundle:" + "b" * 32
    redis_of(journal).hset(keys.BLOBS, name, journal.keyring.seal({}, name))
    redis_of(journal).hset(keys.partition_of("s").stack_records, "s", "junk")

    retention = Retention(access_to(journal), everything=True)
    retention.run()

    assert (list(blobs.blob_sizes(journal)), retention.tally["unreadable"]) == ([name], 1)


def test_a_cancelled_apply_stays_and_is_backed_up_while_its_stack_needs_its_files(
    journal, tmp_path
):
    claims, runs = Claims(journal, Broker.beside(journal), 30), Runs(journal)
    run = claims.submit(Request(kind="apply", stack="s")).id
    redis_of(journal).hset(*progress_write(run, "phase", "apply"))
    redis_of(journal).hset(*(written := runs.secret_write(run, "written:apply:1", b"a file")))
    claims.cancel(run)
    update_stack_record(journal, "s", lambda _: StackRecord(writing_run=run))

    Retention(access_to(journal), everything=True).run()
    back_up(journal, tmp_path / "saved")
    redis_of(journal).flushall()
    restore(journal, tmp_path / "saved")

    assert redis_of(journal).hget(*written[:2]) == written[2]
    update_stack_record(journal, "s", lambda _: StackRecord())
    Retention(access_to(journal), everything=True).run()
    assert redis_of(journal).hget(*written[:2]) is None
    assert troubles(journal, ["s"]) == {"s": Trouble(failed=run)}


def test_compact_drops_the_files_of_plans_that_a_restore_did_not_bring_back(fleet, planning):
    worker = fleet.worker()
    *_, applied = (planning().wait().plan.id for _ in range(3))
    fleet.client.apply(plan_id=applied).wait()
    worker.terminate()
    worker.wait()
    fleet.run("backup", "saved")
    with fleet.journal() as journal:
        redis_of(journal).flushdb()
    fleet.run("restore", "saved")
    assert zips_held(fleet) == 3

    fleet.run("compact")

    assert zips_held(fleet) == 1
