"""Which drift is worth an alert, and which instances never converge.

Drift is measured from stored state, which the same refresh updates, so each drift is seen once.
It alerts if it changes the instance's plan, or the config of an instance that refers to it.
"""

from collections.abc import Mapping
from itertools import islice

from msgspec.structs import replace

from shadowplan.addresses import Address, Key
from shadowplan.errors import InputError
from shadowplan.fleet.jobs.attempt import Attempt, Performed
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import Planned
from shadowplan.fleet.recovery.interruptions import alert
from shadowplan.fleet.scope import Scope
from shadowplan.journal.events import InstanceState, Returned
from shadowplan.lifecycle.jobs import REPLACEMENTS, Change, DiffJob, Marked, RefreshJob, Result
from shadowplan.lifecycle.sensitivity import public_path
from shadowplan.stack.evaluate import Evaluator
from shadowplan.values.paths import differences, format_path, lookup
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.value import Typed, Value, is_known

NOT_CONVERGING_AFTER = 2
# Besides the one with the same key. Drift across a large stack would otherwise be quadratic.
_DEPENDENTS_TRIED = 50


def is_clean(result: Result) -> bool:
    return result.change is not None and result.change.action == "no-op"


def alerting_on_drift(attempt: Attempt, job: RefreshJob, done: Performed, ending: Ending) -> Ending:
    drift, change, appends = done.result.drift, done.result.change, ending.appends
    assert drift
    if change is None:
        matters = drift.action == "delete" or job.replan  # Then planning it has begun to fail.
    elif change.action == "no-op":
        matters = _moves_dependents(attempt.scope, attempt.address, drift, done.schema)
    elif change.action == "create":
        matters = True
    else:
        # A perpetual diff is in every plan, so compare with the plan from before the drift.
        earlier = DiffJob(
            subject=job.subject,
            stored=job.stored,
            config=job.config,
            lifecycle=job.lifecycle,
            refresh=False,
        )
        baseline = attempt.perform(earlier, done.provider, done.schema)
        appends = (*attempt.ending(baseline).appends, *appends)
        was = baseline.result.change
        matters = was is None or _essence(was, done.schema) != _essence(change, done.schema)
    if matters:
        told = replace(
            alert("drift", attempt.claim, done.event),
            action=change.action if change else drift.action,
            paths=_anonymous_paths(drift, done.schema),
        )
        appends = (*appends[:-1], replace(appends[-1], alert=told))
    return replace(ending, appends=appends)


def returned_diff(
    attempt: Attempt, job: DiffJob, done: Performed, state: InstanceState
) -> Returned | None:
    change, applied = done.result.change, state.applied
    if change is None or change.action not in ("update", *REPLACEMENTS) or applied is None:
        return None
    asked_for = job.replace_reason or (job.stored and job.stored.tainted)
    if asked_for or applied.config != attempt.applied(job, done).config:
        return None
    digest = attempt.scope.journal.keyring.digest(repr(_essence(change, done.schema)).encode())
    earlier = applied.returned
    times = earlier.times + 1 if earlier and earlier.digest == digest else 1
    return Returned(digest=digest, times=times)


def noting_divergence(
    attempt: Attempt, done: Performed, planned: Planned, ending: Ending
) -> Ending:
    """Warn at each apply of a diff that keeps coming back, and alert at the first."""
    times, change = planned.returned.times if planned.returned else 0, planned.result.change
    if times < NOT_CONVERGING_AFTER or change is None or ending.report is None:
        return ending
    paths = _anonymous_paths(change, done.schema)
    warning = (
        f"{attempt.address} is not converging: the same diff ({', '.join(paths) or change.action}) "
        f"has come back after {times} applies. Write the value as the provider reads it back, or "
        "add it to ignore_changes."
    )
    report = replace(ending.report, warnings=(*ending.report.warnings, warning))
    if times > NOT_CONVERGING_AFTER:
        return replace(ending, report=report)
    told = replace(alert("not-converging", attempt.claim, done.event), paths=paths)
    return replace(ending, report=report, appends=(replace(ending.appends[0], alert=told),))


def _sides(change: Change, schema: Schema) -> tuple[Typed, Typed]:
    def typed(side: Marked) -> Typed:
        return Typed(schema.block.type, schema.codec.decode(side.value), frozenset(side.sensitive))

    return typed(change.before), typed(change.after)


def _changed(before: Typed, after: Typed) -> list[Path]:
    """Less what only becomes unknown, as most computed attributes do in any change."""
    paths = differences(before.value, after.value)
    return [path for path in paths if path and is_known(lookup(after.value, path))]


def _essence(change: Change, schema: Schema) -> tuple[str, list[tuple[Path, Value]]]:
    before, after = _sides(change, schema)
    return change.action, [(path, lookup(before.value, path)) for path in _changed(before, after)]


def _anonymous_paths(change: Change, schema: Schema) -> tuple[str, ...]:
    sides = _sides(change, schema)
    public = (public_path(path, sides) for path in _changed(*sides))
    return tuple(sorted({format_path(path, schema.block.type, anonymous=True) for path in public}))


def _moves_dependents(scope: Scope, address: Address, drift: Change, schema: Schema) -> bool:
    stack = scope.stack
    dependents = [
        one for one in scope.resources.values() if str(address.config) in one.dependencies
    ]
    if stack is None or not dependents:
        return False

    def with_value(value: Typed) -> Evaluator:
        def values(resource: str) -> Mapping[Key, Typed] | None:
            stored = scope.stored_values(resource)
            return (
                {**(stored or {}), address.key: value}
                if resource == str(address.config)
                else stored
            )

        return Evaluator(stack, values)

    before, after = map(with_value, _sides(drift, schema))
    for resource in dependents:
        block = scope.schema(resource.provider, resource.address).block
        try:
            keys = before.keys(resource)
            tried = {*islice(keys, _DEPENDENTS_TRIED), *({address.key} & set(keys))}
            if keys != after.keys(resource) or any(
                before.config(resource, key, block) != after.config(resource, key, block)
                for key in tried
            ):
                return True
        except InputError:
            continue  # It has never been applied in full, so it has a plan of changes anyway.
    return False
