"""A history as the jobs that our engine would have run, with the tool's decisions as results."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from shadowplan.lifecycle.jobs import (
    AnyJob,
    ApplyJob,
    Change,
    Diagnostic,
    DiffJob,
    ImportJob,
    Marked,
    RefreshJob,
    Result,
    StoredObject,
    Subject,
)
from shadowplan.lifecycle.objects import marked
from shadowplan.lifecycle.provider import UPGRADE_IDENTITY
from shadowplan.lifecycle.steps.normalize import normalize_blocks
from shadowplan.records.events import CURRENT
from shadowplan.replay.engine.tool_jobs import RUN_FAILED
from shadowplan.values import exact_json
from shadowplan.values.codec import NULL
from shadowplan.values.wire_value import is_known
from shadowplan_workers.recorder.attribution.calls import NO_ANSWER, SeenCall
from shadowplan_workers.recorder.attribution.histories import ObjectHistory
from shadowplan_workers.recorder.journalling import decisions
from shadowplan_workers.recorder.journalling.decisions import marks_of, stored_object
from shadowplan_workers.recorder.tool.state_and_plan import StateAndPlan

TWINS = "Its calls cannot be told apart from those of a twin, so they were not recorded."
CUT_SHORT = "The run ended before the tool had made all of this job's calls."
EVALUATED_TWICE = (
    "The tool planned it with one config and applied it with another, as it does with uuid() or "
    "timestamp()."
)

# The tool's own key for an object that it deposed and deleted in one run is never seen.
_DEPOSED = "00000000"


@dataclass
class RecordedJob:
    """One job. With no result, `failure` says why."""

    job: AnyJob | None = None
    calls: list[SeenCall] = field(default_factory=list)
    result: Result | None = None
    failure: str = ""
    objects: dict[str, StoredObject | None] = field(default_factory=dict)
    faithful: bool = True  # Its config is the one that was written, and is wholly known.


class JobBuilder:
    def __init__(self, history: ObjectHistory, subject: Subject, reported: StateAndPlan) -> None:
        self._history = history
        self._kind = history.kind
        self.subject = subject
        self._reported = reported
        self._change: Change | None = None
        self.is_data = subject.mode == "data"
        self.refreshed = self._answer() if self.is_data else decisions.refreshed_object(history)

    def steps(self) -> list[RecordedJob]:
        history = self._history
        if self.is_data:
            return [RecordedJob(failure=TWINS)] if history.ambiguous else list(self._data())
        if "plan" in history.ambiguous:
            planning = [RecordedJob(failure=TWINS)]
        else:
            planning = list(self._planning())
        if "apply" in history.ambiguous:
            return [*planning, RecordedJob(failure=TWINS)]
        applying = [step for step in (self._delete(), self._write()) if step]
        return planning + sorted(applying, key=lambda step: step.calls[-1].started)

    def _answer(self) -> StoredObject | None:
        history = self._history
        if not history.read or history.after:
            return history.after or history.before
        marks = history.entry.sensitive if history.entry else None
        return stored_object(
            self._kind, history.read.value("state"), history.before, sensitive=marks
        )

    def _data(self) -> Iterator[RecordedJob]:
        if read := self._history.read:
            marks = marks_of(self.refreshed)
            config = Marked(value=read.raw("config"), sensitive=marks)
            answer = marked(self._kind.schema.block, read.value("state"), marks)
            job = DiffJob(subject=self.subject, stored=self._history.before, config=config)
            change = Change(action="no-op", before=answer, after=answer)
            calls = [self._kind.validation(config.value), read]
            yield self._step(job, calls, Result(object=self.refreshed, change=change))

    def _planning(self) -> Iterator[RecordedJob]:
        history, stored = self._history, self._history.before
        loading = [history.upgrade, self._identity_upgrade(), history.read]
        if history.imported:
            adopt = ImportJob(subject=self.subject, id=history.imported.raw("id") or "")
            yield self._step(adopt, [history.imported, history.read], Result(object=self.refreshed))
            # What was just imported is not upgraded, and nor is what our own build wrote.
            stored = self.refreshed and replace(self.refreshed, build=self.subject.build)
            loading = []
        planned = history.plan is not None or self._is_destroyed_unplanned()
        # A destroy refreshes in one walk, and loads the outcome afresh to plan in another.
        apart = history.plan is not None and self._reported.destroys
        if history.read in loading and history.read and (apart or not planned):
            refresh = RefreshJob(subject=self.subject, stored=stored, deposed=history.slot)
            result = Result(object=self.refreshed, drift=self._drift())
            yield self._step(refresh, loading, result)
            if history.plan:
                stored, upgrade = self._reloaded(history.plan)
                loading = [upgrade]
        if planned:
            yield self._diff(stored, loading)

    def _is_destroyed_unplanned(self) -> bool:
        """Whether it was destroyed with no call to plan that, which a provider must ask for."""
        history = self._history
        if self._kind.schema.plan_destroy or not history.upgrade or not history.exists:
            return False
        if history.entry:
            return history.entry.action == "delete"
        return history.delete is not None and not history.creates

    def _diff(self, stored: StoredObject | None, loading: list[SeenCall | None]) -> RecordedJob:
        history, plan = self._history, self._history.plan
        refresh = history.read is not None and history.read in loading
        job = DiffJob(subject=self.subject, stored=stored, deposed=history.slot, refresh=refresh)
        result = Result(object=self.refreshed, drift=self._drift() if refresh else None)
        if not plan:
            before = marked(self._kind.schema.block, history.refreshed, marks_of(stored))
            private = self.refreshed.private if self.refreshed else b""
            reason = decisions.reason(history)
            self._change = Change(action="delete", reason=reason, before=before, private=private)
            return self._step(job, loading, replace(result, change=self._change))
        written = history.replan.raw("config") if history.replan else history.original
        original = written or plan.raw("config")
        if plan.value("config") is not None:
            reason = decisions.reason(history)
            job = replace(
                job,
                config=decisions.marked_config(history, original, plan),
                lifecycle=decisions.lifecycle_of(history, original, plan),
                replace_reason=reason if reason in decisions.UNPROMPTED else "",
            )
        if not plan.failed and not (history.replan and history.replan.failed):
            if (
                plan.value("prior_state") is not None
                and history.to_be_created
                and not history.replan
            ):
                return RecordedJob(
                    job, [seen for seen in (*loading, plan) if seen], failure=CUT_SHORT
                )
            self._change = decisions.decided_change(history, job.lifecycle)
        calls = [*loading, self._kind.validation(original), plan, history.replan]
        step = self._step(job, calls, replace(result, change=self._change))
        edited = (
            history.exists and history.ignored_names() and not (history.replan or history.original)
        )
        step.faithful = is_known(self._kind.value(original)) and not edited
        return step

    def _write(self) -> RecordedJob | None:
        history, write = self._history, self._history.write
        # A create's final plan is found by its config, so not if that came out differently.
        plan = history.final_plan or write
        if not plan:
            return None
        if (
            not write
            and not plan.failed
            and plan.value("planned_state") != plan.value("prior_state")
        ):
            return RecordedJob(None, [plan], failure=CUT_SHORT)
        creates = plan.value("prior_state") is None
        stored, upgrade = (None, None) if creates else self._reloaded(plan)
        original = (write or plan).raw("config")
        job = ApplyJob(
            subject=self.subject,
            stored=stored,
            step="create" if creates else "update",
            change=self._saved_change(write or plan),
            config=decisions.marked_config(history, original, plan),
            lifecycle=decisions.lifecycle_of(history, original, plan),
            dependencies=history.after.dependencies if history.after else (),
        )
        written = write.value("new_state") is not None if write else not plan.failed
        result = Result(object=history.after if written else stored)
        calls = [upgrade, self._kind.validation(original), history.final_plan, write]
        step = self._step(job, calls, result)
        if plan is write or not decisions.is_put_back(
            written=self._kind.value(original),
            edited=plan.value("config"),
            prior=plan.value("prior_state"),
        ):
            step.result, step.failure = None, step.failure or EVALUATED_TWICE
        step.faithful = bool(write) or not history.ignored_names()
        step.objects = {CURRENT: history.after} if written else {}
        if written and creates and history.delete and job.change.action == "create-delete":
            step.objects[_DEPOSED] = self.refreshed
        return step

    def _delete(self) -> RecordedJob | None:
        history, delete = self._history, self._history.delete
        if not delete:
            return None
        stored, upgrade = self._reloaded(history.deposed_plan or delete)
        change = self._saved_change(delete)
        slot = history.slot or (_DEPOSED if change.action == "create-delete" else CURRENT)
        job = ApplyJob(
            subject=self.subject, stored=stored, deposed=slot, step="delete", change=change
        )
        left = stored if delete.failed else None
        if (value := delete.value("new_state")) is not None:
            private = delete.response.get("private", b"")
            left = stored_object(self._kind, value, stored, private=private)
        step = self._step(job, [upgrade, history.deposed_plan, delete], Result(object=left))
        step.objects = {slot: left}
        return step

    def _saved_change(self, seen: SeenCall) -> Change:
        """Return the planned change. For a saved plan, it is made from the apply's values."""
        if self._change:
            return self._change
        history, planned = self._history, seen.value("planned_state")
        if history.exists and history.to_be_created:
            action = decisions.replacement(history)
        elif planned is None:
            action = "delete"
        else:
            action = "update" if history.exists else "create"
        block = self._kind.schema.block
        return Change(
            action=action,
            reason=history.entry.reason if history.entry else "",
            before=marked(block, seen.value("prior_state"), marks_of(history.before)),
            after=marked(block, planned, decisions.sensitive_paths(history, seen)),
            private=seen.raw("planned_private") or b"",
        )

    def _reloaded(self, seen: SeenCall) -> tuple[StoredObject, SeenCall | None]:
        """Return the refreshed object as the tool stored it for a later walk, and its upgrade."""
        history, request = self._history, seen.call.request
        stored = self.refreshed if history.upgrade or history.read else None
        stored = stored or stored_object(
            self._kind,
            seen.value("prior_state"),
            history.before,
            private=request.get("prior_private") or request.get("planned_private", b""),
            identity=request.get("prior_identity")
            or (request.get("planned_identity") if seen.raw("planned_state") == NULL else None),
        )
        upgrade = self._kind.upgrade_to(seen.raw("prior_state"))
        if not upgrade:
            return replace(stored, build=self.subject.build), None
        raw = upgrade.raw("raw_state")
        attributes, version = raw.get("json", b""), upgrade.raw("version") or 0
        loaded = replace(stored, attributes=attributes, schema_version=version)
        return replace(loaded, flatmap=raw.get("flatmap")), upgrade

    def _identity_upgrade(self) -> SeenCall | None:
        before, upgrades = self._history.before, self._kind.made(UPGRADE_IDENTITY, applying=False)
        if not before or not before.identity:
            return None
        own = exact_json.loads(before.identity)
        raws = ((seen, (seen.raw("raw_identity") or {}).get("json", b"null")) for seen in upgrades)
        return next((seen for seen, raw in raws if exact_json.loads(raw) == own), None)

    def _drift(self) -> Change | None:
        history, block = self._history, self._kind.schema.block
        loaded = history.upgrade.value("upgraded_state") if history.upgrade else None
        if loaded is None or history.refreshed in (loaded, normalize_blocks(block, loaded)):
            return None
        marks = marks_of(history.before)
        return Change(
            action="update" if history.exists else "delete",
            before=marked(block, loaded, marks),
            after=marked(block, history.refreshed, marks),
        )

    def _step(self, job: AnyJob, made: list[SeenCall | None], result: Result) -> RecordedJob:
        calls = [seen for seen in made if seen]
        if any(seen.call.response is None for seen in calls):
            return RecordedJob(job, calls, failure=NO_ANSWER)
        said = [
            Diagnostic(**{**diagnostic, "path": tuple(diagnostic["path"])})
            for seen in calls
            for diagnostic in seen.response.get("diagnostics", ())
        ]
        accepted = not isinstance(job, ApplyJob) and (self._history.write or self._history.delete)
        if not self._reported.succeeded and not accepted:
            said.append(RUN_FAILED)
        return RecordedJob(job, calls, replace(result, diagnostics=tuple(dict.fromkeys(said))))
