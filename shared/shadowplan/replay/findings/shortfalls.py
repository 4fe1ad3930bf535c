"""Why a report with no finding still does not pass. Not checked is not clear."""

from collections.abc import Sequence

from shadowplan.replay.findings.report import ReplayReport


def shortfall(
    report: ReplayReport, max_skipped: int | str, *, scope: str = "", unmet: Sequence[str] = ()
) -> str:
    """Return what the report lacks, or nothing if it has checked enough.

    `unmet` are the candidates' providers of which there was no instance.
    """
    coverage = report.coverage
    if report.has_findings and not coverage.checked:
        return ""
    if unmet or report.is_empty:
        what = f"No instance of {' or '.join(unmet)}" if unmet else "No job"
        where = f" in {scope}" if scope else ""
        return f"{what} is recorded{where}. Apply a stack first, or check SHADOWPLAN_JOURNAL_URL."
    if not report.counts:
        return (
            "Every instance is on the candidate already, so there is nothing to compare it with. "
            "To preview an upgrade, first apply or record with the current version."
        )
    if not coverage.checked:
        reasons = "; ".join(report.skipped)
        return f"Everything was skipped, so nothing is shown to be safe: {reasons}."
    if coverage.exceeds(max_skipped):
        return (
            f"{coverage.uncovered:,} of {coverage.total:,} were skipped, and --max-skipped is "
            f"{max_skipped}. Mend what the report lists as not covered, or allow it."
        )
    return ""
