"""The console's routes. It reads through the service, with the rights of whoever is looking."""

import asyncio
import hashlib
import logging
import traceback
from collections.abc import Callable
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from shadowplan.errors import (
    AuthenticationError,
    InfrastructureError,
    NotFoundError,
    RecordError,
    ShadowplanError,
    WrongKeyError,
)
from shadowplan.service.backend import Backend
from shadowplan.service.local import LocalService
from shadowplan.service.operation import Service
from shadowplan.service.views.stacks import Identify
from shadowplan_workers.alerting.links import link, run_link
from shadowplan_workers.console.guard import RELOADING_HEADERS, Guard, Visitors, allowed_names
from shadowplan_workers.console.metrics import metrics_text
from shadowplan_workers.console.pages import PAGES, Context, Query
from shadowplan_workers.console.wording import templates

_STATIC = {"console.css": "text/css", "icon.svg": "image/svg+xml", "reload.js": "text/javascript"}
_KEPT_PARAMETERS = (
    *("id", "name", "report", "stack", "module", "resource"),
    *("show", "q", "type", "where", "page", "errors"),
)
# While a page takes longer than this, Redis is asked whether it still answers.
_PATIENCE_SECONDS = 1

log = logging.getLogger(__name__)


def console_app(backend: Backend, listening_on: str = "127.0.0.1") -> ASGIApp:
    site = _Site(backend)
    routes = [Route("/metrics", site.metrics), Route("/{path:path}", site.page)]
    names = allowed_names(backend.settings, listening_on)
    return Guard(Starlette(routes=routes), names, site.visitors.need_tokens)


class _Site:
    def __init__(self, backend: Backend) -> None:
        self.visitors = Visitors(backend)
        self._backend = backend
        folder = Path(__file__).with_name("static")
        self._static = {name: (folder / name).read_bytes() for name in _STATIC}
        self._templates = templates()
        self._templates.globals |= {
            "staging": backend.is_staging(),
            "environment": backend.settings.environment,
            "static_version": hashlib.sha256(b"".join(self._static.values())).hexdigest()[:8],
        }

    async def metrics(self, request: Request) -> Response:
        def scrape(service: Service | None) -> Response:
            return Response(metrics_text(service), media_type=CONTENT_TYPE_LATEST)

        try:
            return await self._answer(request, scrape)
        except InfrastructureError:
            return scrape(None)

    async def page(self, request: Request) -> Response:
        path, query = request.path_params["path"], dict(request.query_params)
        if path in self._static:
            kept = {"Cache-Control": "private, max-age=31536000, immutable"}
            return Response(self._static[path], headers=kept, media_type=_STATIC[path])
        try:
            return await self._answer(request, lambda service: self._page(service, path, query))
        except Exception as error:
            status, title, message = _explained(error)
            return self._render("error", path, query, {"title": title, "message": message}, status)

    async def _answer(self, request: Request, make: Callable[[Service], Response]) -> Response:
        """Make an answer in a thread, and give up on it as soon as Redis is found to hang."""

        def for_visitor() -> Response:
            try:
                caller = self.visitors.identify(request.scope)
            except AuthenticationError as error:
                challenge = {"WWW-Authenticate": 'Basic realm="shadowplan", charset="UTF-8"'}
                return PlainTextResponse(f"{error}\n", 401, challenge)
            return make(LocalService(self._backend, caller))

        answer = asyncio.ensure_future(run_in_threadpool(for_visitor))
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        while not (await asyncio.wait([answer], timeout=_PATIENCE_SECONDS))[0]:
            await asyncio.to_thread(self._backend.require_prompt_answer)
        return answer.result()

    def _page(self, service: Service, path: str, query: Query) -> Response:
        if path not in PAGES:
            raise NotFoundError("The console has no such page.")
        if path == "search":
            found = service.call(Identify(query.get("q", "").strip()))
            if found.run:
                return RedirectResponse(run_link(found.run), 303)
            if found.job:
                return RedirectResponse(link("job", id=found.job), 303)
        return self._render(path or "overview", path, query, PAGES[path][0](service, query))

    def _render(
        self, template: str, path: str, query: Query, context: Context, status: int = 200
    ) -> Response:
        def here(**changed: object) -> str:
            kept = {name: query[name] for name in _KEPT_PARAMETERS if name in query}
            return link(path, **kept | changed)

        section = PAGES[path][1] if path in PAGES else ""
        text = self._templates.get_template(f"{template}.html").render(
            context, query=query, here=here, section=section
        )
        return HTMLResponse(text, status, RELOADING_HEADERS if context.get("reloads") else None)


def _explained(error: Exception) -> tuple[int, str, str]:
    """Return the HTTP status, the title and the message of an error's page."""
    if isinstance(error, NotFoundError):
        return 404, "Not found", str(error)
    if isinstance(error, WrongKeyError):
        return 403, "Sealed", str(error)
    if isinstance(error, InfrastructureError) and not isinstance(error, RecordError):
        return 503, "Redis is not available", str(error)
    if isinstance(error, ShadowplanError):
        return 500, "This cannot be read", str(error)
    # Its message could quote a value.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("A page raised %s:\n%s", type(error).__name__, frames)
    return 500, "A bug in shadowplan", "The console's log has the place. Please report it."
