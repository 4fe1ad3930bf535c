"""Previewing stacks on this machine: on threads, and on other cores once that pays.

A helper process costs about a second, and starts providers of its own. So one is started only while
this process fills its core, another core is idle, and some seconds of work remain.
"""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Self

from msgspec.structs import replace

from shadowplan.cores import Load, LoadMeter, usable_cores
from shadowplan.replay.preview.context import PreviewContext
from shadowplan.replay.preview.helpers import Helper, HelperGoneError
from shadowplan.replay.preview.model import StackResult, StackTask
from shadowplan.replay.preview.stack import preview_stack
from shadowplan.settings import Settings

_STACKS_AT_ONCE = 8  # In each process. Most of a stack's time is spent waiting for its cloud.
_LOOK_SECONDS = 0.5
_FULL_CORE = 0.75
_SECONDS_WORTH_A_HELPER = 3.0


class LocalRunner:
    """A `StackRunner` for this machine.

    Helpers need `journal_settings`, which hold the journal's URL and its key. Without those, all
    stacks are previewed in this process.
    """

    def __init__(self, context: PreviewContext, journal_settings: Settings | None = None) -> None:
        self.helpers: list[Helper] = []
        self._journal_settings = journal_settings
        self._cores = usable_cores() if journal_settings else 1
        self._threads = ThreadPoolExecutor(_STACKS_AT_ONCE * self._cores, "stack")
        self._finished: SimpleQueue[Future[StackResult]] = SimpleQueue()
        # Each of these previews one stack at a time, here or in a helper.
        self._free: SimpleQueue[Callable[[StackTask], StackResult]] = SimpleQueue()
        for _ in range(_STACKS_AT_ONCE):
            self._free.put(partial(preview_stack, context))
        self._is_closed = False
        self._open_tasks = 0
        self._ended_since_look = 0
        self._meter = LoadMeter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for helper in self.helpers:
            helper.stop()
        for helper in self.helpers:
            helper.process.wait()

    def submit(self, task: StackTask) -> None:
        self._open_tasks += 1
        self._threads.submit(self._preview, task).add_done_callback(self._finished.put)

    def next_result(self) -> StackResult:
        future = self._next_finished()
        self._open_tasks -= 1
        self._ended_since_look += 1
        room = self._cores - 1 - len(self.helpers)
        if room > 0 and self._meter.seconds >= _LOOK_SECONDS:
            seconds_left = self._meter.seconds * self._open_tasks / self._ended_since_look
            for _ in range(min(room, helpers_worth_starting(self._meter.load(), seconds_left))):
                with suppress(OSError):  # The preview goes on with the processes that it has.
                    self.start_helper()
            self._meter, self._ended_since_look = LoadMeter(), 0
        return future.result()

    def start_helper(self) -> None:
        """Start a helper, which takes stacks as soon as it is ready."""
        assert self._journal_settings
        helper = Helper(_for_a_helper(self._journal_settings, self._cores), _STACKS_AT_ONCE)
        self.helpers.append(helper)

        def offer_lines() -> None:
            for line in helper.lines():
                self._free.put(line.preview)

        threading.Thread(target=offer_lines, name="helper", daemon=True).start()

    def _next_finished(self) -> Future[StackResult]:
        """Wait in short turns, since a Ctrl-C that reaches another thread does not end a wait."""
        while True:
            with suppress(Empty):
                return self._finished.get(timeout=_LOOK_SECONDS)

    def _preview(self, task: StackTask) -> StackResult:
        while True:
            preview, is_gone = self._free.get(), False
            try:
                if self._is_closed:
                    raise CancelledError
                return preview(task)
            except HelperGoneError:
                is_gone = True
            finally:
                if not is_gone:
                    self._free.put(preview)


def helpers_worth_starting(load: Load, seconds_left: float) -> int:
    if load.own < _FULL_CORE:
        return 0
    return min(round(load.idle), int(seconds_left / _SECONDS_WORTH_A_HELPER))


def _for_a_helper(settings: Settings, cores: int) -> Settings:
    """Give a helper its share of the provider processes that the settings allow."""
    limits = settings.provider_processes
    share = min(limits.max_processes, max(_STACKS_AT_ONCE, limits.max_processes // cores))
    return replace(settings, provider_processes=replace(limits, max_processes=share))
