"""Standard output, a pipe or a device, which has nothing to resume."""

from typing import BinaryIO

from ekphra.schema.results import Result
from ekphra_services.outputs.base import Outcome, Output
from ekphra_services.outputs.formats import Csv, Format


class Stream(Output):
    def __init__(self, stream: BinaryIO, form: Format) -> None:
        self._stream, self._format = stream, form
        self._needs_header = isinstance(form, Csv)
        self.on_screen = stream.isatty()
        self.hides_errors = not self.on_screen

    def write(self, outcome: Outcome) -> Result:
        result, form = outcome.result, self._format
        assert result
        header, self._needs_header = form.header(result) if self._needs_header else "", False
        self._stream.write((header + form.encode(result) + form.newline).encode())
        self._stream.flush()
        return result
