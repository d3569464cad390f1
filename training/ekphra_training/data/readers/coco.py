"""Reading COCO's instance and results files."""

from pathlib import Path
from typing import TypeVar

import msgspec

from ekphra.datasets.text import decode_text
from ekphra.schema.results import Box, Object
from ekphra_training.data.example import ImageId

Content = TypeVar("Content")


class _Caption(msgspec.Struct):
    image_id: ImageId
    caption: str


class _SizedImage(msgspec.Struct):
    id: ImageId
    width: float
    height: float
    file_name: str = ""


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


def read_results(path: Path) -> dict[ImageId, str]:
    results: dict[ImageId, str] = {}
    for entry in _decode(path, list[_Caption], "results"):
        if results.setdefault(entry.image_id, entry.caption) != entry.caption:
            raise ValueError(f"{path} has more than one caption for image {entry.image_id}")
    return results


def write_results(path: Path, results: dict[ImageId, str]) -> None:
    path.write_bytes(msgspec.json.encode([_Caption(*entry) for entry in results.items()]))


def read_layouts(path: Path) -> dict[ImageId, tuple[Object, ...]]:
    """By image id, and by file name."""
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
    return {
        key: tuple(layouts[one.id]) for one in content.images for key in (Path(one.file_name).name, one.id) if key != ""
    }


def _decode(path: Path, shape: type[Content], kind: str) -> Content:
    try:
        return msgspec.json.decode(decode_text(path.read_bytes()), type=shape)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is not a COCO {kind} file: {error}") from error
