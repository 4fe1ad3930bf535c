"""Reading runs: their progress, leases, reports and results. All that moves one is in `claims`."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar

import msgpack
import msgspec

from shadowplan.config.inputs import Given
from shadowplan.errors import InputError, StalePlanError
from shadowplan.fleet.queue.model import Approval, Context, JobReport, Progress, partition_in
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import Redis, RedisHolder, redis_of
from shadowplan.journal.keys import ALL_PARTITIONS, partition_of
from shadowplan.journal.store import Journal, pages
from shadowplan.planning.model import Gate, Planned, SavedPlan

T = TypeVar("T")
Write = tuple[str, str, bytes]

_BATCH = 1000
ANSWER = "answer:"
_APPROVAL = "approval:"
_DECLINED = "declined:"


class Routing(NamedTuple):
    """Where an open run's messages go, how many are under way, and when the last was sent."""

    run: str
    queue: str
    fleet: str
    worker: str
    wakes: int
    woken: bytes
    awaits: str  # The run of another stack that must end before this one starts.


class Runs:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._redis = redis_of(journal)
        self._keyring = journal.keyring

    def progress(self, run: str) -> Progress:
        found = progress_of(self._redis.hgetall(partition_in(run).run(run)))
        if found is None:
            raise InputError(
                f"There is no run {run} in this journal. Ended runs are kept for "
                "run_retention_days, and a failover can lose a new one. See `shadowplan status`."
            )
        return found

    def progresses(self, runs: Sequence[str]) -> list[Progress | None]:
        """Return where each run stands, with None for one that is not kept."""
        return _progresses(self._redis, runs)

    def count_ended(self) -> int:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            pipeline.zcard(f"{partition.runs}ended")
        return sum(pipeline.execute())

    def lengths(self, runs: Sequence[str], part: Literal["ready", "errors"]) -> list[int]:
        pipeline = self._redis.pipeline(transaction=False)
        for run in runs:
            pipeline.llen(partition_in(run).run(run, part))
        return list(pipeline.execute())

    def changes(self, run: str) -> dict[str, str]:
        """Return, by job, what is worth showing of it. This index is not encrypted."""
        index = self._redis.hgetall(partition_in(run).run(run, "changes"))
        return {job.decode(): label.decode() for job, label in index.items()}

    def find(self, digits: str, *, plan: bool) -> str:
        """Return the run whose id, or whose plan's id, starts with these digits, or else ""."""
        if int(digits[:2], 16) >= len(ALL_PARTITIONS):
            return ""
        prefix = ALL_PARTITIONS[int(digits[:2], 16)].runs
        if not plan:
            for key in ("open", "ended"):
                for run, _ in self._redis.zscan_iter(prefix + key, f"run-{digits}*", _BATCH):
                    return str(run.decode())
        for _, run in self._redis.hscan_iter(f"{prefix}plans", f"plan-{digits}*", _BATCH):
            return str(run.decode())
        return ""

    def of_stack(self, stack: str, limit: int) -> list[Progress]:
        """Return the stack's last runs but for watches, the newest first. A limit of 0 is none."""
        runs = self._redis.lrange(partition_of(stack).runs_of(stack), -limit, -1)
        return list(filter(None, self.progresses([run.decode() for run in reversed(runs)])))

    def stacks(self) -> list[str]:
        """Return the names of the stacks that have runs, also of those that were only planned."""
        lists = self._redis.scan_iter("sp:run:{*}:of:*", count=5 * _BATCH, _type="list")
        return sorted({key.decode().partition(":of:")[2] for key in lists})

    def ids_of_stack(self, stack: str) -> list[str]:
        """Return the ids of the stack's runs but for watches, the newest first."""
        runs = self._redis.lrange(partition_of(stack).runs_of(stack), 0, -1)
        return [run.decode() for run in reversed(runs)]

    def ended_between(self, earliest: int, latest: int) -> Iterator[Progress]:
        """Yield the runs that ended at or between these times, in no order."""
        for page in pages(self._members("ended", (earliest, latest, -1)), 100):
            yield from filter(None, self.progresses(page))

    def newest_ended(self, until: int, before_id: str, batch: int) -> Iterator[Progress]:
        """Yield the runs that had ended by `until`, by falling time and then by falling id.

        With `before_id`, those that ended at `until` itself must have a lower id than that.
        """

        def of_partition(key: str) -> Iterator[tuple[float, str]]:
            offset = 0
            while page := self._redis.zrevrangebyscore(key, until, 0, offset, batch, True):
                yield from ((ended, run.decode()) for run, ended in page)
                offset += len(page)

        partitions = [of_partition(f"{partition.runs}ended") for partition in ALL_PARTITIONS]
        ordered = heapq.merge(*partitions, reverse=True)
        ids = (run for ended, run in ordered if not before_id or (ended, run) < (until, before_id))
        for page in pages(ids, batch):
            yield from filter(None, self.progresses(page))

    def events(self, run: str, start: int, stop: int = -1) -> list[tuple[str, str]]:
        """Return the run's events from the number `start` to `stop`, each as a status and a job."""
        entries = self._redis.lrange(partition_in(run).run(run, "events"), start, stop)
        return [tuple(entry.decode().split(" ", 1)) for entry in entries]

    def listed(self, which: Literal["open", "ended"], limit: int = 0) -> list[Progress]:
        return list_runs(self.journal, which, limit)

    def routings(self) -> list[Routing]:
        """Return where the messages of each open run go."""
        runs = self._members("open", ("-inf", "+inf", -1))
        pipeline = self._redis.pipeline(transaction=False)
        for run in runs:
            key = partition_in(run).run(run)
            pipeline.hmget(key, "queue", "fleet", "worker", "wakes", "woken", "awaits")
        routings = []
        for run, fields in zip(runs, pipeline.execute(), strict=True):
            queue, fleet, worker, wakes, woken, awaits = (field or b"" for field in fields)
            if queue:
                names = queue.decode(), fleet.decode(), worker.decode()
                routings.append(Routing(run, *names, int(wakes), woken, awaits.decode()))
        return routings

    def leases_outside(self, earliest: int, latest: int) -> list[str]:
        """Return the leases whose deadlines are not between these times, each as "RUN TICKET"."""
        return self._members("leases", (0, earliest, _BATCH), (latest, "+inf", _BATCH))

    def claimed_tickets(self, run: str) -> list[str]:
        members = self._redis.hkeys(f"{partition_in(run).runs}claims")
        pairs = (member.decode().split(" ", 1) for member in members)
        return [ticket for owner, ticket in pairs if owner == run]

    def alert(self, alert: Alert) -> None:
        """Queue an alert that comes with no event."""
        self._redis.xadd(partition_of(alert.stack).alerts, {"a": msgspec.msgpack.encode(alert)})

    def open_runs_of(self, stacks: Sequence[str]) -> list[Progress]:
        """Return the open runs of these stacks, each stack's in the order of their turns."""
        pipeline = self._redis.pipeline(transaction=False)
        for stack in stacks:
            pipeline.lrange(partition_of(stack).lock(stack), 0, -1)
        run_ids = [run.decode() for queued in pipeline.execute() for run in queued]
        return [run for run in self.progresses(run_ids) if run and run.is_open]

    def lock_holder(self, stack: str) -> str:
        """Return the id of the stack's run whose turn it is, or "" if the stack is idle."""
        run = self._redis.lindex(partition_of(stack).lock(stack), 0)
        return str(run.decode()) if run else ""

    def marks_after(self, seen: Mapping[str, int]) -> dict[str, int]:
        """Return the marks of the runs that have started, changed phase or ended since `seen`."""
        runs = {partition_in(run).run(run, "marks"): run for run in seen}
        after = {key: f"0-{seen[run]}" for key, run in runs.items()}
        changed = self._redis.xread(after) if after else []
        return {runs[key.decode()]: int(entries[-1][0].split(b"-")[1]) for key, entries in changed}

    def await_change(self, run: str, marks_seen: int, seconds: float) -> None:
        """Block until the run starts, changes phase or ends, or the time is up."""
        marks = {partition_in(run).run(run, "marks"): f"0-{marks_seen}"}
        self._redis.xread(marks, count=1, block=max(1, int(seconds * 1000)))

    def reports(
        self, run: str, start: int = 0, stop: int = -1, part: str = "log"
    ) -> list[JobReport]:
        sealed = self._redis.lrange(partition_in(run).run(run, part), start, stop)
        return [self._keyring.open(report, run, JobReport) for report in sealed]

    def errors(self, run: str) -> list[JobReport]:
        return self.reports(run, part="errors")

    def context(self, run: str) -> Context:
        return self._secret(run, "context", Context)

    def variables(self, run: str) -> tuple[Given, ...] | None:
        """Return an open run's variables with their ephemeral values, if it has any such."""
        sealed = self._redis.hget(partition_in(run).run_secrets(run), "variables")
        return self._keyring.open(sealed, run, tuple[Given, ...]) if sealed else None

    def saved_plan(self, run: str) -> SavedPlan:
        return self._secret(run, "plan", SavedPlan)

    def run_of_plan(self, plan_id: str) -> str:
        run = self._redis.hget(f"{partition_in(plan_id, 'plan').runs}plans", plan_id)
        if run is None:
            raise InputError(f"There is no plan {plan_id} in this journal. Plan again.")
        return str(run.decode())

    def planned(self, run: str) -> Iterator[tuple[str, Planned]]:
        """Yield each of the run's jobs with what it planned, in no order."""
        seen = set()
        for job, sealed in self._redis.hscan_iter(
            partition_in(run).run(run, "results"), count=1000
        ):
            if job not in seen and not job.startswith(b"keys:"):  # Format 1 has those too.
                seen.add(job)
                yield job.decode(), self._keyring.open(sealed, run, Planned)

    def results(self, run: str, jobs: Sequence[str], type_: type[T] | Any) -> list[T | None]:
        key = partition_in(run).run(run, "results")
        results: list[T | None] = []
        for page in pages(jobs):
            for sealed in self._redis.hmget(key, page):
                results.append(self._keyring.open(sealed, run, type_) if sealed else None)
        return results

    def gates(self, run: str) -> list[Gate]:
        """Return the gates of the run's current phase, as they were laid out."""
        return decode_gates(self._redis.hgetall(partition_in(run).run(run, "gates")))

    def unchanged(self, stack: str) -> dict[str, str]:
        marks = self._redis.hgetall(partition_of(stack).unchanged(stack))
        return {field.decode(): mark.decode() for field, mark in marks.items()}

    def result_write(self, run: str, job: str, result: object) -> Write:
        return (
            partition_in(run).run(run, "results"),
            job,
            self._keyring.seal(result, run, cite=True),
        )

    def planned_writes(self, run: str, job: str, planned: Planned) -> tuple[Write, ...]:
        """Return the writes that store a job's result, and index it if it is worth showing."""
        result = self.result_write(run, job, planned)
        if label := _label_of(planned):
            return result, (partition_in(run).run(run, "changes"), job, label.encode())
        return (result,)

    def first_answer(self, run: str, question: str, make: Callable[[], str]) -> str:
        """Return the run's one answer to a question. The first to ask makes it, for all workers."""
        key, field = (
            partition_in(run).run_secrets(run),
            ANSWER + self._keyring.digest(question.encode()),
        )
        if (sealed := self._redis.hget(key, field)) is None:
            self._redis.hsetnx(key, field, self._keyring.seal((question, make()), run))
            sealed = self._redis.hget(key, field)
        return self._keyring.open(sealed, run, tuple[str, str])[1]

    def approve(self, plan_run: str, approval: Approval) -> None:
        key, field, sealed = self.secret_write(plan_run, _APPROVAL + approval.by, approval)
        self._redis.hset(key, field, sealed)

    def approvals(self, plan_run: str) -> list[Approval]:
        """Return each approval of the plan that this run saved, one for each name."""
        key = partition_in(plan_run).run_secrets(plan_run)
        found = dict(self._redis.hscan_iter(key, f"{_APPROVAL}*", _BATCH))
        return [self._keyring.open(sealed, plan_run, Approval) for sealed in found.values()]

    def find_secret(self, run: str, field: str, type_: type[T]) -> T | None:
        """Return what `secret_write` stored under this field, if anything."""
        sealed = self._redis.hget(partition_in(run).run_secrets(run), field)
        return self._keyring.open(sealed, run, type_) if sealed else None

    def secret_write(self, run: str, field: str, record: object) -> Write:
        """Return the write that stores a sealed record with the run, under this field."""
        return partition_in(run).run_secrets(run), field, self._keyring.seal(record, run)

    def _members(self, key: str, *ranges: tuple[int | str, int | str, int]) -> list[str]:
        pipeline = self._redis.pipeline(transaction=False)
        for partition in ALL_PARTITIONS:
            for low, high, limit in ranges:
                pipeline.zrangebyscore(partition.runs + key, low, high, 0, limit)
        return [member.decode() for page in pipeline.execute() for member in page]

    def _secret(self, run: str, field: str, type_: type[T]) -> T:
        sealed = self._redis.hget(partition_in(run).run_secrets(run), field)
        if sealed is not None:
            return self._keyring.open(sealed, run, type_)
        (progress,) = self.progresses([run])
        if progress and progress.dropped == "stale":
            raise StalePlanError(
                f"The plan {progress.plan_id} is stale, and is no longer kept. Plan again."
            )
        raise InputError(f"The {field} of {run} is no longer kept. Plan again.")


