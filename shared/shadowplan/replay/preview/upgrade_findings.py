"""Putting a candidate's impact into words, with sensitive values masked."""

from collections.abc import Collection, Iterator, Sequence

from shadowplan.addresses.sources import short_source
from shadowplan.lifecycle.jobs import Diagnostic
from shadowplan.lifecycle.objects import read_object
from shadowplan.lifecycle.provider import PLAN
from shadowplan.providers.catalog import Build
from shadowplan.records.events import Applied
from shadowplan.replay.findings.verdicts import MAX_SIDES, PHRASES, Cause, Finding, Sides
from shadowplan.replay.preview.impacts import Impact
from shadowplan.replay.preview.questions import ProviderAnswer, Question
from shadowplan.secrets.mask import Mask
from shadowplan.values.paths import format_path
from shadowplan.values.types import Path, Type

_MAX_DEPENDENTS = 100
_MAX_ERRORS = 10


def upgrade_finding(
    question: Question,
    answer: ProviderAnswer,
    impact: Impact,
    build: Build,
    dependents: Sequence[str],
    secrets: Collection[str] = (),
) -> Finding:
    subject, mask = question.applied.subject, _mask(question, answer, secrets)
    type_ = (answer.schema or question.schema).block.type
    if impact.kind == "replace" and answer.schema:
        mask.note(impact.after, block=answer.schema.block)
    paths = list(dict.fromkeys(map(mask.path, impact.paths)))
    names = impact.names
    failed_at = [one.path for one in answer.result.errors[:1] if one.path]
    unconfirmed = not question.refresh and (
        impact.kind in ("replace", "update") or (impact.kind == "error" and answer.method == PLAN)
    )
    message = f"{subject.address} {PHRASES[impact.kind]} with {build}"
    if impact.kind == "error":
        message += f": {error_text(question, answer)}"
    elif impact.kind == "create" and question.stored:
        message += ": its refresh does not find the object."
    else:
        message += f": {', '.join(names)}." if names else "."
    if impact.kind == "replace" and question.applied.lifecycle.prevent_destroy:
        message += " It has prevent_destroy, so the plan would fail."
    return Finding(
        cause=Cause(
            source=short_source(subject.source),
            version=subject.version,
            candidate=build.version,
            type=f"data.{subject.type}" if subject.mode == "data" else subject.type,
            kind=impact.kind,
            method=answer.method if impact.kind == "error" else "",
            paths=names or tuple(_declared(path, type_, question) for path in failed_at),
        ),
        paths=names,
        message=message + (" Unconfirmed: a refresh might clear it." if unconfirmed else ""),
        sides=tuple(
            Sides(
                path=format_path(path, type_),
                real=mask.show(impact.before, path),
                shadow=mask.show(impact.after, path),
            )
            for path in paths[:MAX_SIDES]
        ),
        unconfirmed=unconfirmed,
        dependents=tuple(dependents[:_MAX_DEPENDENTS]),
        more_dependents=max(0, len(dependents) - _MAX_DEPENDENTS),
    )


def notes(
    question: Question, answer: ProviderAnswer, applied: Applied | None, withheld: Sequence[str]
) -> Iterator[str]:
    subject, stored = question.applied.subject, question.stored
    if withheld:
        yield f"Both versions ran without production's {', '.join(withheld)}."
    version = answer.schema.version if answer.schema and subject.mode != "data" else 0
    if stored and applied and version > stored.schema_version:
        yield (
            f"The schema version of {subject.type} rises from {stored.schema_version} to "
            f"{version}. Once the candidate has written the state, there is no rollback to "
            f"{applied.subject.version}."
        )


def error_text(question: Question, answer: ProviderAnswer) -> str:
    mask = _mask(question, answer)

    def sentence(one: Diagnostic) -> str:
        place = format_path(mask.path(one.path))
        parts = (place, one.summary, " ".join(one.detail.split()))
        return mask.text(": ".join(filter(None, parts))).removesuffix(".") + "."

    errors = answer.result.errors
    more = f" And {len(errors) - _MAX_ERRORS:,} more." if len(errors) > _MAX_ERRORS else ""
    return " ".join(map(sentence, errors[:_MAX_ERRORS])) + more


def _declared(path: Path, type_: Type, question: Question) -> str:
    """A provider chooses an error's path, so only a name that a schema declares may leave."""
    known = path[0] in type_.attributes or path[0] in question.schema.block.type.attributes
    return str(path[0]) if known else "[*]"


def _mask(question: Question, answer: ProviderAnswer, secrets: Collection[str] = ()) -> Mask:
    """What either version calls sensitive is hidden on both sides."""
    old, config, change = question.schema, question.applied.config, answer.result.change
    mask = Mask(old.block, [read_object(question.stored, old)] if question.stored else [], secrets)
    if config:
        own = answer.schema if question.job and answer.schema else old
        mask.note(own.codec.decode(config.value), config.sensitive, own.block)
    if answer.schema:
        new = answer.schema
        if question.stored:
            mask.note(read_object(question.stored, new).value, block=new.block)
        for side in (change.before, change.after) if change else ():
            mask.note(new.codec.decode(side.value), side.sensitive, new.block)
    return mask
