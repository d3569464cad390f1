"""One run of `ekphra caption`: from paths to an output, with progress."""

import contextlib
import logging
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

from tqdm import tqdm

from ekphra.captioner import Captioner
from ekphra.images.paths import path_id
from ekphra.schema.options import Decoding
from ekphra.schema.results import ESCALATION_FAILED
from ekphra_services.inputs.listing import STDIN, fetched_requests, list_inputs
from ekphra_services.outputs.base import Output
from ekphra_services.outputs.formats import printable

log = logging.getLogger(__name__)


def run_job(captioner: Captioner, paths: Sequence[str], output: Output, decoding: Decoding, quiet: bool) -> int:
    """Return how many of the images have no caption, counting failures that the output already held."""
    tally: Counter[str] = Counter()
    bar = tqdm(unit="image", delay=0.5, leave=False, smoothing=0.05, disable=quiet or None)

    def wanted() -> Iterator[str]:
        for name in list_inputs(paths, on_skip=lambda _: tally.update(["other files left out"])):
            if name == STDIN or output.wants(name):
                yield name
            else:
                tally["failed earlier (see --retry-failed)" if output.failed(name) else "already done"] += 1
                bar.update()

    def count() -> None:
        with contextlib.suppress(ValueError):  # the run itself meets the same error, and reports it
            bar.total = sum(1 for _ in list_inputs(paths))

    with bar:
        if not bar.disable:
            threading.Thread(target=count, daemon=True).start()  # a large tree doesn't delay the first caption
        for result in captioner.run_many(fetched_requests(wanted(), paths, decoding), in_order=False):
            if output.on_screen and not bar.disable:
                bar.clear()
            error = output.write(result).error
            if error and output.hides_errors:
                bar.write(printable(f"{result.id}: {error.message}"), sys.stderr)
            tally[
                "failed" if error else "failed to escalate" if ESCALATION_FAILED in result.flags else "captioned"
            ] += 1
            bar.update()

    if not tally.keys() - {"other files left out"}:
        raise ValueError(f"no images in {printable(', '.join(map(path_id, paths)))}")
    if not quiet and (tally.keys() != {"captioned"} or output.hides_errors):
        log.info("%s", ", ".join(f"{number} {what}" for what, number in sorted(tally.items())))
    if not quiet and captioner.escalation:
        log.info("%s used %s", printable(captioner.escalation.vlm.id), captioner.escalation.usage)
    return sum(number for what, number in tally.items() if what.startswith("failed"))
