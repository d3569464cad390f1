"""What the command line's paths stand for: files, folders, standard input and s3:// prefixes."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from ekphra.images.decode import read_stream
from ekphra.images.paths import find_images, path_id
from ekphra.schema.items import Request
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra.system.parallel import map_batches
from ekphra_services.inputs.entry import Entry, Loaded, Place

STDIN, S3 = "-", "s3://"


def list_inputs(paths: Sequence[str], on_skip: Callable[[str], object] = lambda path: None) -> Iterator[str]:
    for path in dict.fromkeys(paths):
        if path.startswith(S3):
            from ekphra_services.inputs.sources import Sources

            yield from Sources().list_images(path)
        else:
            yield from [path] if path == STDIN else find_images(path, on_skip)


def list_entries(paths: Sequence[str], on_skip: Callable[[str], object] = lambda path: None) -> Iterator[Entry]:
    """Lazily, and without reading an image."""
    for name in list_inputs(paths, on_skip):
        if name == STDIN:
            yield Entry(STDIN, Place(STDIN), str(time.time_ns()), _read_standard_input)
        elif name.startswith(S3):
            yield Entry(name, Place(name), "", partial(_fetch_object, name))
        else:
            yield Entry.of_file(name)


def load_entries(entries: Iterable[Entry]) -> Iterator[Loaded]:
    """Load images a little ahead of their use, on several threads."""
    return map_batches(lambda batch: list(map(Loaded.of, batch)), entries, 1, 4)


def _read_standard_input() -> bytes:
    return read_stream(sys.stdin.buffer)


def _fetch_object(uri: str) -> bytes:
    return _bucket(uri.split("/")[2])(uri)


@cache
def _bucket(name: str) -> Callable[[str], bytes]:
    from ekphra_services.inputs.sources import Sources

    return Sources([S3 + name]).fetch


def local_request(name: str, decoding: Decoding) -> Request:
    return Request(read_stream(sys.stdin.buffer) if name == STDIN else name, id=path_id(name), decoding=decoding)


def fetched_requests(names: Iterable[str], paths: Sequence[str], decoding: Decoding) -> Iterator[Request | Result]:
    """Objects are downloaded ahead on several threads, and an outage is waited out."""
    buckets = [S3 + path.split("/")[2] for path in paths if path.startswith(S3)]
    if not buckets:
        return (local_request(name, decoding) for name in names)

    from ekphra_services.engine.backoff import Backoff
    from ekphra_services.inputs.sources import Sources
    from ekphra_services.wire import Reference

    sources = Sources(buckets)

    def fetch(batch: list[str]) -> list[Request | Result]:
        (name,), backoff = batch, Backoff("source")
        if not name.startswith(S3):
            return [local_request(name, decoding)]
        while True:
            item = sources.resolve(Reference(name, id=name, decoding=decoding))
            if not (isinstance(item, Result) and item.error and item.error.code.retryable):
                return [item]
            if not threading.main_thread().is_alive():  # the run was interrupted
                return [item]
            time.sleep(backoff.after(item.error.message))

    return map_batches(fetch, names, 1, 8)
