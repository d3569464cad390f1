"""Waiting out a fault that isn't the request's."""

import logging
import random

from ekphra_services.telemetry import WAITS

LONGEST = 5.0

log = logging.getLogger(__name__)


class Backoff:
    def __init__(self, cause: str, **where: object) -> None:
        self._cause, self._where, self._delay = cause, where, 0.1

    def after(self, reason: object) -> float:
        """Note a failure, and return how many seconds to wait before the next attempt."""
        WAITS.labels(self._cause).inc()
        log.warning("Waiting for the %s: %s", self._cause, reason, extra=self._where)
        self._delay = min(2 * self._delay, LONGEST)
        return self._delay * random.uniform(0.5, 1)
