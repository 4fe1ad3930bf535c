"""`Client` for asyncio. A call borrows a thread for its request, and a wait holds none."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import aclosing
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from shadowplan.client.client import Client, Variables
from shadowplan.client.handles import Plan, Run
from shadowplan.client.polling import RunPoller
from shadowplan.client.rollouts import RolloutReport, follow_rollout
from shadowplan.client.waiting import Event, EventReader, failure_of
from shadowplan.config.gather import Source, read_given
from shadowplan.errors import ShadowplanError
from shadowplan.service.rollouts import StartRollout
from shadowplan.service.runs import Progress, Status

P = ParamSpec("P")
T = TypeVar("T")

_UNSUCCESSFUL = ("failed", "cancelled")


class AsyncRun:
    """A handle on a run, for asyncio.

    `progress`, `status` and `errors` are as `wait`, `events` or `update` last saw them.
    """

    def __init__(self, run: Run, poller: RunPoller) -> None:
        self.id, self.stack = run.id, run.stack
        self.progress = run.progress
        self.errors: dict[str, ShadowplanError] = {}
        if self.progress.status in _UNSUCCESSFUL:
            self.errors = run.errors
        self._run = run
        self._poller = poller

    @property
    def status(self) -> Status:
        return self.progress.status

    async def update(self) -> Self:
        """Look at the run again."""
        await self._note(await asyncio.to_thread(lambda: self._run.progress))
        return self

    async def plan(self) -> Plan | None:
        """Return the run's plan, or None until there is one."""
        return await asyncio.to_thread(lambda: self._run.plan)

    async def cancel(self) -> None:
        """Have the run start nothing new. Calls in flight are awaited and saved."""
        await asyncio.to_thread(self._run.cancel)

    async def wait(self, timeout: float | None = None) -> Self:
        """Wait and raise as `Run.wait` does. Cancelling the wait leaves the run going."""
        try:
            await asyncio.wait_for(self._until_end(), timeout)
        except TimeoutError:
            if (await self.update()).progress.is_open:
                raise TimeoutError(f"{self.id} is still {self.status} after {timeout} s.") from None
        if self.status != "succeeded":
            raise failure_of(self.progress, self.errors)
        return self

    async def events(self) -> AsyncIterator[Event]:
        """Yield each instance as it starts and ends, from the run's beginning to its end."""
        reader = EventReader(self.id)
        async with aclosing(self._poller.follow(self.id)) as changes:
            async for progress in changes:
                await self._note(progress)
                if reader.is_behind(progress):
                    service = self._run._session().service
                    for event in await asyncio.to_thread(reader.read_new, service):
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
    """A client with the methods of `Client`, to be awaited. Use each in only one event loop."""

    def __init__(
        self,
        *,
        journal_url: str | None = None,
        broker_url: str | None = None,
        key: str | None = None,
        url: str | None = None,
        token: str | None = None,
        allow_paths: Iterable[str | os.PathLike[str]] | None = None,
    ) -> None:
        self._client = Client(
            journal_url=journal_url,
            broker_url=broker_url,
            key=key,
            url=url,
            token=token,
            allow_paths=allow_paths,
        )
        self._poller = RunPoller(lambda: self._client._session().service)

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
    move = _followed(Client.move)
    push_state = _followed(Client.push_state)
    run = _followed(Client.run)
    cancel = _followed(Client.cancel)
    approve = _awaited(Client.approve)
    outputs = _awaited(Client.outputs)
    state = _awaited(Client.state)
    history = _awaited(Client.history)
    query = _awaited(Client.query)
    stacks = _awaited(Client.stacks)
    drift = _awaited(Client.drift)
    delete_stack = _awaited(Client.delete_stack)
    preview = _awaited(Client.preview)

    async def runs(self, stack: str | None = None, *, limit: int = 20) -> list[AsyncRun]:
        """List a stack's runs, the newest first."""
        return await asyncio.to_thread(
            lambda: [AsyncRun(run, self._poller) for run in self._client.runs(stack, limit=limit)]
        )

    async def rollout(
        self,
        source: Source | None = None,
        *,
        stack: str,
        template: str | None = None,
        variables: Variables | None = None,
        canary: int = 1,
        allow: Iterable[str] = (),
    ) -> RolloutReport:
        """Apply the files to each stack that matches, and return when that has ended or stopped."""
        session = self._client._session()
        given = read_given(variables or {})
        previewed = await asyncio.to_thread(
            session.preview_rollout,
            source,
            stack,
            given,
            template=template,
            canary=canary,
            allow=allow,
        )
        status = await asyncio.to_thread(session.call, StartRollout(previewed.rollout.id))
        following = follow_rollout(session.service, status)
        while latest := await asyncio.to_thread(next, following, None):
            status = latest
        return RolloutReport.of(status)
