"""Taking a whole stack's secrets out of its verdicts, wherever they were copied to."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id
from shadowplan.replay.findings.verdicts import Finding, Verdict
from shadowplan.replay.records import Records, open_state, stack_files
from shadowplan.secrets.copies import Withheld, state_secrets, with_parts
from shadowplan.secrets.stand_ins import Secrets
from shadowplan.values.types import TypeMismatch


def hider_of(records: Records, stack: str) -> Callable[[str], str]:
    texts: set[str] = set()
    for address, sealed in records.sealed_states(stack):
        with suppress(RecordError, WrongKeyError, Withheld, TypeMismatch):
            state = open_state(records, instance_id(stack, address), sealed)
            if state.secret and state.applied:
                texts.update(map(str, state_secrets(state, records.schema(state.applied.schema))))
    with suppress(RecordError, WrongKeyError):
        texts.update(files.secrets if (files := stack_files(records, stack)) else ())
    secrets = Secrets(records.keyring)
    secrets.add(with_parts(texts))
    return secrets.hidden


def has_text(verdict: Verdict) -> bool:
    return bool(verdict.findings or verdict.detail)


def without_secrets(verdict: Verdict, hidden: Callable[[str], str]) -> Verdict:
    def clean(finding: Finding) -> Finding:
        sides = (
            replace(one, path=hidden(one.path), real=hidden(one.real), shadow=hidden(one.shadow))
            for one in finding.sides
        )
        return replace(finding, message=hidden(finding.message), sides=tuple(sides))

    findings = tuple(map(clean, verdict.findings))
    return replace(verdict, findings=findings, detail=hidden(verdict.detail))
