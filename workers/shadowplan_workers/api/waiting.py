"""Waiting for runs, and streaming their events, with no thread for each caller.

One task asks Redis about all the runs that are waited for, in one command. A wait or a stream
checks its token again before it answers, and ends within a second if the token is revoked.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from litestar.response import ServerSentEventMessage
from litestar.types import Receive

from shadowplan.errors import AuthenticationError, ShadowplanError
from shadowplan.service.backend import Backend
from shadowplan.service.local import LocalService
from shadowplan.service.operation import Answer, Operation
from shadowplan.service.runs import FindChangedRuns, GetRun, GetRunEvents, RunStatus
from shadowplan.service.tokens import authenticate
from shadowplan_workers.api.admission import Bearer
from shadowplan_workers.api.problems import problem_of

_SHORTEST_PAUSE_SECONDS = 0.02
_PAUSE_PER_SECOND_OF_WORK = 10
_CHECK_TOKENS_EVERY_SECONDS = 0.5
_STREAM_TICK_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 15


@dataclass(eq=False)
class _Waiter:
    token: str
    run_id: str
    marks: int  # As last seen.
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class Waits:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiters: set[_Waiter] = set()
        self._task: asyncio.Task[None] | None = None
        self._tokens_checked_at = 0.0

    async def wait_for_run(self, request: GetRun, bearer: Bearer) -> RunStatus:
        """Answer as the operation does, but hold no thread meanwhile."""
        deadline = time.monotonic() + request.wait
        look = GetRun(request.run_id)
        run = await asyncio.to_thread(LocalService(self._backend, bearer.caller).call, look)
        while not request.is_answered_by(run) and (left := deadline - time.monotonic()) > 0:
            await self._until_change(run, bearer.token, left)
            run = await self._call(look, bearer.token)
        return run

    async def stream_events(
        self, page: GetRunEvents, token: str
    ) -> AsyncIterator[ServerSentEventMessage]:
        """Yield a "job" for each event, and last the "end" with the run, or an "error"."""
        spoke_at = time.monotonic()
        try:
            while True:
                run = await self._call(GetRun(page.run_id), token)
                found = await self._call(page, token)
                for number, event in enumerate(found.events, start=1):
                    cursor = found.cursor if number == len(found.events) else None
                    yield _message("job", event, cursor)
                    spoke_at = time.monotonic()
                page = GetRunEvents(page.run_id, found.cursor)
                if found.has_more:
                    continue
                if not run.is_open:
                    yield _message("end", run)
                    return
                if time.monotonic() - spoke_at > _KEEP_ALIVE_SECONDS:
                    yield ServerSentEventMessage(data=None, comment="waiting")
                    spoke_at = time.monotonic()
                await self._until_change(run, token, _STREAM_TICK_SECONDS)
        except ShadowplanError as error:
            yield _message("error", problem_of(error))

    async def _call(self, operation: Operation[Answer], token: str) -> Answer:
        """Perform an operation, if the token is still good."""

        def call() -> Answer:
            return LocalService(self._backend, authenticate(self._backend, token)).call(operation)

        return await asyncio.to_thread(call)

    async def _until_change(self, run: RunStatus, token: str, seconds: float) -> None:
        waiter = _Waiter(token, run.id, run.marks)
        self._waiters.add(waiter)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await waiter.woken.wait()
        finally:
            self._waiters.discard(waiter)

    async def _poll(self) -> None:
        while self._waiters:
            waiters = list(self._waiters)
            to_wake, seconds_of_work = await asyncio.to_thread(self._find_woken, waiters)
            for waiter in to_wake:
                waiter.woken.set()
            await asyncio.sleep(
                max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_SECOND_OF_WORK * seconds_of_work)
            )

    def _find_woken(self, waiters: list[_Waiter]) -> tuple[list[_Waiter], float]:
        """Return those whose run has changed or whose token has ended, and the time it took."""
        started = time.thread_time()
        seen: dict[str, int] = {}
        for waiter in waiters:
            seen[waiter.run_id] = min(waiter.marks, seen.get(waiter.run_id, waiter.marks))
        try:
            marks = LocalService(self._backend).call(FindChangedRuns(seen))
            ended_tokens = self._ended_tokens({waiter.token for waiter in waiters})
        except ShadowplanError:
            return waiters, 0  # Each looks for itself, and so its caller gets the error.
        woken = [
            waiter
            for waiter in waiters
            if marks.get(waiter.run_id, 0) > waiter.marks or waiter.token in ended_tokens
        ]
        return woken, time.thread_time() - started

    def _ended_tokens(self, tokens: set[str]) -> set[str]:
        ended: set[str] = set()
        if time.monotonic() - self._tokens_checked_at < _CHECK_TOKENS_EVERY_SECONDS:
            return ended
        self._tokens_checked_at = time.monotonic()
        for token in tokens:
            try:
                authenticate(self._backend, token)
            except AuthenticationError:
                ended.add(token)
        return ended


async def while_connected(wait: Awaitable[RunStatus], receive: Receive) -> RunStatus | None:
    """Return what a wait returns, or end it once its caller has gone, which frees its place."""

    async def until_gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    waiting, watching = asyncio.ensure_future(wait), asyncio.ensure_future(until_gone())
    try:
        await asyncio.wait([waiting, watching], return_when=asyncio.FIRST_COMPLETED)
        return waiting.result() if waiting.done() else None
    finally:
        waiting.cancel()
        watching.cancel()


def _message(kind: str, data: object, cursor: str | None = None) -> ServerSentEventMessage:
    return ServerSentEventMessage(data=msgspec.json.encode(data).decode(), event=kind, id=cursor)
