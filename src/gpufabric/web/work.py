"""Calculations run in threads, where they can report progress, be cancelled, and run out of time."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from gpufabric.errors import InputError
from gpufabric.records import Progress

MAX_CPU_S = 60

_Result = TypeVar("_Result")

_WAITING: WeakSet[asyncio.Task[Any]] = WeakSet()


class Lane(Enum):
    """Each has a queue of its own, so that long work never holds up a quick answer."""

    QUICK = asyncio.Semaphore(4)
    SEARCH = asyncio.Semaphore(3)
    SIMULATION = asyncio.Semaphore(2)


class _AbandonedError(Exception):
    """Ends a thread that nobody waits for any more."""


def cancel_all_jobs() -> None:
    for task in _WAITING:
        task.cancel()


class ThreadedJob:
    def __init__(self, lane: Lane) -> None:
        self.has_started = False
        self.share_done = 0.0
        self._queue = lane.value
        self._abandoned = threading.Event()
        self._deadline_s: float | None = None

    async def run(self, calculate: Callable[[Progress], _Result]) -> _Result:
        """Cancelling the task that awaits this stops the calculation at its next report of progress."""
        if task := asyncio.current_task():
            _WAITING.add(task)
        await self._queue.acquire()
        self.has_started = True
        answer: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        # A pool's threads are waited for at exit, and compiling the engines cannot be interrupted.
        threading.Thread(target=self._work, args=(calculate, answer), daemon=True).start()
        try:
            return await answer
        finally:
            self._abandoned.set()

    def _work(self, calculate: Callable[[Progress], _Result], answer: asyncio.Future[_Result]) -> None:
        try:
            settle = partial(answer.set_result, calculate(self._report))
        except Exception as error:
            settle = partial(answer.set_exception, error)

        def finish() -> None:
            self._queue.release()
            if not answer.cancelled():
                settle()

        with suppress(RuntimeError):  # the server has stopped
            answer.get_loop().call_soon_threadsafe(finish)

    def _report(self, share_done: float) -> None:
        if self._abandoned.is_set():
            raise _AbandonedError
        # The clock starts at the first progress made, so that compiling the engines does not count.
        if share_done and self._deadline_s is None:
            self._deadline_s = time.thread_time() + MAX_CPU_S
        if self._deadline_s is not None and time.thread_time() > self._deadline_s:
            raise InputError(
                f"This takes more than the server's limit of {MAX_CPU_S} s. "
                "Ask for less, or use the command line."
            )
        self.share_done = share_done
