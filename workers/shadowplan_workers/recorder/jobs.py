"""A trail as the jobs that our engine would have run, with the tool's decisions as results."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from shadowplan.journal.events import CURRENT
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
from shadowplan.replay.recorded_runs import RUN_FAILED
from shadowplan.values import exact_json
from shadowplan.values.value import is_known
from shadowplan_workers.recorder import decisions
from shadowplan_workers.recorder.calls import NO_ANSWER, Seen
from shadowplan_workers.recorder.decisions import marks_of, stored_object
from shadowplan_workers.recorder.evidence import Evidence
from shadowplan_workers.recorder.trails import Trail

TWINS = "Its calls cannot be told apart from those of a twin, so they were not recorded."
CUT_SHORT = "The run ended before the tool had made all of this job's calls."
EVALUATED_TWICE = (
    "The tool planned it with one config and applied it with another, as it does with uuid() or "
    "timestamp()."
)

# The tool's own key for an object that it deposed and deleted in one run is never seen.
_DEPOSED = "00000000"


@dataclass
class Step:
    """One job. With no result, `failure` says why."""

    job: AnyJob | None = None
    calls: list[Seen] = field(default_factory=list)
    result: Result | None = None
    failure: str = ""
    objects: dict[str, StoredObject | None] = field(default_factory=dict)
    faithful: bool = True  # Its config is the one that was written, and is wholly known.


class Jobs:
    def __init__(self, trail: Trail, subject: Subject, evidence: Evidence) -> None:
        self._trail = trail
        self._kind = trail.kind
        self._subject = subject
        self._evidence = evidence
        self._change: Change | None = None
        is_data = subject.mode == "data"
        self.refreshed = self._answer() if is_data else decisions.refreshed_object(trail)

    def steps(self) -> list[Step]:
        trail = self._trail
        if self._subject.mode == "data":
            return [Step(failure=TWINS)] if trail.ambiguous else list(self._data())
        planning = [Step(failure=TWINS)] if "plan" in trail.ambiguous else list(self._planning())
        if "apply" in trail.ambiguous:
            return [*planning, Step(failure=TWINS)]
        applying = [step for step in (self._delete(), self._write()) if step]
        return planning + sorted(applying, key=lambda step: step.calls[-1].started)

    def _answer(self) -> StoredObject | None:
        trail = self._trail
        if not trail.read or trail.after:
            return trail.after or trail.before
        marks = trail.entry.sensitive if trail.entry else None
        return stored_object(self._kind, trail.read.value("state"), trail.before, sensitive=marks)

    def _data(self) -> Iterator[Step]:
        if read := self._trail.read:
            marks = marks_of(self.refreshed)
            config = Marked(value=read.raw("config"), sensitive=marks)
            answer = marked(self._kind.schema.block, read.value("state"), marks)
            job = DiffJob(subject=self._subject, stored=self._trail.before, config=config)
            change = Change(action="no-op", before=answer, after=answer)
            calls = [self._kind.validation(config.value), read]
            yield self._step(job, calls, Result(object=self.refreshed, change=change))

    def _planning(self) -> Iterator[Step]:
        trail, stored = self._trail, self._trail.before
        loading = [trail.upgrade, self._identity_upgrade(), trail.read]
        if trail.imported:
            adopt = ImportJob(subject=self._subject, id=trail.imported.raw("id") or "")
            yield self._step(adopt, [trail.imported, trail.read], Result(object=self.refreshed))
            # What was just imported is not upgraded, and nor is what our own build wrote.
            stored = self.refreshed and replace(self.refreshed, build=self._subject.build)
            loading = []
        planned = trail.plan is not None or self._is_destroyed_unplanned()
        # A destroy refreshes in one walk, and loads the outcome afresh to plan in another.
        apart = trail.plan is not None and self._evidence.destroys
        if trail.read in loading and trail.read and (apart or not planned):
            refresh = RefreshJob(subject=self._subject, stored=stored, deposed=trail.slot)
            result = Result(object=self.refreshed, drift=self._drift())
            yield self._step(refresh, loading, result)
            if trail.plan:
                stored, upgrade = self._reloaded(trail.plan)
                loading = [upgrade]
        if planned:
            yield self._diff(stored, loading)

    def _is_destroyed_unplanned(self) -> bool:
        """A provider is asked to plan a destroy only if it says that it wants to be."""
        trail = self._trail
        if self._kind.schema.plan_destroy or not trail.upgrade or not trail.exists:
            return False
        if trail.entry:
            return trail.entry.action == "delete"
        return trail.delete is not None and not trail.creates

    def _diff(self, stored: StoredObject | None, loading: list[Seen | None]) -> Step:
        trail, plan = self._trail, self._trail.plan
        refresh = trail.read is not None and trail.read in loading
        job = DiffJob(subject=self._subject, stored=stored, deposed=trail.slot, refresh=refresh)
        result = Result(object=self.refreshed, drift=self._drift() if refresh else None)
        if not plan:
            before = marked(self._kind.schema.block, trail.refreshed, marks_of(stored))
            private = self.refreshed.private if self.refreshed else b""
            reason = decisions.reason(trail)
            self._change = Change(action="delete", reason=reason, before=before, private=private)
            return self._step(job, loading, replace(result, change=self._change))
        original = (trail.replan.raw("config") if trail.replan else trail.original) or plan.raw(
            "config"
        )
        if plan.value("config") is not None:
            reason = decisions.reason(trail)
            job = replace(
                job,
                config=decisions.marked_config(trail, original, plan),
                lifecycle=decisions.lifecycle_of(trail, original, plan),
                replace_reason=reason if reason in decisions.UNPROMPTED else "",
            )
        if not plan.failed and not (trail.replan and trail.replan.failed):
            if plan.value("prior_state") is not None and trail.to_be_created and not trail.replan:
                return Step(job, [one for one in (*loading, plan) if one], failure=CUT_SHORT)
            self._change = decisions.decided_change(trail, job.lifecycle)
        calls = [*loading, self._kind.validation(original), plan, trail.replan]
        step = self._step(job, calls, replace(result, change=self._change))
        edited = trail.exists and trail.ignored_names() and not (trail.replan or trail.original)
        step.faithful = is_known(self._kind.value(original)) and not edited
        return step

    def _write(self) -> Step | None:
        trail, write = self._trail, self._trail.write
        # A create's final plan is found by its config, so not if that came out differently.
        plan = trail.final_plan or write
        if not plan:
            return None
        if (
            not write
            and not plan.failed
            and plan.value("planned_state") != plan.value("prior_state")
        ):
            return Step(None, [plan], failure=CUT_SHORT)
        creates = plan.value("prior_state") is None
        stored, upgrade = (None, None) if creates else self._reloaded(plan)
        original = (write or plan).raw("config")
        job = ApplyJob(
            subject=self._subject,
            stored=stored,
            step="create" if creates else "update",
            change=self._saved_change(write or plan),
            config=decisions.marked_config(trail, original, plan),
            lifecycle=decisions.lifecycle_of(trail, original, plan),
            dependencies=trail.after.dependencies if trail.after else (),
        )
        written = write.value("new_state") is not None if write else not plan.failed
        result = Result(object=trail.after if written else stored)
        calls = [upgrade, self._kind.validation(original), trail.final_plan, write]
        step = self._step(job, calls, result)
        if plan is write or not decisions.is_put_back(
            written=self._kind.value(original),
            edited=plan.value("config"),
            prior=plan.value("prior_state"),
        ):
            step.result, step.failure = None, step.failure or EVALUATED_TWICE
        step.faithful = bool(write) or not trail.ignored_names()
        step.objects = {CURRENT: trail.after} if written else {}
        if written and creates and trail.delete and job.change.action == "create-delete":
            step.objects[_DEPOSED] = self.refreshed
        return step

    def _delete(self) -> Step | None:
        trail, delete = self._trail, self._trail.delete
        if not delete:
            return None
        stored, upgrade = self._reloaded(trail.deposed_plan or delete)
        change = self._saved_change(delete)
        slot = trail.slot or (_DEPOSED if change.action == "create-delete" else CURRENT)
        job = ApplyJob(
            subject=self._subject, stored=stored, deposed=slot, step="delete", change=change
        )
        left = stored if delete.failed else None
        if (value := delete.value("new_state")) is not None:
            private = delete.response.get("private", b"")
            left = stored_object(self._kind, value, stored, private=private)
        step = self._step(job, [upgrade, trail.deposed_plan, delete], Result(object=left))
        step.objects = {slot: left}
        return step

    def _saved_change(self, seen: Seen) -> Change:
        """Without the calls that planned it, as for a saved plan, the apply's values stand in."""
        if self._change:
            return self._change
        trail, planned = self._trail, seen.value("planned_state")
        if trail.exists and trail.to_be_created:
            action = decisions.replacement(trail)
        else:
            action = "delete" if planned is None else "update" if trail.exists else "create"
        block = self._kind.schema.block
        return Change(
            action=action,
            reason=trail.entry.reason if trail.entry else "",
            before=marked(block, seen.value("prior_state"), marks_of(trail.before)),
            after=marked(block, planned, decisions.sensitive_paths(trail, seen)),
            private=seen.raw("planned_private") or b"",
        )

    def _reloaded(self, seen: Seen) -> tuple[StoredObject, Seen | None]:
        """The refreshed object as the tool stored it for a later walk, and its upgrade there."""
        trail, request = self._trail, seen.call.request
        stored = self.refreshed if trail.upgrade or trail.read else None
        stored = stored or stored_object(
            self._kind,
            seen.value("prior_state"),
            trail.before,
            private=request.get("prior_private") or request.get("planned_private", b""),
            identity=request.get("prior_identity"),
        )
        upgrade = self._kind.upgrade_to(seen.raw("prior_state"))
        if not upgrade:
            return replace(stored, build=self._subject.build), None
        raw = upgrade.raw("raw_state")
        attributes, version = raw.get("json", b""), upgrade.raw("version") or 0
        loaded = replace(stored, attributes=attributes, schema_version=version)
        return replace(loaded, flatmap=raw.get("flatmap")), upgrade

    def _identity_upgrade(self) -> Seen | None:
        before, upgrades = self._trail.before, self._kind.made(UPGRADE_IDENTITY, applying=False)
        if not before or not before.identity:
            return None
        own = exact_json.loads(before.identity)
        raws = ((one, (one.raw("raw_identity") or {}).get("json", b"null")) for one in upgrades)
        return next((one for one, raw in raws if exact_json.loads(raw) == own), None)

    def _drift(self) -> Change | None:
        trail, block = self._trail, self._kind.schema.block
        loaded = trail.upgrade.value("upgraded_state") if trail.upgrade else None
        if loaded is None or trail.refreshed in (loaded, normalize_blocks(block, loaded)):
            return None
        marks = marks_of(trail.before)
        return Change(
            action="update" if trail.exists else "delete",
            before=marked(block, loaded, marks),
            after=marked(block, trail.refreshed, marks),
        )

    def _step(self, job: AnyJob, made: list[Seen | None], result: Result) -> Step:
        calls = [one for one in made if one]
        if any(one.call.response is None for one in calls):
            return Step(job, calls, failure=NO_ANSWER)
        said = [
            Diagnostic(**{**one, "path": tuple(one["path"])})
            for seen in calls
            for one in seen.response.get("diagnostics", ())
        ]
        accepted = not isinstance(job, ApplyJob) and (self._trail.write or self._trail.delete)
        if not self._evidence.succeeded and not accepted:
            said.append(RUN_FAILED)
        return Step(job, calls, replace(result, diagnostics=tuple(dict.fromkeys(said))))
