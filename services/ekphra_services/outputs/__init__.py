"""Where the results of `ekphra caption` go."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ekphra.system.files import cache_folder, digest
from ekphra_services.outputs.base import Output, Stream
from ekphra_services.outputs.file import ResultsFile
from ekphra_services.outputs.formats import FORMATS, Settings


@contextmanager
def open_output(
    path: Path | None, form: str, settings: Settings, overwrite: bool, retry_failed: bool
) -> Iterator[Output]:
    """Standard output if there is no `path`."""
    with ExitStack() as stack:
        if path is None or (path.exists() and not path.is_file()):  # a pipe or a device has nothing to resume
            if form == "parquet":
                raise ValueError("Parquet needs an ordinary file as its --output")
            stream = stack.enter_context(path.open("wb")) if path else sys.stdout.buffer
            if form == "csv":
                stream.write(FORMATS[form].header)
            yield Stream(stream, FORMATS[form](settings))
            return
        path = path.resolve()
        try:
            stack.enter_context(FileLock(cache_folder("locks") / digest(path), timeout=0))
        except Timeout:
            raise ValueError(f"another run is writing {path}") from None
        if form == "parquet":
            from ekphra_services.outputs.parquet import parquet_file

            yield stack.enter_context(parquet_file(path, settings, overwrite, retry_failed))
        else:
            yield stack.enter_context(ResultsFile(path, FORMATS[form](settings), overwrite, retry_failed))
