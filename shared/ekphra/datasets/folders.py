"""The images and shards in a folder, or under a prefix in an object store."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ekphra.datasets.entry import Entry, Place, file_stamp
from ekphra.datasets.files import File, Remote
from ekphra.datasets.formats import kind_of
from ekphra.datasets.rows import uri_entry
from ekphra.datasets.samples import Note, samples, with_notes
from ekphra.datasets.selection import Exclusions
from ekphra.images.limits import read_file
from ekphra.images.paths import Folder, OnSkip, has_image_suffix, is_hidden_path, path_id, walk
from ekphra.system.parallel import map_batches

Found = tuple[str, Entry | File]  # an image or a file of many, with its name below the path that the user gave
Listed = tuple[str, Entry | File | Note]

NOTE_THREADS = 16


def in_folder(top: str, exclusions: Exclusions, image_column: str | None, on_skip: OnSkip) -> Iterator[Found]:
    """Shards count only in a folder with no loose images, so that a backup among photos is left alone."""
    start = len(os.path.join(top, ""))
    for path, folder in walk(top, lambda path: exclusions.match(f"{path[start:]}/", f"{path}/"), on_skip):
        if exclusions.match(name := path[start:], path):
            continue
        if not folder:
            yield name, Entry.of_file(path)
        elif has_image_suffix(path):
            yield name, _loose(path, folder)
        elif not folder.has_images and kind_of(path) and _is_shard(file := File.named(path, None), image_column):
            yield name, file
        else:
            on_skip(path)


def under_prefix(
    prefix: str, remote: Remote, exclusions: Exclusions, image_column: str | None, on_skip: OnSkip
) -> Iterator[Found]:
    prefix = prefix.rstrip("/") + "/"

    def listed() -> Iterator[Listed]:
        for file in remote.walk(prefix):
            name = file.name[len(prefix) :]
            if name.endswith("/") or is_hidden_path(name) or exclusions.match(name, file.name):
                continue
            if has_image_suffix(name):
                yield name, uri_entry(file.name, remote, file.stamp)
            elif _is_shard(file, image_column):
                yield name, file
            elif name.endswith((".json", ".txt")) and Path(name).stem.isdigit():
                yield name, Note(partial(remote.fetch, file.name))
            else:
                on_skip(file.name)

    for found in map_batches(lambda batch: list(map(_gathered, batch)), samples(listed()), 1, NOTE_THREADS):
        yield from found


def _loose(path: str, folder: Folder) -> Entry:
    """A numbered image with a .json is one of img2dataset's samples. Any other text beside an image is a sidecar."""
    base = os.path.basename(path)
    entry = Entry(
        path_id(path), Place(os.path.join(folder.real, base)), file_stamp(path), partial(read_file, Path(path))
    )
    if (stem := os.path.splitext(base)[0]).isdigit() and f"{stem}.json" in folder.names:
        notes = [(note, Note(partial(read_file, Path(folder.real, note)))) for note in (f"{stem}.json", f"{stem}.txt")]
        ((_, entry),) = with_notes([(base, entry), *notes])
    return entry


def _gathered(sample: list[Listed]) -> list[Found]:
    if not any(name.endswith(".json") for name, _ in sample):
        sample = [member for member in sample if not isinstance(member[1], Note)]
    shards: list[Found] = [(name, one) for name, one in sample if isinstance(one, File)]
    return [*shards, *with_notes(sample)]


def _is_shard(file: File, image_column: str | None) -> bool:
    """Other Parquet files in a folder describe its images, as img2dataset's do."""
    if (kind := kind_of(file.name)) != "parquet":
        return kind == "tar"
    from ekphra.datasets.parquet import holds_images

    try:
        return bool(image_column) or holds_images(file)
    except Exception:  # reading it will give the error
        return True
