"""`Client` for asyncio. A call borrows a thread while it talks to Redis, and a wait holds none."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import aclosing
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from shadowplan.client.client import Client, Variables
from shadowplan.client.handles import Plan, Run
from shadowplan.client.polling import Poller
from shadowplan.client.rollout import Rollout, RolloutReport
from shadowplan.client.waiting import Event, EventReader, failure_of
from shadowplan.config.gather import Source, read_given
from shadowplan.errors import ShadowplanError
from shadowplan.fleet.queue.model import Progress, Status

P = ParamSpec("P")
T = TypeVar("T")

_UNSUCCESSFUL = ("failed", "cancelled")


class AsyncRun:
    """`progress`, `status` and `errors` are as last seen: by `wait`, `events` or `update`."""

    def __init__(self, run: Run, poller: Poller) -> None:
        self.id, self.stack = run.id, run.stack
        self.progress = run.progress
        self.errors = (
            run.errors if self.progress.status in _UNSUCCESSFUL else dict[str, ShadowplanError]()
        )
        self._run = run
        self._poller = poller

    @property
    def status(self) -> Status:
        return self.progress.status

    async def update(self) -> Self:
        await self._note(await asyncio.to_thread(lambda: self._run.progress))
        return self

    async def plan(self) -> Plan | None:
        return await asyncio.to_thread(lambda: self._run.plan)

    async def cancel(self) -> None:
        await asyncio.to_thread(self._run.cancel)

    async def wait(self, timeout: float | None = None) -> Self:
        """Raises as `Run.wait` does. Cancelling the wait leaves the run going."""
        try:
            await asyncio.wait_for(self._until_end(), timeout)
        except TimeoutError:
            if (await self.update()).progress.is_open:
                raise TimeoutError(f"{self.id} is still {self.status} after {timeout} s.") from None
        if self.status != "succeeded":
            raise failure_of(self.progress, self.errors)
        return self

    async def events(self) -> AsyncIterator[Event]:
        """Each instance as it starts and ends, from the run's beginning to its end."""
        reader = EventReader(self.id)
        async with aclosing(self._poller.follow(self.id)) as changes:  # type: ignore[type-var]
            async for progress in changes:
                await self._note(progress)
                if reader.is_behind(progress):
                    for event in await asyncio.to_thread(self._run._new_events, reader):
                        yield event

    async def _until_end(self) -> None:
        async for progress in self._poller.follow(self.id):
            await self._note(progress)

    async def _note(self, progress: Progress) -> None:
        if progress.status in _UNSUCCESSFUL:
            self.errors = await asyncio.to_thread(lambda: self._run.errors)
        self.progress = progress

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id} of {self.stack}>"


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._client, *arguments, **options)

    return call


def _followed(
    method: Callable[Concatenate[Client, P], Run],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, AsyncRun]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> AsyncRun:
        return await asyncio.to_thread(
            lambda: AsyncRun(method(self._client, *arguments, **options), self._poller)
        )

    return call


class AsyncClient:
    """`Client`'s methods, awaited. Use one in one event loop."""

    def __init__(
        self,
        *,
        journal_url: str | None = None,
        broker_url: str | None = None,
        key: str | None = None,
        allow_paths: Iterable[str | os.PathLike[str]] | None = None,
    ) -> None:
        self._client = Client(
            journal_url=journal_url, broker_url=broker_url, key=key, allow_paths=allow_paths
        )
        self._poller = Poller(self._client._session)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._poller.close()
        await asyncio.to_thread(self._client.close)

    plan = _followed(Client.plan)
    apply = _followed(Client.apply)
    refresh = _followed(Client.refresh)
    destroy = _followed(Client.destroy)
    import_ = _followed(Client.import_)
    resolve = _followed(Client.resolve)
    taint = _followed(Client.taint)
    untaint = _followed(Client.untaint)
    forget = _followed(Client.forget)
    push_state = _followed(Client.push_state)
    run = _followed(Client.run)
    cancel = _followed(Client.cancel)
    outputs = _awaited(Client.outputs)
    state = _awaited(Client.state)
    stacks = _awaited(Client.stacks)
    drift = _awaited(Client.drift)
    delete_stack = _awaited(Client.delete_stack)
    preview = _awaited(Client.preview)

    async def runs(self, stack: str | None = None, *, limit: int = 20) -> list[AsyncRun]:
        """The newest first."""
        return await asyncio.to_thread(
            lambda: [AsyncRun(one, self._poller) for one in self._client.runs(stack, limit=limit)]
        )

    async def rollout(
        self,
        source: Source,
        *,
        stack: str,
        variables: Variables | None = None,
        canary: int = 1,
        allow: Iterable[str] = (),
    ) -> RolloutReport:
        session, given = self._client._session(), read_given(variables or {})
        rollout = await asyncio.to_thread(Rollout, session, source, stack, given, canary, allow)
        steps = rollout.steps()
        while (runs := await asyncio.to_thread(next, steps, None)) is not None:
            for run in runs:
                async for _ in self._poller.follow(run):
                    pass
        return rollout.report
