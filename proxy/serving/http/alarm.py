"""Lets a task sleep until it is woken, or until a deadline. `asyncio.timeout` would set a timer for every token."""

import asyncio
import math
import time


class Alarm:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._sleeping: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._set_for = math.inf

    def sleep(self, deadline: float) -> asyncio.Future[None]:
        """It may end early, so look again at what you are waiting for."""
        if deadline < self._set_for:
            self.close()
            self._set_for = deadline
            self._timer = self._loop.call_later(max(deadline - time.monotonic(), 0), self._expire)
        self._sleeping = self._loop.create_future()
        return self._sleeping

    def ring(self, *_: object) -> None:
        if self._sleeping is not None and not self._sleeping.done():
            self._sleeping.set_result(None)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        self._timer, self._set_for = None, math.inf
        self.ring()
