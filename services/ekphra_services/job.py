"""One run of `ekphra caption` or `ekphra index`: from a listing to an output, with progress."""

import contextlib
import logging
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial

from tqdm import tqdm

from ekphra.captioner import Captioner
from ekphra.datasets.entry import Entry, is_remote
from ekphra.images.paths import path_id
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra_services.outputs.base import Outcome, Output, Status, Task
from ekphra_services.outputs.rows import printable
from ekphra_services.outputs.tasks import run_tasks

LEFT_OUT = "other files left out"

Listing = Callable[[Callable[[str], object]], Iterable[Entry]]  # it is given what to call for a file that it leaves out
Runner = Callable[[Iterable[Task]], Generator[Outcome, None, None]]

log = logging.getLogger(__name__)


def run_here(
    paths: Sequence[str], listing: Listing, captioner: Captioner, decoding: Decoding, output: Output, quiet: bool
) -> int:
    """`run_job`, in this process."""
    failed = run_job(paths, listing, partial(run_tasks, captioner, decoding, output.previews), output, quiet)
    if not quiet and captioner.escalation:
        log.info("%s used %s", printable(captioner.escalation.vlm.id), captioner.escalation.usage)
    return failed


def run_job(paths: Sequence[str], listing: Listing, runner: Runner, output: Output, quiet: bool) -> int:
    """Return how many of the images have no caption, counting failures that the output already held."""
    tally: Counter[str] = Counter()
    bar = tqdm(unit="image", delay=0.5, leave=False, smoothing=0.05, disable=quiet or None)

    def note(status: Status) -> None:
        tally[status] += 1
        bar.update()

    def tasks() -> Iterator[Task]:
        for entry in listing(lambda path: tally.update([LEFT_OUT])):
            if isinstance(plan := output.plan(entry), Task):
                yield plan
            else:
                note(plan)

    def count() -> None:
        with contextlib.suppress(ValueError, OSError):  # the run itself meets the same error, and reports it
            total = 0
            for entry in listing(lambda path: None):
                if entry.place.part and is_remote(entry.place.origin):  # counting would download it all
                    return
                total += 1
            bar.total = total

    with bar, contextlib.closing(runner(tasks())) as outcomes:
        if not bar.disable:
            threading.Thread(target=count, daemon=True).start()  # a large tree doesn't delay the first caption
        for outcome in outcomes:
            if output.on_screen and not bar.disable:
                bar.clear()
            written = output.write(outcome)
            if isinstance(written, Result) and written.error and output.hides_errors:
                bar.write(printable(f"{written.id}: {written.error.message}"), sys.stderr)
            note(Status.of(written) if isinstance(written, Result) else written)

    if not tally.keys() - {LEFT_OUT}:
        raise ValueError(f"no images in {printable(', '.join(map(path_id, paths)))}")
    if not quiet and (tally.keys() != {Status.CAPTIONED} or output.hides_errors):
        log.info("%s", ", ".join(f"{number} {what}" for what, number in sorted(tally.items())))
    return sum(tally[status] for status in Status if status.is_failure)
