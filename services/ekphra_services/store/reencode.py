"""Bringing a store to another encoder. The new table is filled beside the old one, which serves until the end."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from ekphra.captioner import Captioner
from ekphra.datasets.entry import Entry as Listed
from ekphra.datasets.entry import Place
from ekphra.models.model import open_model
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra.system.files import digest
from ekphra.system.parallel import batches
from ekphra_services.outputs.base import Outcome, Task
from ekphra_services.outputs.records import find_file, is_time_stamp, place_key, read_place_key, unchanged_since
from ekphra_services.outputs.saved import entry_at
from ekphra_services.outputs.tasks import run_tasks
from ekphra_services.store.collection import Collection, one_of
from ekphra_services.store.manifest import EMBEDDING, FORMAT, TABLE, Manifest
from ekphra_services.store.output import THUMBNAIL_SIDE
from ekphra_services.store.records import COLUMNS, FROM_THUMBNAIL, record_of
from ekphra_services.store.store import Store
from ekphra_services.store.writer import (
    Entry,
    Writer,
    disk_errors,
    has_embedding,
    locked,
    new_id,
    other_vectors,
    set_aside_rows,
)

BATCH = 128  # images; a kill loses this many at most

Stored = dict[str, Any]  # a row of the old table


class Source(StrEnum):
    DONE = "already done"
    IMAGE = "encoded from their images"
    THUMBNAIL = "encoded from their thumbnails"
    NOTHING = "with neither image nor thumbnail"


def reencode(
    folder: Path,
    captioner: Captioner,
    embedding: str | None,
    device: str,
    allow_missing: bool = False,
    on_progress: Callable[[int], object] = lambda count: None,
) -> Counter[Source]:
    """Unless `allow_missing`, an entry that can't be encoded leaves the store as it was, and raises `ValueError`."""
    encoder, backbone = captioner.model.config.encoder, captioner.model.config.backbone
    store, tally = Store(folder, device), Counter[Source]()
    with locked(folder):
        old = store.collection
        if not other_vectors(old, encoder, backbone) and (not embedding or has_embedding(old, embedding)):
            _remove_others(old)
            return Counter({Source.DONE: old.count()})
        suffix = "-" + digest(old.manifest.id, encoder, backbone, embedding and open_model(embedding).fingerprint)
        manifest = Manifest(FORMAT, new_id(), encoder, bool(embedding), backbone, suffix)
        with disk_errors(folder):
            new = Writer(Collection.create(old.folder, manifest, embedding, device))
        new.remove(_only_in(new.store, old))
        encoding = _Encoding(captioner, old.folder)
        for rows in batches(old.rows([*COLUMNS, "key", "result", "thumbnail", "original"]), BATCH):
            ids = one_of("id", [row["id"] for row in rows])
            stamps = {row["id"]: row["stamp"] for row in new.store.rows(["id", "stamp"], ids)}
            made = list(encoding([row for row in rows if stamps.get(row["id"]) != row["stamp"]]))
            new.put([entry for _, entry in made])
            tally.update([source for source, _ in made] + [Source.DONE] * (len(rows) - len(made)))
            on_progress(len(rows))
        if tally[Source.NOTHING] and not allow_missing:
            raise ValueError(
                f"{folder} is unchanged, as {tally[Source.NOTHING]} of its entries have neither an image that can be "
                "found from here nor a thumbnail. With --allow-missing they keep their captions, "
                "but no search finds them."
            )
        new.tidy()
        manifest.write(folder)
        _remove_others(new.store)
    return tally


