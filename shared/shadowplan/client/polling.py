"""Following any number of runs from an event loop, with one round trip to Redis for them all."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from shadowplan.client.session import Session
from shadowplan.client.waiting import AWAY, Vigil
from shadowplan.errors import InfrastructureError
from shadowplan.fleet.queue.model import Progress
from shadowplan.journal.connection import reaching

_SHORTEST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.25
_PAUSE_PER_SECOND_OF_WORK = 4


@dataclass(eq=False)
class _Follower:
    run: str
    vigil: Vigil
    news: asyncio.Queue[Progress | Exception] = field(default_factory=asyncio.Queue)


class Poller:
    def __init__(self, session: Callable[[], Session]) -> None:
        self._session = session
        self._followers: set[_Follower] = set()
        self._task: asyncio.Task[None] | None = None

    async def follow(self, run: str) -> AsyncIterator[Progress]:
        """The run's progress whenever it has changed, and last at its end."""
        follower = _Follower(run, Vigil(self._session()))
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
        for follower in self._followers:
            follower.news.put_nowait(
                InfrastructureError(f"The client was closed during {follower.run}, which goes on.")
            )
        self._followers.clear()
        if self._task:
            await self._task

    async def _poll(self) -> None:
        pause = _SHORTEST_PAUSE_SECONDS
        while self._followers:
            started = time.monotonic()
            changes = await asyncio.to_thread(self._look, list(self._followers))
            for follower, news in changes:
                follower.news.put_nowait(news)
                if isinstance(news, Exception) or not news.is_open:
                    self._followers.discard(follower)
            pause = _SHORTEST_PAUSE_SECONDS if changes else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(
                max(pause, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - started))
            )

    def _look(self, followers: list[_Follower]) -> list[tuple[_Follower, Progress | Exception]]:
        session, changes = self._session(), list[tuple[_Follower, Progress | Exception]]()
        found: list[Progress | None] = [None] * len(followers)
        try:
            with session.reading() as runs:
                try:
                    found = runs.progresses([one.run for one in followers])
                except AWAY:
                    if not all([one.vigil.outlasts_outage() for one in followers]):  # noqa: C419
                        raise
                    return []
        except Exception as error:
            return [(one, error) for one in followers]
        for follower, progress in zip(followers, found, strict=True):
            try:
                with reaching(session.access.settings.journal_url):
                    before = follower.vigil.seen
                    if before != follower.vigil.saw(
                        seen := progress or runs.progress(follower.run)
                    ):
                        changes.append((follower, seen))
            except Exception as error:
                changes.append((follower, error))
        return changes
