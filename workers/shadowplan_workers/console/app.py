"""The console's routes. Each page is a function from a query to a template's context."""

import hashlib
import logging
import traceback
from collections.abc import Callable
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from shadowplan.errors import ShadowplanError, WrongKeyError
from shadowplan.journal.failures import RedisError, explain
from shadowplan_workers.alerting.links import link
from shadowplan_workers.console import findings, overview, runs, stacks, timeline
from shadowplan_workers.console.guard import Guard, allowed_names
from shadowplan_workers.console.metrics import metrics_text
from shadowplan_workers.console.stores import Context, NotFoundError, Query, Stores
from shadowplan_workers.console.wording import templates

Page = Callable[[Stores, Query], Context]

# Path -> the page, and the part of the navigation that it is under. Its template has its name.
PAGES: dict[str, tuple[Page, str]] = {
    "": (overview.overview_page, "overview"),
    "stacks": (stacks.stacks_page, "stacks"),
    "stack": (stacks.stack_page, "stacks"),
    "search": (stacks.search_page, "stacks"),
    "instance": (timeline.instance_page, "stacks"),
    "job": (timeline.job_page, "stacks"),
    "runs": (runs.runs_page, "runs"),
    "run": (runs.run_page, "runs"),
    "findings": (findings.findings_page, "findings"),
    "report": (findings.report_page, "findings"),
    "cause": (findings.cause_page, "findings"),
}
_STATIC = {"console.css": "text/css", "icon.svg": "image/svg+xml"}

log = logging.getLogger(__name__)


def console_app(stores: Stores, listening_on: str = "127.0.0.1") -> ASGIApp:
    site = _Site(stores)
    routes = [Route("/metrics", site.metrics), Route("/{path:path}", site.answer)]
    names = allowed_names(stores.settings, listening_on)
    return Guard(Starlette(routes=routes), names, stores.settings.console_token)


class _Site:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        folder = Path(__file__).with_name("static")
        self._static = {name: (folder / name).read_bytes() for name in _STATIC}
        self._templates = templates()
        self._templates.globals |= {
            "staging": stores.staging,
            "environment": stores.settings.environment,
            "static_version": hashlib.sha256(b"".join(self._static.values())).hexdigest()[:8],
        }

    def metrics(self, request: Request) -> Response:
        return Response(metrics_text(self._stores), media_type=CONTENT_TYPE_LATEST)

    def answer(self, request: Request) -> Response:
        path, query = request.path_params["path"], dict(request.query_params)
        if path in self._static:
            kept = {"Cache-Control": "private, max-age=31536000, immutable"}
            return Response(self._static[path], headers=kept, media_type=_STATIC[path])
        try:
            if path == "search" and (
                page := stacks.page_of_id(self._stores, query.get("q", "").strip())
            ):
                return RedirectResponse(page, 303)
            if path not in PAGES:
                raise NotFoundError("The console has no such page.")
            context = PAGES[path][0](self._stores, query)
            return self._render(path or "overview", path, query, context)
        except Exception as error:
            status, title, message = _explained(error)
            return self._render("error", path, query, {"title": title, "message": message}, status)

    def _render(
        self, template: str, path: str, query: Query, context: Context, status: int = 200
    ) -> Response:
        def here(**changed: object) -> str:
            kept = {name: query[name] for name in _PARAMETERS if name in query}
            return link(path, **kept | changed)

        section = PAGES[path][1] if path in PAGES else ""
        text = self._templates.get_template(f"{template}.html").render(
            context, query=query, here=here, section=section
        )
        return HTMLResponse(text, status)


_PARAMETERS = ("id", "name", "report", "module", "show", "q", "page", "errors")


def _explained(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, NotFoundError):
        return 404, "Not found", str(error)
    if isinstance(error, WrongKeyError):
        return 403, "Sealed", str(error)
    if isinstance(error, ShadowplanError):
        return 500, "This cannot be read", str(error)
    if isinstance(error, RedisError):
        return 503, "Redis is not available", f"Redis {explain(error)}"
    # Its message could quote a value.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("A page raised %s:\n%s", type(error).__name__, frames)
    return 500, "A bug in shadowplan", "The console's log has the place. Please report it."