class _Encoding:
    def __init__(self, captioner: Captioner, folder: Path) -> None:
        self._folder, self._run = folder, partial(run_tasks, captioner, Decoding(), [THUMBNAIL_SIDE])

    def __call__(self, rows: Sequence[Stored]) -> Iterator[tuple[Source, Entry]]:
        left = dict(enumerate(rows))
        for number, outcome, result in self._encode((number, self._find(row)) for number, row in left.items()):
            yield Source.IMAGE, self._from_image(left.pop(number), outcome, result)
        for number, _, result in self._encode((number, _thumbnail(row)) for number, row in left.items()):
            yield Source.THUMBNAIL, replace(_entry(left.pop(number), result, keep=True), image_stamp=FROM_THUMBNAIL)
        for row in left.values():
            entry = _entry(row, Result.from_json(row["result"]), keep=True)
            yield Source.NOTHING, replace(entry, stamp=entry.stamp - 1, image_stamp=FROM_THUMBNAIL)  # to be tried again

    def _encode(self, images: Iterable[tuple[int, Listed | None]]) -> Iterator[tuple[int, Outcome, Result]]:
        for outcome in self._run([Task(listed, earlier=number) for number, listed in images if listed]):
            if outcome.result and not outcome.result.error and outcome.task.earlier is not None:
                yield outcome.task.earlier, outcome, outcome.result

    def _find(self, row: Stored) -> Listed | None:
        """At its place, or else where its id leads, as the images may have been moved with the store."""
        key = record_of(0, row, self._folder).place
        place = read_place_key(key) if key else None
        if place and place.is_file and not Path(place.origin).exists() and row["digest"]:
            moved = find_file(row["id"], str(self._folder.parent))
            place = read_place_key(moved)._replace(row=place.row) if moved else None
        listed = place and entry_at(place)
        return replace(listed, place=place) if listed and place else None

    def _from_image(self, row: Stored, outcome: Outcome, result: Result) -> Entry:
        listed, record = outcome.task.entry, record_of(0, row, self._folder)
        if row["digest"]:
            same = row["digest"] == outcome.digest
        else:
            same = (
                unchanged_since(record.stamp, listed.place)
                if is_time_stamp(record.stamp)
                else record.stamp == listed.stamp
            )
        if not same and row["original"] is not None:
            set_aside_rows(self._folder, [row])
        entry = _entry(row, result, keep=same and _is_worth_keeping(Result.from_json(row["result"]), row))
        source = {"place": place_key(listed.place), "image_stamp": listed.stamp, "digest": outcome.digest}
        return replace(entry, thumbnail=result.previews[THUMBNAIL_SIDE], **source)  # type: ignore[arg-type]


def _entry(row: Stored, new: Result, keep: bool) -> Entry:
    """With `keep`, the old caption stays, beside the new model's evidence and vector."""
    old = Result.from_json(row["result"])
    if keep:
        result = replace(old, objects=new.objects, attributes=new.attributes, pooled=new.pooled)
    else:
        result = replace(new, id=old.id, metadata=old.metadata)
    source = {name: row[name] for name in ("place", "image_stamp", "digest")}
    original = row["original"] if keep else None
    return Entry(result, row["stamp"], row["thumbnail"], row["key"] or "", row["id"], original=original, **source)


def _is_worth_keeping(result: Result, row: Stored) -> bool:
    """Whether a person reviewed it, a larger model wrote it, or the user chose its options."""
    by_ekphra = re.fullmatch(r".*@[0-9a-f]{12}", result.model)
    return row["original"] is not None or not by_ekphra or result.decoding not in (None, Decoding())


def _thumbnail(row: Stored) -> Listed | None:
    return (
        Listed(row["id"], Place(row["id"], FROM_THUMBNAIL), "", partial(bytes, row["thumbnail"]))
        if row["thumbnail"]
        else None
    )


def _only_in(first: Collection, second: Collection) -> list[str]:
    ours, theirs = (one.table.search().select(["id"]).limit(None).to_arrow()["id"] for one in (first, second))
    return ours.filter(pc.invert(pc.is_in(ours, theirs.combine_chunks()))).to_pylist()


def _remove_others(current: Collection) -> None:
    """The old table, and any that was begun for a third encoder."""
    own = {f"{current.manifest.table}.lance", current.manifest.embedding}
    for path in current.folder.iterdir():
        if re.fullmatch(rf"{TABLE}(-\w{{16}})?\.lance|{EMBEDDING}(-\w{{16}})?", path.name) and path.name not in own:
            shutil.rmtree(path)
