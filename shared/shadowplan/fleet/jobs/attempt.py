"""One go at one job: performing it, and saying how it ends.

A job's function gets its task from the run's planner, hands it to `perform`, and returns `ending`.
If anything raises on the way, the runner asks `cut_short` instead.
"""

import threading
import time
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import InfrastructureError, ShadowplanError, raised_at
from shadowplan.fleet.driving.configured import ConfiguredProvider
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.folders.base import Kept, Visit
from shadowplan.fleet.jobs.intents import Intents
from shadowplan.fleet.jobs.live_calls import Answerers, LiveCalls
from shadowplan.fleet.jobs.messages import problem_of
from shadowplan.fleet.jobs.recent_secrets import RecentSecrets
from shadowplan.fleet.jobs.running import Refused, Running
from shadowplan.fleet.metrics import Metrics
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.claims import Claims, Ending
from shadowplan.fleet.queue.model import JobReport, failure_report
from shadowplan.fleet.queue.rate_limits import Draining, RateLimits
from shadowplan.fleet.recovery.bare_endings import only_effects, unrecorded
from shadowplan.fleet.recovery.interruptions import interrupted
from shadowplan.journal import sizes
from shadowplan.journal.failures import RedisError
from shadowplan.journal.recording import RecordingProvider
from shadowplan.journal.store import Append, Head
from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.jobs import AnyJob, ApplyJob, DiffJob, ImportJob, Marked, Result
from shadowplan.lifecycle.provider import APPLY, PROVISION, CallFailed
from shadowplan.planning.tasks.messages import describe, error_of, warnings_of
from shadowplan.planning.tasks.task import Task
from shadowplan.records.events import Applied, Call, Effect, Intent, JobEvent, Returned
from shadowplan.secrets import digests
from shadowplan.secrets.stored import job_secrets
from shadowplan.values.schema import Schema

_NO_EFFECT = Effect()


class Performed(NamedTuple):
    """What came of running a job through the engine.

    `event` is the journal's form, with no effect yet.
    """

    event: JobEvent
    result: Result
    schema: Schema
    provider: ConfiguredProvider
    seconds: float


class Services(NamedTuple):
    claims: Claims
    plugins: Plugins
    metrics: Metrics
    limits: RateLimits
    recent_secrets: RecentSecrets
    draining: threading.Event


