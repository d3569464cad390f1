"""From the command line's --output and --format to an output."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ekphra_services.outputs.base import Output
from ekphra_services.outputs.file import ResultsFile
from ekphra_services.outputs.formats import FORMATS
from ekphra_services.outputs.results import PARTS
from ekphra_services.outputs.settings import Settings
from ekphra_services.outputs.shards import Shards
from ekphra_services.outputs.sidecar_folder import Mode
from ekphra_services.outputs.stream import Stream

SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "csv": ".csv", "parquet": ".parquet"}
SHARDS = "webdataset"
STEM = "captions"  # of a file in a folder


def format_of(path: Path) -> str | None:
    return next((form for form, suffix in SUFFIXES.items() if suffix == path.suffix.lower()), None)


@contextmanager
def open_output(
    path: Path | None,
    form: str | None,
    settings: Settings,
    *,
    folder: bool = False,
    overwrite: bool = False,
    retry_failed: bool = False,
    suffix: str | None = None,
    mode: Mode = "keep",
) -> Iterator[Output]:
    """Standard output if there is no `path`. With `folder`, a path that doesn't exist yet becomes one."""
    if path is None or (path.exists() and not (path.is_file() or path.is_dir())):
        form = form or (format_of(path) or "jsonl" if path else "text")
        if form not in FORMATS:
            raise ValueError(f"--format {form} needs an ordinary file or a folder as its --output")
        if path is None:
            yield Stream(sys.stdout.buffer, FORMATS[form](settings))
            return
        with path.open("wb") as file:
            yield Stream(file, FORMATS[form](settings))
        return
    if form == SHARDS:
        output: Output = Shards(path, settings, overwrite, retry_failed, suffix, mode)
    elif not (path.is_dir() or (folder and not path.exists())):
        output = ResultsFile(path, form or format_of(path) or "jsonl", settings, overwrite, retry_failed)
    elif form in FORMATS:
        output = ResultsFile(path / f"{STEM}{SUFFIXES[form]}", form, settings, overwrite, retry_failed)
    else:
        output = ResultsFile(path, PARTS, settings, overwrite, retry_failed)
    with output:
        yield output