def _label_of(planned: Planned) -> str:
    """Return why a job's result is worth showing. It is empty if it is not."""
    if planned.action != "no-op":
        return planned.action
    if planned.result.change and planned.result.change.importing:
        return "import"
    if planned.moved_from:
        return "move"
    return "drift" if planned.result.drift else ""


def list_runs(
    holder: RedisHolder,
    which: Literal["open", "ended"],
    limit: int = 0,
    until: float = float("inf"),
) -> list[Progress]:
    """List open runs by their submission, or ended ones by their end, the newest first."""
    redis = redis_of(holder)
    pipeline = redis.pipeline(transaction=False)
    for partition in ALL_PARTITIONS:
        pipeline.zrevrangebyscore(partition.runs + which, until, 0, 0, limit or -1, withscores=True)
    scored = sorted(chain.from_iterable(pipeline.execute()), key=lambda pair: -pair[1])
    ids = [run.decode() for run, _ in scored[: limit or None]]
    return list(filter(None, _progresses(redis, ids)))


def last_runs(journal: Journal, stacks: Sequence[str]) -> list[Progress | None]:
    """Return each stack's newest run but for watches, or None if it has none."""
    redis = redis_of(journal)
    pipeline = redis.pipeline(transaction=False)
    for stack in stacks:
        pipeline.lindex(partition_of(stack).runs_of(stack), -1)
    runs = [run and run.decode() for run in pipeline.execute()]
    found = iter(_progresses(redis, list(filter(None, runs))))
    return [next(found) if run else None for run in runs]


