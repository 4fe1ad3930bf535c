"""A preview, for the Python client."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from shadowplan.client.session import Session
from shadowplan.config.gather import Source
from shadowplan.config.inputs import Given
from shadowplan.errors import InputError
from shadowplan.settings import Settings

if TYPE_CHECKING:
    from shadowplan.replay.findings.report import ReplayReport


class Preview:
    """`str(preview)` is the command's text."""

    def __init__(self, report: "ReplayReport") -> None:
        self._report = report

    @property
    def is_clear(self) -> bool:
        """No finding, and nothing that was not covered."""
        coverage = self._report.coverage
        return bool(coverage.checked) and not (coverage.uncovered or self._report.mismatched)

    @property
    def findings(self) -> list[dict[str, Any]]:
        return list(self.json()["findings"])

    def json(self) -> dict[str, Any]:
        """What `preview --json` prints."""
        return self._report.document()

    def __str__(self) -> str:
        return "\n".join(text for _, text in self._report.lines())


def previewing(
    settings: Settings, patterns: Iterable[str], candidates: Iterable[str] = ()
) -> Settings:
    """Of `[shadow]`, what narrows a running shadow is left out."""
    shadow = replace(
        settings.shadow, candidate=tuple(candidates), stacks=tuple(patterns), types=(), sample=1.0
    )
    return replace(settings, shadow=shadow)


def preview(
    session: Session,
    source: Source | None,
    pattern: str,
    given: Sequence[Given],
    candidates: Sequence[str],
) -> Preview:
    # A service that only enqueues runs never loads the means to start a provider.
    from shadowplan.replay.findings.report import ReplayReport
    from shadowplan.replay.one_off import replay_one_off
    from shadowplan.replay.preview.proposals import preview_report
    from shadowplan.replay.records import JournalRecords

    if source is None and (given or not candidates):
        raise InputError("Give the files to preview, or only candidates.")
    settings = previewing(session.settings, [pattern], candidates)
    with session.reading() as runs:
        records = JournalRecords(runs.journal)
        if source is None:
            report = ReplayReport(",".join(candidates))
            for verdict in replay_one_off(records, settings):
                report.add(verdict)
        else:
            report = preview_report(records, settings, source, given)
    if not (report.counts or report.already or report.mismatched):
        raise InputError(f"No stack that matches {pattern} holds anything to preview.")
    return Preview(report)
