"""A `.txt` file beside each image, as image-generation trainers read them."""

import os
from collections import Counter
from functools import lru_cache
from pathlib import Path

from ekphra.images.paths import has_image_suffix, path_id
from ekphra.schema.errors import ErrorCode
from ekphra.schema.items import Ticket
from ekphra.schema.results import Result
from ekphra.system.files import replacing
from ekphra_services.outputs.base import Output
from ekphra_services.outputs.formats import captions


class Sidecars(Output):
    def __init__(self, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._waiting: dict[str, Path] = {}  # by id, as results may overtake each other
        self._stems = lru_cache(maxsize=64)(_count_stems)

    def wants(self, path: str) -> bool:
        image = Path(path)
        alone = has_image_suffix(image.name) and self._stems(image.parent)[image.stem.casefold()] <= 1
        sidecar = image.parent / f"{image.stem if alone else image.name}.txt"  # a.jpg and a.png can't share a.txt
        if path_id(path) in self._waiting or (not self._overwrite and os.path.lexists(sidecar)):
            return False
        self._waiting[path_id(path)] = sidecar
        return True

    def write(self, result: Result) -> Result:
        sidecar = self._waiting.pop(result.id)
        if result.error or (not self._overwrite and os.path.lexists(sidecar)):
            return result
        try:
            with replacing(sidecar) as partial:
                partial.write_text("\n".join(captions(result)) + "\n", encoding="utf-8")
        except OSError as error:
            return Ticket(id=result.id).fail(
                ErrorCode.INTERNAL, f"{path_id(sidecar)} can't be written: {error.strerror}"
            )
        return result


def _count_stems(folder: Path) -> Counter[str]:
    try:
        return Counter(path.stem.casefold() for path in folder.iterdir() if has_image_suffix(path.name))
    except OSError:
        return Counter()
