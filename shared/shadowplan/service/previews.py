"""Previews: planning stacks with other files or providers, and storing nothing."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from shadowplan.errors import InputError
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files
from shadowplan.service.operation import Caller, Line, Operation
from shadowplan.settings import Settings
from shadowplan.values import exact_json

if TYPE_CHECKING:
    from shadowplan.replay.findings.report import ReplayReport


class PreviewReport(msgspec.Struct, kw_only=True):
    is_clear: bool  # There is no finding, and everything was covered.
    lines: list[Line]
    document: msgspec.Raw  # What `preview --json` prints.

    @classmethod
    def of(cls, report: "ReplayReport") -> "PreviewReport":
        coverage = report.coverage
        return cls(
            is_clear=bool(coverage.checked) and not (coverage.uncovered or report.mismatched),
            lines=list(report.lines()),
            document=msgspec.Raw(exact_json.dumps(report.document())),
        )


class PreviewStacks(Operation[PreviewReport]):
    """Plan each stack that matches with other files or providers, and report what differs."""

    pattern: str
    files: Files | None = None
    candidates: tuple[str, ...] = ()

    def perform(self, backend: Backend, caller: Caller) -> PreviewReport:
        # A service that only enqueues runs never loads the means to start a provider.
        from shadowplan.replay.findings.report import ReplayReport
        from shadowplan.replay.one_off import replay_one_off
        from shadowplan.replay.preview.proposals import preview_report
        from shadowplan.replay.records import JournalRecords

        settings = previewing(backend.settings, [self.pattern], self.candidates)
        records = JournalRecords(backend.journal)
        if self.files is not None:
            report = preview_report(records, settings, self.files.parsed())
        elif self.candidates:
            report = ReplayReport(",".join(self.candidates))
            for verdict in replay_one_off(records, settings):
                report.add(verdict)
        else:
            raise InputError("Give the files to preview, or only candidates.")
        if not (report.counts or report.already or report.mismatched):
            raise InputError(f"No stack that matches {self.pattern} holds anything to preview.")
        return PreviewReport.of(report)


def previewing(
    settings: Settings, patterns: Iterable[str], candidates: Iterable[str] = ()
) -> Settings:
    """Return the settings for a preview, without the filters that narrow a running shadow."""
    shadow = replace(
        settings.shadow, candidate=tuple(candidates), stacks=tuple(patterns), types=(), sample=1.0
    )
    return replace(settings, shadow=shadow)
