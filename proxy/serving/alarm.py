"""A timeout for a task that waits again and again. `asyncio.timeout` would set a timer for every token."""

import asyncio
import math
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

T = TypeVar("T")


class Alarm:
    def __init__(self) -> None:
        self._task: asyncio.Task[Any] | None = asyncio.current_task()
        self._timer: asyncio.TimerHandle | None = None
        self._set_for = math.inf
        self._waiting: bool | None = False  # None: the wait is being cancelled

    async def wait(self, awaitable: Awaitable[T], deadline: float) -> T:
        """Cancels `awaitable` and raises TimeoutError at the deadline. It may do so earlier."""
        if deadline < self._set_for:
            if self._timer:
                self._timer.cancel()
            self._set_for = deadline
            self._timer = asyncio.get_running_loop().call_later(max(deadline - time.monotonic(), 0), self._expire)
        self._waiting = True
        try:
            return await awaitable
        except asyncio.CancelledError:
            if self._waiting is None and self._task and not self._task.uncancel():
                raise TimeoutError from None
            raise
        finally:
            self._waiting = False

    def ring(self) -> None:
        """End the present wait, if there is one."""
        if self._waiting and self._task:
            self._waiting = None
            self._task.cancel()

    def close(self) -> None:
        self._task = None
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        self._timer, self._set_for = None, math.inf
        self.ring()
