"""Putting a candidate's impact on an instance into words, with sensitive values masked."""

from collections.abc import Collection, Iterator, Sequence

from shadowplan.addresses.sources import short_source
from shadowplan.lifecycle.jobs import Diagnostic
from shadowplan.lifecycle.objects import read_object
from shadowplan.lifecycle.provider import PLAN
from shadowplan.replay.findings.verdicts import MAX_SIDES, PHRASES, Cause, Finding, Sides
from shadowplan.replay.preview.impacts import Impact, InstancePlan
from shadowplan.secrets.mask import Mask
from shadowplan.values.paths import format_path
from shadowplan.values.types import Path

_MAX_DEPENDENTS = 100
_MAX_ERRORS = 10


def finding_of(
    plan: InstancePlan,
    impact: Impact,
    *,
    current_version: str,
    refreshes: bool,
    dependents: Sequence[str] = (),
    secrets: Collection[str] = (),
) -> Finding:
    """Describe the part of an instance's plan that is `impact`.

    `refreshes` is false under `--no-refresh`, and then a finding may be unconfirmed.
    """
    subject, mask = plan.subject, _mask(plan, secrets)
    if impact.kind == "replace":
        mask.note(impact.after, block=plan.schema.block)
    method = plan.answer.method if plan.answer and impact.kind == "error" else ""
    unconfirmed = not refreshes and (impact.kind in ("replace", "update") or method == PLAN)
    message = _message(plan, impact, is_upgrade=current_version not in ("", subject.version))
    if unconfirmed:
        message += " Unconfirmed: a refresh might clear it."
    sides = [
        Sides(
            path=format_path(path, plan.schema.block.type),
            real=mask.show(impact.before, path),
            shadow=mask.show(impact.after, path),
        )
        for path in list(dict.fromkeys(map(mask.path, impact.paths)))[:MAX_SIDES]
    ]
    cause = Cause(
        source=short_source(subject.source),
        version=current_version,
        candidate=subject.version,
        type=f"data.{subject.type}" if subject.mode == "data" else subject.type,
        kind=impact.kind,
        method=method,
        paths=impact.names or _failed_attribute(plan),
    )
    return Finding(
        cause=cause,
        paths=impact.names,
        message=message,
        sides=tuple(sides),
        unconfirmed=unconfirmed,
        dependents=tuple(dependents[:_MAX_DEPENDENTS]),
        more_dependents=max(0, len(dependents) - _MAX_DEPENDENTS),
    )


def warnings_about(plan: InstancePlan) -> Iterator[str]:
    """Yield what is worth knowing about an instance that a provider planned, and is no finding."""
    stored, applied = plan.job.stored, plan.applied
    if plan.withheld:
        yield f"Both versions ran without production's {', '.join(plan.withheld)}."
    is_managed = plan.subject.mode == "managed" and not plan.job.stored_as
    if is_managed and stored and applied and plan.schema.version > stored.schema_version:
        yield (
            f"The schema version of {plan.subject.type} rises from {stored.schema_version} to "
            f"{plan.schema.version}. Once the candidate has written the state, there is no "
            f"rollback to {applied.subject.version}."
        )


def error_text(plan: InstancePlan) -> str:
    """Return the errors of an instance's provider as one masked paragraph."""
    mask = _mask(plan)

    def sentence(error: Diagnostic) -> str:
        place = format_path(mask.path(error.path))
        parts = (place, error.summary, " ".join(error.detail.split()))
        return mask.text(": ".join(filter(None, parts))).removesuffix(".") + "."

    errors = plan.answer.result.errors if plan.answer else []
    text = " ".join(map(sentence, errors[:_MAX_ERRORS]))
    if len(errors) > _MAX_ERRORS:
        text += f" And {len(errors) - _MAX_ERRORS:,} more."
    return text


def control_failure(plan: InstancePlan) -> str:
    """Say how the current version failed on an instance, and which settings it lacked."""
    return f"{_build_of(plan)}: {error_text(plan)}{withheld_hint(plan)}"


def withheld_hint(plan: InstancePlan) -> str:
    if not plan.withheld:
        return ""
    return f" The shadow has no {', '.join(plan.withheld)}; see shadow.providers."


def _message(plan: InstancePlan, impact: Impact, *, is_upgrade: bool) -> str:
    message = f"{plan.subject.address} {PHRASES[impact.kind]}"
    if is_upgrade:
        message += f" with {_build_of(plan)}"
    if impact.kind == "error":
        return f"{message}: {error_text(plan)}"
    if impact.kind == "create" and plan.job.stored:
        return f"{message}: its refresh does not find the object."
    if impact.names:
        message += f": {', '.join(impact.names)}"
    if plan.is_deferred:
        return f"{message}. It is read only during the apply, and its config changes."
    if impact.kind in ("replace", "delete") and plan.job.lifecycle.prevent_destroy:
        return f"{message}. It has prevent_destroy, so the plan would fail."
    return f"{message}."


def _build_of(plan: InstancePlan) -> str:
    return f"{plan.subject.source} {plan.subject.version}"


def _failed_attribute(plan: InstancePlan) -> tuple[str, ...]:
    """Name the attribute of the first error. A provider chooses its path, so it may be any text."""
    errors = plan.answer.result.errors if plan.answer else []
    path: Path = errors[0].path if errors else ()
    if not path:
        return ()
    schemas = plan.schema, plan.applied_schema
    is_declared = any(path[0] in schema.block.type.attributes for schema in schemas)
    return (str(path[0]) if is_declared else "[*]",)


def _mask(plan: InstancePlan, secrets: Collection[str] = ()) -> Mask:
    """Return a mask that hides on both sides what either version calls sensitive."""
    old, new, job = plan.applied_schema, plan.schema, plan.job
    mask = Mask(old.block, [read_object(job.stored, old)] if job.stored else [], secrets)
    if job.config:
        mask.note(new.codec.decode(job.config.value), job.config.sensitive, new.block)
    if job.stored:
        mask.note(read_object(job.stored, new).value, block=new.block)
    if change := plan.change:
        for side in (change.before, change.after):
            mask.note(new.codec.decode(side.value), side.sensitive, new.block)
    return mask
