"""The console's addresses. Alerts that are already sent hold them, so they never change.

Names travel in the query, where no proxy or browser takes a slash or ".." in one for a folder.
"""

from urllib.parse import quote, urlencode


def link(page: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in ("", None)}
    return f"/{page}{'?' if given else ''}{urlencode(given, safe='/', quote_via=quote)}"


def instance_link(instance: str) -> str:
    return link("instance", id=instance)


def run_link(run: str) -> str:
    return link("run", id=run)


def report_link(report: str) -> str:
    """Return the link to the report of a shadow group or of a one-off replay."""
    return link("report", id=report)


def cause_link(report: str, cause: str) -> str:
    return link("cause", report=report, id=cause)
