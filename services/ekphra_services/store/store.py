"""A store: a folder of results and their vectors, to search by a description or a picture."""

from pathlib import Path
from typing import Any

from ekphra.datasets.entry import file_stamp
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.features import Floats
from ekphra.schema.items import Source
from ekphra.schema.results import Hit
from ekphra.system.extras import require_extra
from ekphra_services.store.collection import Collection
from ekphra_services.store.manifest import MANIFEST, Manifest
from ekphra_services.store.space import JointSpace, TowerSpace

MAX_TEXT, MAX_HITS = 1000, 100


class Store:
    """Any number of threads and processes may read while one writes."""

    def __init__(self, folder: str | Path, device: str = "auto") -> None:
        require_extra("search", "A store")
        self.folder, self._name, self._device = Path(folder).resolve(), folder, device
        self._opened = self._open()

    @property
    def collection(self) -> Collection:
        """The current one, which changes when the store is brought to another encoder."""
        if self._opened[0] != file_stamp(str(self.folder / MANIFEST)):
            self._opened = self._open()
        return self._opened[1]

    @property
    def manifest(self) -> Manifest:
        return self.collection.manifest

    @property
    def table(self) -> Any:
        return self.collection.table

    @property
    def space(self) -> TowerSpace | JointSpace:
        return self.collection.space

    def count(self) -> int:
        return self.collection.count()

    def search(self, query: Source, count: int = 10) -> list[Hit]:
        """Best first, or `ImageError`. A `str` is a description. A picture is a `Path`, bytes or a PIL image."""
        if not 1 <= count <= MAX_HITS:
            raise ImageError(ErrorCode.INVALID_REQUEST, f"a search takes a count of 1 to {MAX_HITS}")
        collection = self.collection
        if not isinstance(query, str):
            return collection.nearest(collection.picture_vector(query), count)
        if len(query) > MAX_TEXT:
            raise ImageError(ErrorCode.INVALID_REQUEST, f"a search takes {MAX_TEXT} characters at most")
        if not any(map(str.isalnum, query)):
            raise ImageError(ErrorCode.INVALID_REQUEST, "a search takes at least one word")
        space = collection.space
        try:
            return collection.nearest(space.text(query), count, query)
        except ValueError as error:  # a joint embedding may know none of the words
            raise ImageError(ErrorCode.INVALID_REQUEST, str(error)) from error

    def nearest(self, vector: Floats, count: int, text: str = "") -> list[Hit]:
        return self.collection.nearest(vector, count, text)

    def _open(self) -> tuple[str, Collection]:
        stamp = file_stamp(str(self.folder / MANIFEST))
        try:
            return stamp, Collection(self.folder, Manifest.read(self.folder), self._device)
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ValueError(f"{self._name} isn't a store: make one with ekphra index") from error
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"the store {self._name} can't be opened: {error}") from error
