"""One go at one job: the engine against a live provider, with every call written down."""

import time
from collections.abc import Callable
from typing import NamedTuple

import redis
from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import InfrastructureError, InternalError, ShadowplanError
from shadowplan.fleet.jobs.configured import ConfiguredProvider
from shadowplan.fleet.jobs.messages import error_of, warnings_of, with_output
from shadowplan.fleet.jobs.read_retries import PacedProvider
from shadowplan.fleet.jobs.recent_secrets import RecentSecrets
from shadowplan.fleet.metrics import Metrics
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.claims import Claim, Claims, Ending, Lease
from shadowplan.fleet.queue.model import JobStatus, Report, failure_report
from shadowplan.fleet.queue.rate_limits import Draining, RateLimits
from shadowplan.fleet.recovery.interruptions import interrupted
from shadowplan.fleet.scope import Scope
from shadowplan.journal import secrecy, sizes
from shadowplan.journal.events import (
    CURRENT,
    Applied,
    Call,
    Effect,
    Intent,
    IntentEvent,
    JobEvent,
    Returned,
)
from shadowplan.journal.recording import RecordingProvider
from shadowplan.journal.store import Append, Head
from shadowplan.lifecycle import provider as methods
from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.jobs import AnyJob, ApplyJob, DiffJob, ImportJob, Result
from shadowplan.lifecycle.provider import CallFailed, Message, Provider
from shadowplan.values.schema import Schema


class CutShort(Exception):
    """The job cannot go on, and ends like this."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class _NotCalled(Exception):
    def __init__(self, status: JobStatus, why: str) -> None:
        super().__init__(why)
        self.status = status


class Performed(NamedTuple):
    """`event` is the journal's form, with no effect yet."""

    event: JobEvent
    result: Result
    schema: Schema
    provider: ConfiguredProvider
    secret: bool
    seconds: float


class Services(NamedTuple):
    claims: Claims
    metrics: Metrics
    limits: RateLimits
    recent_secrets: RecentSecrets
    on_fault: Callable[[Exception, Lease], None]


