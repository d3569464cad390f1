"""Progress bars, which may be drawn by another process than the one that works."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

SECONDS = 0.3


@dataclass(frozen=True)
class Progress:
    name: str
    done: int
    total: int


class Bar:
    """Draws the latest task, on a terminal."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._name = ""

    def __call__(self, progress: Progress) -> None:
        if progress.name != self._name:
            if self._bar is not None:
                self._bar.close()
            self._bar = tqdm(desc=progress.name, total=progress.total, initial=progress.done, leave=False, disable=None)
        self._bar.update(progress.done - self._bar.n)
        self._name = progress.name if progress.done < progress.total else ""
        if not self._name:
            self._bar.close()


show: Callable[[Progress], object] = Bar()


def track(items: Iterable[Item], name: str, total: int, done: int = 0) -> Iterator[Item]:
    shown = time.monotonic()
    for number, item in enumerate(items, done):
        if time.monotonic() - shown > SECONDS:
            show(Progress(name, number, total))
            shown = time.monotonic()
        yield item
    show(Progress(name, total, total))