def _progresses(redis: Redis, runs: Sequence[str]) -> list[Progress | None]:
    pipeline = redis.pipeline(transaction=False)
    for run in runs:
        pipeline.hgetall(partition_in(run).run(run))
    return list(map(progress_of, pipeline.execute()))


def decode_gates(fields: Mapping[bytes, bytes]) -> list[Gate]:
    numbers = range(1, 1 + sum(name.startswith(b"jobs ") for name in fields))
    gates = [Gate(msgpack.unpackb(fields[b"jobs %d" % number]), set()) for number in numbers]
    for number in numbers:
        for follower in msgpack.unpackb(fields[b"next %d" % number]):
            gates[follower - 1].after.add(number - 1)
    return gates


def progress_write(run: str, field: str, value: str) -> Write:
    return partition_in(run).run(run), field, value.encode()


def progress_of(raw: dict[bytes, bytes]) -> Progress | None:
    """Return the run that a hash's fields describe, or None if there are none."""
    fields = {name.decode(): value.decode() for name, value in raw.items()}
    declined = {
        field.removeprefix(_DECLINED): value
        for field, value in fields.items()
        if field.startswith(_DECLINED)
    }
    return (
        msgspec.convert({**fields, "declined": declined}, Progress, strict=False)
        if fields
        else None
    )
