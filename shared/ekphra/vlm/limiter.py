"""How many calls an endpoint is sent at once, and when it is sent none."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ekphra.schema.errors import ErrorCode, ImageError

HEADROOM = 8  # calls sent, for each that the endpoint seems to work on at once; a batching server needs that many
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15.0  # seconds, between tries of an endpoint that answers nothing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    began: float
    among: int  # the calls in flight then, with this one


class Limiter:
    """The limit rises while answers come about as fast as a lone one did, and falls when they don't.

    A call that is turned away brings it down to the calls that were accepted. It stays there for a while, and then
    rises until the next one is.
    """

    def __init__(self, cap: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._cap, self._clock = cap, clock
        self.limit = float(min(HEADROOM, cap))
        self._in_flight = 0
        self._ceiling, self._ceiling_until = float(cap), 0.0
        self._lone_seconds = 0.0  # that an answer takes when it waits for no other
        self._paused_until, self._pause = 0.0, FIRST_PAUSE
        self._failing_since: float | None = None
        self._cause, self._reported = "", False
        self._queue = threading.Lock()  # held while waiting, so that calls take turns and only one is woken
        self._changed = threading.Condition()

    @contextmanager
    def slot(self, patience: float) -> Iterator[Call]:
        """Wait for a turn. That fails during a pause, once the endpoint has answered nothing for `patience` seconds."""
        with self._queue, self._changed:
            while (pause := self._paused_until - self._clock()) > 0 or self._in_flight >= int(self.limit):
                if pause > 0 and self._failing_since is not None:
                    pause = min(pause, self._failing_since + patience - self._clock())
                    if pause <= 0:
                        raise ImageError(ErrorCode.UNAVAILABLE, self._cause)
                self._changed.wait(pause if pause > 0 else None)
            self._in_flight += 1
            call = Call(self._clock(), self._in_flight)
        try:
            yield call
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify()

    def answered(self, call: Call) -> None:
        with self._changed:
            now = self._clock()
            seconds = max(now - call.began, 1e-3)
            if not self._lone_seconds or (call.among == 1 and self.limit < 2):
                self._lone_seconds = seconds
            elif seconds < self._lone_seconds:
                self._lone_seconds += (seconds - self._lone_seconds) / 10
            if now >= self._ceiling_until:
                self._ceiling = min(self._ceiling + 1, self._cap)
            wanted = HEADROOM * call.among * self._lone_seconds / seconds
            self.limit = max(1, self.limit - 0.5) if wanted < call.among else max(self.limit, wanted)
            self.limit = min(self.limit, self._ceiling)
            if self._reported:
                log.info("The endpoint answers again")
            self._failing_since, self._pause, self._reported = None, FIRST_PAUSE, False

    def turned_away(self, cause: str, retry_after: float = 0) -> None:
        """The endpoint is busy or down. Call it within the slot."""
        with self._changed:
            now, others = self._clock(), self._in_flight - 1
            self.limit = self._ceiling = max(1, min(self.limit, others))
            self._ceiling_until = now + 5 * self._lone_seconds + min(10 * retry_after, 60)
            self._paused_until = max(self._paused_until, now + (retry_after or (0 if others else self._pause)))
            self._cause, self._failing_since = cause, now if self._failing_since is None else self._failing_since
            if not others:
                self._pause = min(2 * self._pause, LONGEST_PAUSE)
                if not self._reported:
                    log.warning("Waiting, as %s", cause)
                self._reported = True
