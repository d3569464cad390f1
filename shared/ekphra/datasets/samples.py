"""WebDataset's convention: files that follow each other and share a name are one image and what is known of it."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import msgspec

from ekphra.datasets.entry import Entry
from ekphra.datasets.text import decode_text
from ekphra.images.paths import has_image_suffix
from ekphra.schema.errors import ImageError
from ekphra.system.parallel import batches

Content = TypeVar("Content")

TEXT_SUFFIXES = (".json", ".txt", ".text", ".caption", ".cls")
MAX_TEXT_BYTES = 2**20
MOST_MEMBERS = 120  # of a sample. Photos that are named trip.1.jpg, trip.2.jpg and so on all have one key.


class Note(NamedTuple):
    """A text file that may belong to an image."""

    load: Callable[[], bytes]


Member = tuple[str, Entry | Note]


def is_note(name: str, size: int) -> bool:
    return name.lower().endswith(TEXT_SUFFIXES) and size <= MAX_TEXT_BYTES


def sample_key(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def samples(members: Iterable[tuple[str, Content]]) -> Iterator[list[tuple[str, Content]]]:
    for _, group in groupby(members, lambda member: sample_key(member[0])):
        yield from batches(group, MOST_MEMBERS)


def with_notes(sample: Sequence[tuple[str, object]]) -> Iterator[tuple[str, Entry]]:
    """The fields of an image's .json are its columns, and so is each other text, under its suffix."""
    images = [(name, one) for name, one in sample if isinstance(one, Entry)]
    stems = {stem for name, _ in images for stem in (name, posixpath.splitext(name)[0])}
    for name, entry in images:
        columns: dict[str, Any] = {}
        for other, note in sample:
            if isinstance(note, Note) and has_image_suffix(name):
                stem, suffix = posixpath.splitext(other)
                if stem in (name, posixpath.splitext(name)[0]):
                    columns |= _read(suffix[1:].lower(), note)
                elif stem not in stems:
                    columns |= _read(other[len(sample_key(other)) + 1 :].lower(), note)
        yield name, replace(entry, columns=columns) if columns else entry


def _read(column: str, note: Note) -> dict[str, Any]:
    """A damaged note doesn't cost the image its caption."""
    try:
        text = decode_text(note.load())
    except ImageError:
        return {}
    if column.endswith("json"):
        try:
            value = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return {column: text}
        return value if isinstance(value, dict) else {column: value}
    return {column: text.rstrip("\r\n")}
