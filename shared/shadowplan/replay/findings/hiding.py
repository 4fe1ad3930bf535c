"""Taking a whole stack's secrets out of its verdicts, wherever they were copied to."""

from msgspec.structs import replace

from shadowplan.replay.findings.verdicts import Finding, Verdict
from shadowplan.secrets.known import Secrets


def has_text(verdict: Verdict) -> bool:
    """Return whether a verdict holds any text that could quote a value."""
    return bool(verdict.findings or verdict.detail)


def without_secrets(verdict: Verdict, secrets: Secrets) -> Verdict:
    hidden = secrets.hidden

    def clean(finding: Finding) -> Finding:
        sides = (
            replace(
                sides, path=hidden(sides.path), real=hidden(sides.real), shadow=hidden(sides.shadow)
            )
            for sides in finding.sides
        )
        return replace(finding, message=hidden(finding.message), sides=tuple(sides))

    findings = tuple(map(clean, verdict.findings))
    return replace(verdict, findings=findings, detail=hidden(verdict.detail))
