"""Where a person's words go when the image that they describe has changed."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

log = logging.getLogger(__name__)


def set_aside(path: Path, texts: Iterable[str]) -> int:
    """Add lines to a file that nothing ever shortens, and return how many. They are on disk when it returns."""
    lines = (f"{text}\n".encode(errors="surrogateescape") for text in texts)
    if (first := next(lines, None)) is None:
        return 0
    with path.open("ab") as file:
        count = bool(file.write(first)) + sum(bool(file.write(line)) for line in lines)
        file.flush()
        os.fsync(file.fileno())
    return count


def report(path: Path, count: int) -> None:
    if count:
        log.warning("%s keeps the replaced captions that a person wrote, or may have: %d more", path, count)
