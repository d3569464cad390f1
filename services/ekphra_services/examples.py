"""Captioned images for `train` and `eval`, which may come from an output that a person has reviewed."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ekphra.datasets.entry import Entry, Place
from ekphra.datasets.listing import Inputs
from ekphra.datasets.rows import uri_entry
from ekphra_services.outputs.saved import Row
from ekphra_services.outputs.saved_sidecars import SavedSidecars
from ekphra_services.saved import open_saved
from ekphra_training.data.example import Example
from ekphra_training.data.readers import read_examples
from ekphra_training.data.readers.sidecars import lines

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExampleReader:
    inputs: Inputs
    caption_column: str | None = None

    def __call__(
        self, images: str | None, captions: Sequence[str | Path], boxes: Path | None = None, reviewed: bool = True
    ) -> list[Example]:
        """Unless `reviewed`, an output is read as any other table is, with all its rows."""
        sources = [(reviewed and self._saved(Path(one))) or one for one in captions]
        if reviewed and images and not captions and (own := self._saved(Path(images))):
            sources = [own]
        return read_examples(images, sources, boxes, self.inputs, self.caption_column)

    def _saved(self, path: Path) -> list[Example]:
        """The rows that a person wrote, corrected or accepted. Empty if the path holds nothing of Ekphra's."""
        try:
            rows = [] if self.caption_column else list((saved := open_saved(path)).rows())
        except (ValueError, OSError):
            return []
        if not any(row.result.model or row.original for row in rows):
            return []
        kept = rows = [row for row in rows if not row.result.error]
        if any(row.mark for row in rows):
            kept = [row for row in rows if row.mark or not (row.result.model or row.original)]
            log.info("Taking the %d of %d captions in %s that a person wrote or reviewed", len(kept), len(rows), path)
        elif isinstance(saved, SavedSidecars):
            return []
        else:
            log.warning("No caption in %s has been corrected or accepted, so all are taken", path)
        found = self._entries(row.place for row in kept if row.place)
        return [_example(row, found, isinstance(saved, SavedSidecars)) for row in kept]

    def _entries(self, places: Iterable[Place]) -> dict[Place, Entry]:
        """Each archive or table is gone through once."""
        found, within = {}, defaultdict(set)
        for place in places:
            if place.part:
                within[place.origin, place.row].add(place)
            else:
                found[place] = (
                    uri_entry(place.origin, self.inputs.remote) if place.is_uri else Entry.of_file(place.origin)
                )
        for (origin, column), wanted in within.items():
            entries = Inputs([origin], column or None, remote=self.inputs.remote).entries()
            found |= {entry.place: entry for entry in entries if entry.place in wanted}
        return found


def _example(row: Row, found: dict[Place, Entry], by_line: bool) -> Example:
    captions = lines(row.result.caption) if by_line else (row.result.caption,)
    if entry := found.get(row.place) if row.place else None:
        return replace(Example.of(entry, captions), id=row.result.id)
    return Example(row.result.id, Path(row.result.id), captions)
