"""What a run needs from a place that takes its results."""

from typing import BinaryIO, Self

from ekphra.schema.results import Result
from ekphra_services.outputs.formats import Format


class Output:
    on_screen = False
    hides_errors = True  # so the run reports each on standard error

    def wants(self, path: str) -> bool:
        """Whether this image is still to be captioned."""
        return True

    def failed(self, path: str) -> bool:
        """Whether an earlier run left an error for this image."""
        return False

    def write(self, result: Result) -> Result:
        """Return the result, or an error in its place if it alone couldn't be stored."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Stream(Output):
    def __init__(self, stream: BinaryIO, form: Format) -> None:
        self._stream, self._format = stream, form
        self.on_screen = stream.isatty()
        self.hides_errors = not self.on_screen

    def write(self, result: Result) -> Result:
        self._stream.write(self._format.encode(result))
        self._stream.flush()
        return result
