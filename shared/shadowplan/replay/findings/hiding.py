"""Taking a whole stack's secrets out of its verdicts, wherever they were copied to."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.keys import instance_id
from shadowplan.journal.staging import learn
from shadowplan.replay.findings.verdicts import Finding, Verdict
from shadowplan.replay.records import Records, open_state, stack_files
from shadowplan.secrets.copies import with_parts
from shadowplan.secrets.known import Secrets


def hider_of(records: Records, stack: str) -> Callable[[str], str]:
    states, remembered = [], tuple[str, ...]()
    for address, sealed in records.sealed_states(stack):
        with suppress(RecordError, WrongKeyError):
            states.append(open_state(records, instance_id(stack, address), sealed))
    with suppress(RecordError, WrongKeyError):
        remembered = files.secrets if (files := stack_files(records, stack)) else ()
    secrets = Secrets(records.keyring)
    learn(secrets, (one for one in states if one.secret), records.schema, remembered)
    secrets.add(with_parts(secrets.texts))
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
