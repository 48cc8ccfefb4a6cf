"""Lets a task sleep until it is woken, or until a deadline.

`asyncio.timeout` would set a timer for every token.
"""

import asyncio
import math
import time


class Alarm:
    """It keeps one timer over many sleeps, and sets it anew only for an earlier deadline."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._wakeup: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = math.inf

    def sleep(self, deadline: float) -> asyncio.Future[None]:
        """It may end early, so look again at what you are waiting for."""
        if deadline < self._timer_deadline:
            self.close()
            self._timer_deadline = deadline
            delay = max(deadline - time.monotonic(), 0)
            self._timer = self._loop.call_later(delay, self._expire)
        self._wakeup = self._loop.create_future()
        return self._wakeup

    def ring(self, *_: object) -> None:
        """Wakes the task. It ignores its arguments, so that it can be any callback."""
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        self._timer = None
        self._timer_deadline = math.inf
        self.ring()
