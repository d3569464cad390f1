"""What the command line's paths stand for, and loading their images ahead of use."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

from ekphra.datasets.entry import Entry, Place
from ekphra.datasets.listing import Inputs
from ekphra.images.limits import read_stream
from ekphra.images.paths import OnSkip
from ekphra_services.inputs.entry import Loaded
from ekphra_services.inputs.prefetch import fetch_all
from ekphra_services.inputs.remote import Network, schedule_for

STDIN = "-"
LOADS = 4  # files or members that are read at once, and so also held


def list_entries(paths: Sequence[str], on_skip: OnSkip = lambda path: None, **choices: Any) -> Iterator[Entry]:
    """Lazily, and without reading an image. The keywords are those of `Inputs`."""
    for entry in Inputs(paths, remote=Network(), **choices).entries(on_skip):
        is_input = entry.id == STDIN and not entry.keys
        yield Entry(STDIN, Place(STDIN), str(time.time_ns()), _read_standard_input) if is_input else entry


def load_entries(entries: Iterable[Entry]) -> Iterator[Loaded]:
    """In order, except that a slow URL is overtaken."""
    if not (first := next(rest := iter(entries), None)):
        return
    pool, ahead = ThreadPoolExecutor(LOADS, "ekphra-load"), deque[Future[Loaded]]()
    try:
        for entry, fetched in fetch_all(chain([first], rest), _uri_of, schedule_for(first.place.origin)):
            ahead.append(pool.submit(Loaded.of, entry, fetched))
            while ahead and (len(ahead) > LOADS or ahead[0].done() or fetched is not None):
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _uri_of(entry: Entry) -> str | None:
    return entry.place.origin if entry.place.is_uri else None


def _read_standard_input() -> bytes:
    return read_stream(sys.stdin.buffer)
