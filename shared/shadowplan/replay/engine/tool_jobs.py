"""Engine replay of a job that terraform or tofu ran.

Our engine gets the tool's config and prior state. It must send the same requests, so the same
proposed state and the same apply, and reach the same action, planned value and object. It may
differ only in this:

- The tool validates an instance several times, and no request names it, so a record holds one
  validation at most. One that the record lacks passes.
- Capabilities and `provider_meta` belong to the client and the module, not to the change. Nor is
  an import by identity ours to make.
- In a replacement's second plan Terraform sends an identity with the null prior. We send none.
- Sensitivity does not travel on the wire, so neither marks nor an update of marks alone count.
- Provisioners, conditions and the tool's own checks are not seen either. Taint is not compared,
  and in a run that failed, an error of our own may be the one that the tool raised.
"""

from msgspec.structs import replace

from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.jobs import Change, Diagnostic, Marked, Result, StoredObject
from shadowplan.lifecycle.provider import VALIDATE, VALIDATE_DATA, Message, ProviderProtocol
from shadowplan.records.events import Call, JobEvent
from shadowplan.replay.engine.comparison import Comparison
from shadowplan.replay.engine.recorded_provider import RecordedProvider
from shadowplan.values.codec import NULL
from shadowplan.values.schema import Schema

# In the result of each job of a failed run, unless the tool was seen to act on that result.
RUN_FAILED = Diagnostic(
    severity="warning", origin="input", summary="The recorded run failed or was cancelled"
)

_NOT_COMPARED = frozenset({"client_capabilities", "provider_meta", "identity"})


def replay_recorded(event: JobEvent, schema: Schema, rules: Rules, comparison: Comparison) -> None:
    assert event.job and event.result
    calls = [replace(call, request=_compared(call.request)) for call in event.calls]
    provider = RecordedProvider(calls, comparison, event.job)
    real, shadow = event.result, run_job(event.job, schema, _Tolerant(provider, calls), rules)
    provider.finish()
    own_errors = [error for error in shadow.errors if error.origin == "provider"]
    if own_errors and RUN_FAILED in real.diagnostics:
        return
    comparison.results(real=_decision(real), shadow=_decision(shadow), warnings=False)


class _Tolerant:
    def __init__(self, provider: ProviderProtocol, calls: list[Call]) -> None:
        self._provider = provider
        self._unrecorded = {VALIDATE, VALIDATE_DATA} - {call.method for call in calls}

    def call(self, method: str, request: Message) -> Message:
        return {} if method in self._unrecorded else self._provider.call(method, _compared(request))


def _compared(request: Message) -> Message:
    left_out = _NOT_COMPARED | ({"prior_identity"} if request.get("prior_state") == NULL else set())
    return {name: field for name, field in request.items() if name not in left_out}


def _decision(result: Result) -> Result:
    stored = result.object
    return Result(
        object=stored and StoredObject(attributes=stored.attributes, private=stored.private),
        change=result.change and _change(result.change),
        # A path is cut short at a sensitive value, and so depends on the marks.
        diagnostics=tuple(replace(error, path=()) for error in result.errors),
    )


def _change(change: Change) -> Change:
    marks_only = change.action == "update" and change.before.value == change.after.value
    return Change(
        action="no-op" if marks_only else change.action,
        after=Marked(value=change.after.value),
        replace_paths=change.replace_paths,
    )
