"""The shadow half of the provider pair: it answers from a sealed job's calls, and reaches nothing.

- The nth call of a method pairs with the nth record of that method, and consumes it. Validations
  and provisioners may come in any order: they take the earliest record with an equal config.
- A request that differs still gets the recorded answer, so one run finds every difference.
- A call with no record gets an empty answer. Differences are collected, and never raised.
- Production may leave out an upgrade when the same build wrote the state, and a validation of a
  config that was validated before. Either side may make such a call that the other did not.
- A delete's identity is compared only if the record has one. Terraform sends none in a replacement
  or to the legacy SDK, and nor did our first release.

Weak spot: the order of calls of different methods is not compared.
"""

from collections.abc import Sequence
from copy import deepcopy

from shadowplan.lifecycle.jobs import AnyJob, ApplyJob
from shadowplan.lifecycle.provider import (
    PROVISION,
    UPGRADE,
    VALIDATE,
    VALIDATE_DATA,
    VALIDATE_PROVISIONER,
    CallFailed,
    Message,
)
from shadowplan.records.events import Call
from shadowplan.replay.engine.comparison import Comparison
from shadowplan.values.codec import NULL

_VALIDATIONS = frozenset({VALIDATE, VALIDATE_DATA, VALIDATE_PROVISIONER})
_CHOSEN_BY_CONFIG = _VALIDATIONS | {PROVISION}


class RecordedProvider:
    def __init__(
        self, calls: Sequence[Call], comparison: Comparison, job: AnyJob | None = None
    ) -> None:
        self.paired = True  # Neither side made a call that the other was free to leave out.
        self._waiting = list(calls)
        self._consumed: list[Call] = []
        self._comparison = comparison
        self._job = job

    def call(self, method: str, request: Message) -> Message:
        record = self._take(method, request)
        if record is None:
            return self._without_record(method, request)
        if request.get("planned_state") == NULL and not record.request.get("planned_identity"):
            request = {name: field for name, field in request.items() if name != "planned_identity"}
        if request != record.request:
            self._comparison.requests(method, real=record.request, shadow=request)
        return _answer(record)

    def finish(self) -> None:
        """Report the records that no call has consumed."""
        waiting, self._waiting = self._waiting, []
        for record in waiting:
            if self._free_answer(record.method, record.request) is None:
                self._comparison.call("unreplayed-call", record.method)

    def _take(self, method: str, request: Message) -> Call | None:
        for index, record in enumerate(self._waiting):
            if record.method == method and (
                method not in _CHOSEN_BY_CONFIG or self._same_config(record, request)
            ):
                self._consumed.append(self._waiting.pop(index))
                return record
        return None

    def _without_record(self, method: str, request: Message) -> Message:
        answer = self._free_answer(method, request)
        if answer is None:
            nearest = next(
                (record.request for record in self._waiting if record.method == method), None
            )
            self._comparison.call("unexpected-call", method, real=nearest, shadow=request)
        return answer or {}

    def _free_answer(self, method: str, request: Message) -> Message | None:
        """Return the answer to a call that either side may leave out, or None for any
        other call.
        """
        job, answer = self._job, None
        if method == UPGRADE and job and job.stored and job.stored.build == job.subject.build:
            state = request.get("raw_state", {}).get("json", b"")
            answer = {"upgraded_state": state.decode(errors="replace")}
        elif method in _VALIDATIONS:
            same = (record for record in self._consumed if record.method == method)
            if earlier := next(
                (record for record in same if self._same_config(record, request)), None
            ):
                answer = _answer(earlier)
            elif method != VALIDATE_PROVISIONER and self._was_validated(request):
                answer = {}
        self.paired &= answer is None
        return answer

    def _was_validated(self, request: Message) -> bool:
        job = self._job
        if not (isinstance(job, ApplyJob) and job.validated and job.config):
            return False
        return self._comparison.same_config({"config": job.config.value}, request)

    def _same_config(self, record: Call, request: Message) -> bool:
        return self._comparison.same_config(record.request, request)


def _answer(record: Call) -> Message:
    if record.response is None:
        raise CallFailed(record.failure, output=record.output, sent=record.sent)
    return {
        name: deepcopy(field) if isinstance(field, list | dict) else field
        for name, field in record.response.items()
    }