class Attempt:
    def __init__(self, running: Running, run: OpenRun, services: Services) -> None:
        self.claim = claim = running.claim
        self._running = running
        self.run = run
        self.address = parse_address(claim.job.address)
        self.slot = claim.job.slot
        self._services = services
        self._journal = journal = services.claims.journal
        state = journal.open_state(claim.lease.stack, claim.job.address, claim.state)
        self._intents = Intents(
            services.claims, running, Head(claim.head, state), services.draining
        )
        self._record: JobEvent | None = None  # Of the last `perform`; no result if it raised.
        self._visits: list[Visit] = []
        self.faults: list[Exception] = []  # Bugs of ours that the job has outlived.

    @property
    def head(self) -> Head:
        return self._intents.head

    def perform(self, task: Task[AnyJob], before_call: Effect = _NO_EFFECT) -> Performed:
        """Run a job through the engine.

        `before_call` is a change to state that lands with its intent.
        """
        provider = self.run.world.provider(task.setup)
        job, schema, secrets = task.job, task.schema, task.secrets
        services, started = self._services, time.monotonic()
        self.run.secrets.add(secrets | provider.own_credentials)
        job, fleeting = digests.without_ephemeral(job, self._journal.keyring)
        self._running.use(job.subject.type, f"{job.subject.source} {provider.account_key}")
        sizes.check_config(job)
        self._running.wait_for_room(job)
        self._journal.put_schema(schema)
        visit = self.run.folder.visit(job, schema, is_sure=provider.folder is not None)
        self._visits.append(visit)
        calls: list[Call] = []
        try:
            with (
                provider.lease(self.claim.lease.run, visit.folder) as process,
                services.recent_secrets.including(job, schema),
            ):
                recording = RecordingProvider(
                    Answerers(process, self.run, job.subject, schema, fleeting, provider.grant),
                    lambda: provider.credentials | job_secrets(job, schema) | secrets,
                    services.recent_secrets.secrets,
                    self.run.secrets,
                )
                calls = recording.calls
                live = LiveCalls(
                    self._running,
                    recording,
                    services.limits.turns(
                        job.subject,
                        provider.account_key,
                        self.claim.background,
                        self._running.abandoned,
                    ),
                    self._intents,
                    self._announced(job),
                    replace(before_call, provider=provider.ref),
                    schema,
                    self._journal.keyring,
                )
                result = run_job(job, schema, live, services.plugins.rules)
        finally:
            services.metrics.count_calls(calls)
            self._record = self._event(job, calls, provider, task)
        event = self._record = replace(self._record, result=result, retries=live.retries)
        if not self._intents.open:
            sizes.check_answer(job, result)
        return Performed(event, result, schema, provider, time.monotonic() - started)

    def ending(
        self, done: Performed, effect: Effect | None = None, *, told: bool = False
    ) -> Ending:
        """Return the ending of a performed job.

        `told` reports it to the user even if all went well.
        """
        lease, event, address = self.claim.lease, done.event, self.claim.job.address
        if effect:
            closed: dict[str, Intent | None] = dict.fromkeys(self._intents.open)
            event = replace(event, effect=replace(effect, intents=effect.intents | closed))
        event = sizes.fitted_event(event)
        append = Append(stack=lease.stack, address=address, event=event, since=self.claim.head)
        error = error_of(address, done.result, done.schema, self.run.config)
        report = (
            failure_report(lease.job, error) if error else JobReport(job=lease.job, status="done")
        )
        warnings = warnings_of(address, done.result, done.schema, self.run.config)
        if done.provider.warnings and done.provider.key not in self.run.warned:
            self.run.warned.add(done.provider.key)
            own = f"provider {done.provider.ref}"
            warnings += tuple(
                describe(own, warning, done.provider.schema) for warning in done.provider.warnings
            )
        output = done.result.output
        return Ending(
            status=report.status,
            intended=bool(self._intents.open),
            appends=(append,),
            report=replace(report, warnings=warnings, output=output, seconds=done.seconds)
            if told or error or warnings
            else None,
        )

    def with_files(self, ending: Ending) -> Ending:
        """Add the files that the job wrote. No failure here may cost the provider's answer."""
        for visit in self._visits:
            try:
                kept = self.run.folder.changes_of(visit)
            except Exception as error:
                why = f"{self.address}: the files that it wrote are not kept: {raised_at(error)}."
                kept = Kept(warnings=(why,))
            if kept.writes:
                ending = replace(ending, writes=(*ending.writes, *kept.writes), pin=True)
            if kept.warnings:
                report = ending.report or JobReport(job=self.claim.lease.job, status=ending.status)
                warnings = (*report.warnings, *kept.warnings)
                ending = replace(ending, report=replace(report, warnings=warnings))
        return ending

    def bare_ending(self, done: Performed, effect: Effect, error: Exception) -> Ending:
        """Return an ending that stores only the job's effect, since the full one raised."""
        self.faults.append(error)
        lease = self.claim.lease
        closed: dict[str, Intent | None] = dict.fromkeys(self._intents.open)
        event = JobEvent(run=lease.run, effect=replace(effect, intents=effect.intents | closed))
        append = Append(
            stack=lease.stack, address=self.claim.job.address, event=event, since=self.claim.head
        )
        ending = Ending(
            status="failed" if done.result.errors else "done",
            intended=bool(self._intents.open),
            appends=(append,),
        )
        return only_effects(ending, lease, error)

    def cut_short(self, error: Exception) -> Ending | None:
        """Return the ending of a job that an error cut short.

        Return None if the journal has nothing to learn, because no call was cut off and no intent
        is open.
        """
        address, intents, record = self.claim.job.address, self._intents, self._record
        in_engine = record is not None and record.result is None
        if not in_engine and not intents.open:
            return None
        record = record or JobEvent(run=self.claim.lease.run)
        uncalled = in_engine and isinstance(error, Refused | Draining | RedisError)
        unanswered = in_engine and isinstance(error, CallFailed)
        problem = _no_call(address, error) if uncalled else problem_of(error, address)
        last = record.calls[-1] if record.calls else None
        never_left = unanswered and last is not None and last.method == APPLY and not last.sent
        event = replace(record, result=None, failure=str(problem).partition("\n")[0])
        ending = interrupted(
            self.claim,
            sizes.fitted_event(event),
            problem,
            intents.open,
            sent=intents.sent and not never_left,
            retry=uncalled or unanswered,
        )
        if isinstance(error, Refused) and error.cancelled:
            return replace(ending, status="cancelled", report=None)
        return ending

    def applied(
        self, job: DiffJob | ApplyJob | ImportJob, done: Performed, returned: Returned | None = None
    ) -> Applied:
        return Applied(
            subject=job.subject,
            schema=done.schema.digest,
            provider_setup=done.provider.setup,
            config=digests.journal_config(job.config, done.schema, self._journal.keyring),
            lifecycle=job.lifecycle,
            returned=returned,
        )

    def _announced(self, job: AnyJob) -> dict[str, Intent]:
        lease = self.claim.lease
        provision = Intent(run=lease.run, job=lease.job, step="provision")
        if not isinstance(job, ApplyJob):
            return {PROVISION: provision}
        provision = replace(provision, dependencies=job.dependencies)
        return {PROVISION: provision, APPLY: replace(provision, step=job.step)}

    def _event(
        self, job: AnyJob, calls: list[Call], provider: ConfiguredProvider, task: Task[AnyJob]
    ) -> JobEvent:
        """Return the job's record. It lacks the job and its calls if they cannot be stored."""
        keyring, run = self._journal.keyring, self.claim.lease.run
        schema = task.schema
        try:
            job = digests.journal_job(job, schema, keyring)
            config = getattr(job, "config", None) or Marked()
            return JobEvent(
                run=run,
                job=job,
                # Those that the stored config lacks, such as a write-only value's, stay out.
                secrets=tuple(
                    text for text in sorted(task.secrets) if text.encode() in config.value
                ),
                schema=schema.digest,
                provider_setup=provider.setup,
                calls=tuple(digests.journal_call(call, schema, keyring) for call in calls),
            )
        except Exception as error:
            self.faults.append(error)
            return JobEvent(run=run, failure=unrecorded(error, self.claim.lease))


def _no_call(address: str, error: Exception) -> ShadowplanError:
    why = "Redis was away" if isinstance(error, RedisError) else error
    return InfrastructureError(f"{address}: no call was made, since {why}. Apply again.")