class Attempt:
    def __init__(self, claim: Claim, scope: Scope, services: Services) -> None:
        self.claim = claim
        self.scope = scope
        self.address = parse_address(claim.job.address)
        self.slot = claim.job.slot
        self.head = Head(
            claim.head, scope.journal.open_state(scope.name, claim.job.address, claim.state)
        )
        self.before_intent = Effect()  # What else the intent's event changes.
        self._services = services
        self._claims = services.claims
        self._intents: dict[str, Intent] = {}
        self._sent = False
        self._answered: JobEvent | None = None

    def perform(self, job: AnyJob, provider: ConfiguredProvider, schema: Schema) -> Performed:
        scope, started = self.scope, time.monotonic()
        sizes.check_config(job)
        scope.journal.put_schema(schema)
        calls: list[Call] = []
        recent_secrets = self._services.recent_secrets
        try:
            with provider.lease() as process, recent_secrets.including(job, schema):
                recording = RecordingProvider(
                    _Routed(process, scope.plugins, schema),
                    lambda: provider.credentials | secrecy.job_secrets(job, schema),
                    lambda call: self._announce(job, call, provider, schema),
                    recent_secrets.secrets,
                )
                calls = recording.calls
                turns = self._services.limits.turns(
                    job.subject, provider.key, scope.request.background
                )
                paced = PacedProvider(recording, turns)
                result = run_job(job, schema, paced, scope.plugins.rules)
        except Exception as error:
            raise self._cut_short(self._event(job, calls, provider, schema), error) from None
        finally:
            self._services.metrics.count_calls(calls)
        event = self._answered = replace(
            self._event(job, calls, provider, schema), result=result, retries=paced.retries
        )
        if not self._intents:
            sizes.check_answer(job, result)
        secret = secrecy.holds_sensitive_value(event, schema)
        return Performed(event, result, schema, provider, secret, time.monotonic() - started)

    def ending(
        self, done: Performed, effect: Effect | None = None, *, told: bool = False
    ) -> Ending:
        """`told` reports the job to the user even if all went well."""
        lease, event, address = self.claim.lease, done.event, self.claim.job.address
        if effect:
            closed: dict[str, Intent | None] = dict.fromkeys(self._intents)
            event = replace(
                event, effect=replace(effect, intents=effect.intents | closed, secret=done.secret)
            )
        secret = done.secret or secrecy.holds_risky_text(event)
        event = sizes.fitted_event(event)
        append = Append(
            stack=lease.stack, address=address, event=event, secret=secret, since=self.claim.head
        )
        error = error_of(address, done.result, done.schema)
        report = failure_report(lease.job, error) if error else Report(job=lease.job, status="done")
        warnings = warnings_of(address, done.result, done.schema)
        output = done.result.output
        return Ending(
            status=report.status,
            intended=bool(self._intents),
            appends=(append,),
            report=replace(report, warnings=warnings, output=output, seconds=done.seconds)
            if told or error or warnings
            else None,
        )

    def abandoned(self, error: ShadowplanError) -> Ending | None:
        """How to end if a fault of ours strikes after a call with a side effect."""
        if not self._intents:
            return None
        event = sizes.fitted_event(self._answered or JobEvent(run=self.claim.lease.run))
        event = replace(event, result=None, failure=str(error))
        return interrupted(self.claim, event, error, self._intents, sent=self._sent, retry=False)

    def applied(
        self, job: DiffJob | ApplyJob | ImportJob, done: Performed, returned: Returned | None = None
    ) -> Applied:
        return Applied(
            subject=job.subject,
            schema=done.schema.digest,
            provider_setup=done.provider.setup,
            config=secrecy.journal_config(job.config, done.schema, self.scope.journal.keyring),
            lifecycle=job.lifecycle,
            returned=returned,
        )

    def _event(
        self, job: AnyJob, calls: list[Call], provider: ConfiguredProvider, schema: Schema
    ) -> JobEvent:
        keyring = self.scope.journal.keyring
        return JobEvent(
            run=self.claim.lease.run,
            job=secrecy.journal_job(job, schema, keyring),
            schema=schema.digest,
            provider_setup=provider.setup,
            calls=tuple(secrecy.journal_call(call, schema, keyring) for call in calls),
        )

    def _announce(
        self, job: AnyJob, call: Call, provider: ConfiguredProvider, schema: Schema
    ) -> None:
        """Returns only once the intent is durable and the claim is still ours."""
        lease, keyring = self.claim.lease, self.scope.journal.keyring
        applying = isinstance(job, ApplyJob) and call.method == methods.APPLY
        intent = Intent(
            run=lease.run,
            job=lease.job,
            step=self.claim.job.operation if applying else "provision",  # type: ignore[arg-type]
            dependencies=job.dependencies if isinstance(job, ApplyJob) else (),
        )
        effect = replace(self.before_intent, intents={lease.token: intent}, provider=provider.ref)
        kept = sizes.fitted_call(secrecy.journal_call(call, schema, keyring))
        event = IntentEvent(run=lease.run, effect=effect, call=kept)
        append = Append(
            stack=lease.stack, address=self.claim.job.address, event=event, since=self.head.number
        )
        earlier, self._intents = self._intents, {lease.token: intent}
        asked = time.monotonic()
        verdict = self._intend(append)
        if verdict in ("lost", "cancelled", "moved"):
            # "lost" can answer a repeat whose first sending landed, so that intent stays ours.
            self._intents = self._intents if verdict == "lost" else earlier
            raise _NotCalled(
                "cancelled" if verdict == "cancelled" else "retry", f"the job {verdict}"
            )
        if time.monotonic() - asked > self._claims.lease_seconds:
            raise _NotCalled("retry", "the worker stalled past its lease")
        self._sent = True

    def _intend(self, append: Append) -> str:
        while True:
            verdict, after = self._claims.intend(self.claim.lease, append, self.head)
            if verdict != "conflict":
                if verdict == "ok":
                    self.head = after
                return verdict
            # Usually a deposed object's job, which does not concern this one.
            before, self.head = (
                self.head.state,
                self.scope.journal.head(append.stack, append.address),
            )
            now = self.head.state
            if now.objects.get(self.slot) != before.objects.get(self.slot) or (
                self.slot == CURRENT and now.open_creates
            ):
                return "moved"

    def _cut_short(self, event: JobEvent, error: Exception) -> CutShort:
        address, sent, retry = self.claim.job.address, self._sent, True
        problem: ShadowplanError
        if isinstance(error, CallFailed):
            problem = with_output(error, address)
            last = event.calls[-1] if event.calls else None
            sent = sent and not (last and last.method == methods.APPLY and not last.sent)
        elif isinstance(error, _NotCalled | Draining | redis.RedisError):
            why = "Redis was away" if isinstance(error, redis.RedisError) else error
            problem = InfrastructureError(f"{address}: no call was made, since {why}. Apply again.")
        elif isinstance(error, ShadowplanError):
            problem, retry = error, False
        else:
            self._services.on_fault(error, self.claim.lease)
            problem, retry = internal_error(error), False
        event = sizes.fitted_event(replace(event, failure=str(problem).partition("\n")[0]))
        ending = interrupted(self.claim, event, problem, self._intents, sent=sent, retry=retry)
        if isinstance(error, _NotCalled) and error.status == "cancelled":
            ending = replace(ending, status="cancelled", report=None)
        return CutShort(ending)


class _Routed:
    """Hooks and provisioners are answered in the worker, and the rest by the provider."""

    def __init__(self, process: Provider, plugins: Plugins, schema: Schema) -> None:
        self._process = process
        self._plugins = plugins
        self._schema = schema

    def call(self, method: str, request: Message) -> Message:
        if method in (methods.PRE_DIFF, methods.POST_DIFF):
            return self._plugins.hooks.answer(method, request, self._schema)
        if method in (methods.VALIDATE_PROVISIONER, methods.PROVISION):
            return self._plugins.provisioners.answer(method, request)
        return self._process.call(method, request)


def internal_error(error: Exception) -> InternalError:
    # The exception's text could hold a value.
    return InternalError(
        f"shadowplan failed with {type(error).__name__}. This is a bug: please report it, with "
        "the frames in the worker's log."
    )
