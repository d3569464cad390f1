"""Blocking calls from an event loop, on daemon threads: unlike a pool's, one that hangs doesn't delay the exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Value = TypeVar("Value")


def in_thread(function: Callable[..., Value], *arguments: Any, **keywords: Any) -> asyncio.Future[Value]:
    """On a thread of its own, so that it holds up no other call."""
    future: Future[Value] = Future()
    threading.Thread(target=_call, args=(future, partial(function, *arguments, **keywords)), daemon=True).start()
    return asyncio.wrap_future(future)


class SerialThread:
    """For a client that isn't thread-safe: its calls are made one by one, in order."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def call(self, function: Callable[..., Value], *arguments: Any) -> asyncio.Future[Value]:
        future: Future[Value] = Future()
        self._calls.put((future, partial(function, *arguments)))
        return asyncio.wrap_future(future)

    def close(self, last: Callable[[], object] = lambda: None) -> None:
        """`last` is called after the calls that are waiting, and nobody waits for it."""
        self._calls.put((Future(), last))
        self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            _call(*call)
            del call  # which may hold an image


def _call(future: Future[Value], function: Callable[[], Value]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
