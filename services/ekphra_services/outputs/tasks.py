"""From tasks to their outcomes: in this process, or in a worker of Ray's."""

import os
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from ekphra.captioner import Captioner
from ekphra.datasets.entry import Entry, Place
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.items import Request, Ticket
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra_services.inputs.entry import Loaded
from ekphra_services.inputs.listing import load_entries
from ekphra_services.outputs.base import Outcome, Task

NUMBER = "\0"  # a name that no column has
LARGE = 2**20  # a file with more bytes is read again when its turn comes, so that full batches hold little


def run_tasks(
    captioner: Captioner, decoding: Decoding, previews: Sequence[int], tasks: Iterable[Task]
) -> Generator[Outcome, None, None]:
    """Results may overtake each other, and ids needn't be unique, so each request carries a number."""
    loading: dict[Place, deque[Task]] = defaultdict(deque)
    running: dict[str, tuple[Task, str]] = {}

    def entries() -> Iterator[Entry]:
        for task in tasks:
            loading[task.entry.place].append(task)
            yield task.entry

    def items() -> Iterator[Request | Result]:
        for number, loaded in enumerate(load_entries(entries())):
            task = (waiting := loading[loaded.entry.place]).popleft()
            if not waiting:
                del loading[loaded.entry.place]
            running[str(number)] = task, loaded.digest
            ticket = Ticket(
                id=task.entry.id,
                metadata=task.entry.metadata | {NUMBER: str(number)},
                decoding=decoding,
                previews=dict.fromkeys(previews, b""),
            )
            yield _item(loaded, ticket, _is_unchanged(task, loaded.digest))

    for result in captioner.run_many(items(), in_order=False):
        task, digest = running.pop(result.metadata[NUMBER])
        yield Outcome(
            task, digest, None if _is_unchanged(task, digest) else replace(result, metadata=task.entry.metadata)
        )


def _is_unchanged(task: Task, digest: str) -> bool:
    return bool(digest) and digest == task.digest


def _item(loaded: Loaded, ticket: Ticket, unchanged: bool) -> Request | Result:
    image, place = loaded.image, loaded.entry.place
    if isinstance(image, ImageError):
        return ticket.fail(image.code, image.message)
    if unchanged:
        return ticket.fail(ErrorCode.INTERNAL, "unchanged")  # as an error, it passes through every stage untouched
    again = len(image) > LARGE and place.is_file and os.path.isfile(place.origin)
    return Request(place.origin if again else image, **ticket.ticket())
