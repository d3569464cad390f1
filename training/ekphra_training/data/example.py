"""One image of a data set, and how a user is told of what isn't used."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ekphra.datasets.entry import Entry
from ekphra.images.limits import read_file
from ekphra.schema.results import Object
from ekphra.system.files import cache_folder, digest

ImageId = int | str

NAMED = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    id: ImageId
    path: Path
    captions: tuple[str, ...]
    objects: tuple[Object, ...] | None = None  # None where nobody drew its boxes
    split: str = ""  # as a Karpathy file gives it
    modelled: int = 0  # how many of the captions, the last ones, a model wrote
    source: str = ""  # one of `sources.SOURCES`
    # For an image that is no file, but a member, a cell or a URL. Its `path` then only names it.
    load: Callable[[], bytes] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, entry: Entry, captions: tuple[str, ...]) -> "Example":
        path = Path(entry.place.origin, entry.place.part.lstrip("/"))
        return cls(entry.id, path, captions, load=None if entry.place.is_file else entry.load)

    def read(self) -> bytes:
        return self.load() if self.load else read_file(self.path)

    @property
    def has_image(self) -> bool:
        return bool(self.load) or self.path.is_file()

    @property
    def references(self) -> tuple[str, ...]:
        return self.captions[: len(self.captions) - self.modelled]

    @property
    def shows_people(self) -> bool:
        return any(found.label == "person" for found in self.objects or ())


def left_out(what: str, names: Sequence[object]) -> None:
    """Count and name them: here if they are few, and otherwise in a file."""
    if not names or not log.isEnabledFor(logging.WARNING):
        return
    listing = ", ".join(map(str, names[:NAMED]))
    if len(names) > NAMED:
        file = cache_folder("left-out") / f"{digest(what, names)}.txt"
        file.write_text("".join(f"{name}\n" for name in names), "utf-8", "backslashreplace")
        listing += f" and more, all listed in {file}"
    log.warning("Left out %d %s: %s", len(names), what, listing)
