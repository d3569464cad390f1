"""Reading COCO's caption, instance and results files."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from ekphra.results import Box, Object

ImageId = int | str
Content = TypeVar("Content")


@dataclass(frozen=True)
class Example:
    id: ImageId
    path: Path
    captions: tuple[str, ...]
    objects: tuple[Object, ...] | None = None  # None where nobody drew its boxes

    @property
    def shows_people(self) -> bool:
        return any(found.label == "person" for found in self.objects or ())


class _Caption(msgspec.Struct):
    image_id: ImageId
    caption: str


class _Image(msgspec.Struct):
    id: ImageId
    file_name: str = ""


class _Captions(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Caption]


class _SizedImage(msgspec.Struct):
    id: ImageId
    width: float
    height: float


class _Instance(msgspec.Struct):
    image_id: ImageId
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: int = 0


class _Category(msgspec.Struct):
    id: int
    name: str


class _Instances(msgspec.Struct):
    images: list[_SizedImage]
    annotations: list[_Instance]
    categories: list[_Category]


def read_examples(images: Path, captions: Path, boxes: Path | None = None) -> list[Example]:
    content = _decode(captions, _Captions, "captions")
    texts = defaultdict(list)
    for annotation in content.annotations:
        if annotation.caption.strip():
            texts[annotation.image_id].append(annotation.caption)
    layouts = _read_layouts(boxes) if boxes else {}
    return [
        Example(one.id, images / one.file_name, tuple(texts[one.id]), layouts.get(one.id)) for one in content.images
    ]


def read_results(path: Path) -> dict[ImageId, str]:
    results: dict[ImageId, str] = {}
    for entry in _decode(path, list[_Caption], "results"):
        if results.setdefault(entry.image_id, entry.caption) != entry.caption:
            raise ValueError(f"{path} has more than one caption for image {entry.image_id}")
    return results


def write_results(path: Path, results: dict[ImageId, str]) -> None:
    path.write_bytes(msgspec.json.encode([_Caption(*entry) for entry in results.items()]))


def _read_layouts(path: Path) -> dict[ImageId, tuple[Object, ...]]:
    content = _decode(path, _Instances, "instances")
    labels = {category.id: category.name for category in content.categories}
    sizes = {image.id: (image.width, image.height) * 2 for image in content.images}
    layouts: dict[ImageId, list[Object]] = {image.id: [] for image in content.images}
    for instance in content.annotations:
        if instance.image_id not in sizes or instance.category_id not in labels:
            raise ValueError(f"{path} has a box whose image ({instance.image_id}) or category it doesn't list")
        if not instance.iscrowd and min(instance.bbox[2:]) > 0:
            box = Box(*(value / side for value, side in zip(instance.bbox, sizes[instance.image_id], strict=True)))
            layouts[instance.image_id].append(Object(labels[instance.category_id], 1.0, box))
    return {image: tuple(objects) for image, objects in layouts.items()}


def _decode(path: Path, shape: type[Content], kind: str) -> Content:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ValueError(f"{path} is not a COCO {kind} file: {error}") from error
