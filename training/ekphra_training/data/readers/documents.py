"""Captions in JSON: COCO's and Karpathy's files, records, and a plain map from names."""

import io
from collections import defaultdict
from itertools import islice
from pathlib import Path

import msgspec

from ekphra.datasets.columns import IMAGE, IMAGE_ID, known
from ekphra.datasets.records import as_records, json_values, read_records
from ekphra_training.data.example import Example, ImageId, left_out
from ekphra_training.data.readers.tables import Columns, Named, read_table, texts_of


class _Sentence(msgspec.Struct):
    raw: str | None


class _Annotation(msgspec.Struct):
    image_id: ImageId
    caption: str | None


class _Image(msgspec.Struct):
    id: ImageId | None = None
    file_name: str = ""
    # Karpathy's:
    cocoid: int | None = None
    filepath: str = ""
    filename: str = ""
    split: str = ""
    sentences: list[_Sentence] = []


class _Collection(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []


def read_json(text: str, columns: Columns) -> Named:
    try:
        (whole,) = islice(json_values(text), 2)
    except ValueError:  # it isn't one document
        return read_table(read_records(io.StringIO(text, newline="")), columns)
    if isinstance(whole, dict) and "images" in whole:
        try:
            examples = _read_collection(msgspec.convert(whole, _Collection))
        except msgspec.ValidationError as error:
            raise ValueError(f"not a COCO captions file, nor a Karpathy one: {error}") from error
        return [(str(one.path) if one.path.name else "", one) for one in examples]
    if isinstance(whole, dict) and not ((columns.image or known(IMAGE + IMAGE_ID, whole)) and columns.captions(whole)):
        return [(name, Example(name, Path(name), texts_of(name, [texts]))) for name, texts in whole.items()]
    return read_table(as_records(whole if isinstance(whole, list) else [whole]), columns)


def _read_collection(content: _Collection) -> list[Example]:
    texts = defaultdict(list)
    for annotation in content.annotations:
        texts[annotation.image_id].append(annotation.caption or "")
    listed = {image.id for image in content.images}
    left_out("image ids that have captions but aren't listed", [one for one in texts if one not in listed])
    return [
        Example(one.id, Path(one.file_name), tuple(texts[one.id]))
        if one.id is not None and not one.sentences
        else Example(
            one.cocoid or one.filename,
            Path(one.filepath, one.filename),
            tuple(text.raw or "" for text in one.sentences),
            split=one.split,
        )
        for one in content.images
    ]
