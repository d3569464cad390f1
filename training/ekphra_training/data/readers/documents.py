"""Captions in JSON: COCO's and Karpathy's files, JSON Lines or a list of records, and a plain map from names."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ekphra_training.data.example import Example, ImageId, left_out
from ekphra_training.data.readers.columns import choose_columns

Texts = str | list[str | None] | None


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


def read_json(text: str) -> list[Example]:
    values = list(_values(text))
    whole = values[0] if len(values) == 1 else values
    if isinstance(whole, dict) and "images" in whole:
        try:
            return _read_collection(msgspec.convert(whole, _Collection))
        except msgspec.ValidationError as error:
            raise ValueError(f"not a COCO captions file, nor a Karpathy one: {error}") from error
    if isinstance(whole, dict) and not choose_columns(list(whole)):
        return [_example(name, [texts]) for name, texts in whole.items()]
    records = msgspec.convert(whole if isinstance(whole, list) else values, list[dict[str, Any]])
    if not (keys := list({key: None for record in records for key in record})) or not (columns := choose_columns(keys)):
        raise ValueError(f"its records need the keys image and caption, and have {', '.join(keys[:10]) or 'none'}")
    return [_read_record(record, keys[columns[0]], number) for number, record in enumerate(records, 1)]


def _values(text: str) -> Iterator[Any]:
    decoder, place = json.JSONDecoder(), 0
    while (place := json.decoder.WHITESPACE.match(text, place).end()) < len(text):  # type: ignore[attr-defined]
        value, place = decoder.raw_decode(text, place)
        yield value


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


def _read_record(record: dict[str, Any], usual_key: str, number: int) -> Example:
    values = list(record.values())
    if columns := choose_columns(list(record)):
        return _example(values[columns[0]], [values[column] for column in columns[1]])
    return _example(record.get(usual_key, f"record {number}"), [])


def _example(name: object, cells: list[Any]) -> Example:
    try:
        found = [msgspec.convert(cell, Texts) for cell in cells]
    except msgspec.ValidationError as error:
        raise ValueError(f"the caption of {name} isn't text: {error}") from error
    texts = tuple(text or "" for cell in found for text in (cell if isinstance(cell, list) else [cell]))
    return Example(name if isinstance(name, int) else str(name), Path(str(name)), texts)
