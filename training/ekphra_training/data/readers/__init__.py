"""Reading images' captions, in whichever form they come."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ekphra.datasets.delimited import read_delimited
from ekphra.datasets.entry import is_remote
from ekphra.datasets.files import File, as_image_error
from ekphra.datasets.formats import kind_of, open_table
from ekphra.datasets.listing import Inputs
from ekphra.datasets.text import decode_text
from ekphra_training.data.example import Example, left_out
from ekphra_training.data.readers.coco import read_layouts
from ekphra_training.data.readers.documents import read_json
from ekphra_training.data.readers.finder import Finder
from ekphra_training.data.readers.sidecars import read_sidecars
from ekphra_training.data.readers.tables import Columns, read_entries, read_table, read_tokens

__all__ = ["Example", "read_examples", "with_model_captions"]

Location = str | Path  # a path, a brace pattern or a URI

METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # in one of Hugging Face's image folders
NO_CHOICES = Inputs(())


def read_examples(
    images: Location | None,
    captions: Sequence[Location | Sequence[Example]],
    boxes: Path | None = None,
    inputs: Inputs = NO_CHOICES,
    caption_column: str | None = None,
) -> list[Example]:
    """The examples that have a caption. With no `captions`, they are beside the images, or in their data set.

    `inputs` has the choice of columns, exclusions and shard. One of `captions` may be examples that were read already.
    """
    finder = Finder(str(images) if images and (captions or Path(images).is_dir()) else None, inputs)
    merged, empty = dict[object, Example](), []
    layouts = read_layouts(boxes) if boxes else {}
    columns = Columns(inputs.image_column, inputs.id_column, caption_column, finder.has)
    for source in captions or [str(images)]:
        for name, one in (
            _read(str(source), finder, columns) if isinstance(source, Location) else _found(source, finder)
        ):
            if inputs.exclusions.match(name) or not inputs.shard.has(name):
                continue
            texts = tuple(text for text in one.captions if re.search(r"[^\W_]", text))
            empty += [name] * (len(one.captions) - len(texts) if one.captions else 1)
            objects = layouts.get(one.id, layouts.get(one.path.name))
            known = merged.get(key := one.path if name else one.id)
            merged[key] = replace(
                known or replace(one, objects=objects), captions=(known.captions if known else ()) + texts
            )
    left_out("captions that are empty or absent", empty)
    if not (examples := [one for one in merged.values() if one.captions]):
        places = ", ".join(str(one) for one in captions if isinstance(one, Location))
        raise ValueError(f"found no captions in {places or f'{images}, or in .txt files beside its images'}")
    return examples


def with_model_captions(examples: Sequence[Example], modelled: Sequence[Example]) -> list[Example]:
    more = {one.path: one.captions for one in modelled}
    left_out("captions by a model, for images that have no other", list(more.keys() - {one.path for one in examples}))
    return [
        replace(one, captions=one.captions + more.get(one.path, ()), modelled=len(more.get(one.path, ())))
        for one in examples
    ]


def _read(source: str, finder: Finder, columns: Columns) -> Iterator[tuple[str, Example]]:
    """Each example with its image found, and the name that its source has for that."""
    if os.path.isdir(source):  # noqa: PTH112  (takes any name)
        if listed := [path for name in METADATA if (path := Path(source, name)).is_file()]:
            yield from _read(str(listed[0]), finder, columns)
            return
        if beside := read_sidecars(finder.folder or Path(source), Path(source)):
            yield from ((str(one.id), one) for one in beside)
            return
    try:
        for one_file in replace(finder.inputs, paths=[source]).expanded:
            yield from _read_one(one_file, finder, columns)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error


def _read_one(source: str, finder: Finder, columns: Columns) -> Iterator[tuple[str, Example]]:
    kind = kind_of(source)
    if kind in ("tar", "zip") or os.path.isdir(source) or (is_remote(source) and not kind):  # noqa: PTH112
        yield from read_entries(finder.entries(source), columns)
        return
    file = File.named(source, finder.inputs.remote)
    if (examples := _read_file(file, columns)) is None:
        yield from read_entries(finder.entries(source), columns)
    else:
        yield from ((name, finder.place(one, name, file)) for name, one in examples)


def _read_file(file: File, columns: Columns) -> list[tuple[str, Example]] | None:
    """None for a table that holds its images. A text file is told by its content."""
    if kind_of(file.name) in ("parquet", "workbook"):
        try:
            with open_table(file, columns.image, columns.others) as table:
                return None if table.embedded else read_table(table, columns)
        except ValueError:
            raise
        except Exception as error:
            raise as_image_error(error, "the file") from error
    with file.open() as stream:
        text = decode_text(stream.read())
    if kind_of(file.name) == "records" or re.match(r"\s*(\{|\[\s*[\]{])", text):
        return read_json(text, columns)
    wanted = list(filter(None, [columns.image, *columns.others]))
    return read_tokens(text) or read_table(read_delimited(io.StringIO(text, newline=""), wanted), columns)


def _found(examples: Iterable[Example], finder: Finder) -> Iterator[tuple[str, Example]]:
    """An image that has been moved is looked for by its id."""
    for one in examples:
        name = str(one.id)
        name = os.path.relpath(name, finder.folder) if finder.folder in Path(name).parents else name
        yield name, one if one.has_image or not finder.has(name) else finder.place(one, name)
