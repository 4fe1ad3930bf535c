"""Following any number of runs from an event loop, with one request for them all."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field

from shadowplan.client.waiting import RunWaiter
from shadowplan.errors import InfrastructureError, UnreachableError
from shadowplan.service.operation import Service
from shadowplan.service.runs import RUNS_AT_ONCE, GetRun, GetRuns, RunStatus

_SHORTEST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25
_PAUSE_PER_SECOND_OF_WORK = 4

_News = RunStatus | Exception


@dataclass(eq=False)
class _Follower:
    run_id: str
    waiter: RunWaiter = field(default_factory=RunWaiter)
    news: asyncio.Queue[_News] = field(default_factory=asyncio.Queue)


class RunPoller:
    """One task asks for all the runs that are being followed, and hands out what has changed."""

    def __init__(self, service: Callable[[], Service]) -> None:
        self._service = service
        self._followers: set[_Follower] = set()
        self._task: asyncio.Task[None] | None = None

    async def follow(self, run_id: str) -> AsyncGenerator[RunStatus, None]:
        """Yield the run whenever it has changed, and last at its end."""
        follower = _Follower(run_id)
        self._followers.add(follower)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll())
        try:
            while True:
                news = await follower.news.get()
                if isinstance(news, Exception):
                    raise news
                yield news
                if not news.is_open:
                    return
        finally:
            self._followers.discard(follower)

    async def close(self) -> None:
        """End every wait with an error. The runs go on."""
        for follower in self._followers:
            message = f"The client was closed during {follower.run_id}, which goes on."
            follower.news.put_nowait(InfrastructureError(message))
        self._followers.clear()
        if self._task:
            await self._task

    async def _poll(self) -> None:
        pause = _SHORTEST_PAUSE_SECONDS
        while self._followers:
            started = time.monotonic()
            changes = await asyncio.to_thread(self._find_changes, list(self._followers))
            for follower, news in changes:
                follower.news.put_nowait(news)
                if isinstance(news, Exception) or not news.is_open:
                    self._followers.discard(follower)
            pause = _SHORTEST_PAUSE_SECONDS if changes else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            seconds_of_work = time.monotonic() - started
            await asyncio.sleep(max(pause, _PAUSE_PER_SECOND_OF_WORK * seconds_of_work))

    def _find_changes(self, followers: list[_Follower]) -> list[tuple[_Follower, _News]]:
        try:
            runs = self._fetch(list({follower.run_id for follower in followers}))
        except UnreachableError as error:
            impatient = [each for each in followers if not each.waiter.outlasts_outage()]
            return [(follower, error) for follower in impatient]
        except Exception as error:
            return [(follower, error) for follower in followers]
        changes: list[tuple[_Follower, _News]] = []
        for follower in followers:
            before = follower.waiter.seen
            try:
                # Asking for a missing run by itself raises the error that says so.
                run = runs.get(follower.run_id) or self._service().call(GetRun(follower.run_id))
                follower.waiter.note(run)
            except Exception as error:
                changes.append((follower, error))
                continue
            if run != before:
                changes.append((follower, run))
        return changes

    def _fetch(self, run_ids: list[str]) -> dict[str, RunStatus]:
        runs = {}
        for start in range(0, len(run_ids), RUNS_AT_ONCE):
            for run in self._service().call(GetRuns(run_ids[start : start + RUNS_AT_ONCE])).runs:
                runs[run.id] = run
        return runs
