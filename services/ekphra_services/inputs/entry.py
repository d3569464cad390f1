"""An entry with its image."""

import hashlib
from dataclasses import dataclass, field

from ekphra.datasets.entry import Entry
from ekphra.schema.errors import ImageError


@dataclass(frozen=True)
class Loaded:
    entry: Entry
    image: bytes | ImageError = field(repr=False)
    digest: str = ""  # of the bytes: it says whether an image with a new stamp has really changed

    @classmethod
    def of(cls, entry: Entry, fetched: bytes | ImageError | None = None) -> "Loaded":
        try:
            image = entry.load() if fetched is None else fetched
        except ImageError as error:
            image = error
        return cls(entry, image, "" if isinstance(image, ImageError) else hashlib.sha256(image).hexdigest()[:24])
