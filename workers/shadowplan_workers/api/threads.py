"""The threads that perform operations. Those that may take long never hold up the others."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shadowplan.errors import RateLimitError
from shadowplan.service.backend import Backend
from shadowplan.service.local import LocalService
from shadowplan.service.operation import Operation
from shadowplan.service.tokens import authenticate
from shadowplan.values import exact_json
from shadowplan_workers.api.admission import Bearer

MOST_LONG_REQUESTS = 256

_QUICK_THREADS = 16
_CHECK_TOKEN_EVERY_SECONDS = 0.5


class OperationThreads:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._quick = ThreadPoolExecutor(_QUICK_THREADS)
        self._long = ThreadPoolExecutor(MOST_LONG_REQUESTS)
        self._long_count = 0

    async def answer(self, operation: Operation[Any], bearer: Bearer) -> bytes:
        """Perform an operation, and return its answer as JSON."""
        loop = asyncio.get_running_loop()
        if not operation.longest_wait():
            return await loop.run_in_executor(self._quick, self._perform, operation, bearer)
        if self._long_count >= MOST_LONG_REQUESTS:
            raise RateLimitError("Too many previews and roll-outs are being waited for. Try again.")
        self._long_count += 1
        work = loop.run_in_executor(self._long, self._perform, operation, bearer)
        work.add_done_callback(self._count_out)
        while True:
            await asyncio.wait([work], timeout=_CHECK_TOKEN_EVERY_SECONDS)
            is_done = work.done()
            # A token that is revoked meanwhile gets no answer.
            await asyncio.to_thread(authenticate, self._backend, bearer.token)
            if is_done:
                return work.result()

    def _perform(self, operation: Operation[Any], bearer: Bearer) -> bytes:
        return exact_json.dumps(LocalService(self._backend, bearer.caller).call(operation))

    def _count_out(self, work: "asyncio.Future[bytes]") -> None:
        self._long_count -= 1
        if not work.cancelled():
            work.exception()  # If nobody waits any more, asyncio would log the error's text.
