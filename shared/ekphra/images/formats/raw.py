"""Cameras' raw files: their preview if it is large enough, and otherwise their development by LibRaw."""

import contextlib
import io
from functools import partial
from typing import Any

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base

from ekphra.images.formats import jpeg, tiff
from ekphra.images.formats.opened import Opened, Size
from ekphra.images.limits import check_area

OWN_SIGNATURES = (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILM")  # Olympus, Panasonic and Fujifilm
MOSAIC = 32803  # a photometric interpretation
ORIENTATIONS = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}  # from LibRaw's flips to EXIF's numbers
MOST_CROPPED = 1.4  # a 16:9 preview of a 4:3 sensor
SRGB_CURVE = (2.4, 12.92)


def may_be_raw(data: bytes) -> bool:
    """Most are TIFFs, whose first page is a thumbnail. LibRaw would take some ordinary TIFFs too, and spoil them."""
    if data.startswith(OWN_SIGNATURES) or data[4:12] == b"ftypcrx ":
        return True
    if not data.startswith(tiff.SIGNATURES[:2]) or len(data) < 12:
        return False
    tags, stream = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
    stream.seek(tags.next)
    tags.load(stream)
    is_mosaic = tags.get(Base.PhotometricInterpretation) == MOSAIC
    return data[8:11] == b"CR\2" or is_mosaic or Base.DNGVersion in tags or (Base.Make in tags and Base.SubIFDs in tags)


def open_raw(data: bytes, size: Size) -> Opened | None:
    """None for a file that LibRaw doesn't know."""
    import rawpy

    file = rawpy.RawPy()
    try:
        file.open_buffer(io.BytesIO(data))
    except rawpy.LibRawFileUnsupportedError:
        return None
    sizes = file.sizes
    check_area(sizes.raw_width, sizes.raw_height)
    with contextlib.suppress(rawpy.LibRawError, OSError):  # it has none, or a damaged one
        preview = _preview(file, size)
        shape, own = sizes.width / sizes.height, preview.size[0] / preview.size[1]
        # LibRaw gives only the first strip of a preview that has several.
        if size.is_served_by(preview.size) and max(own, 1 / own) < MOST_CROPPED * max(shape, 1 / shape):
            is_upright = own < 1 < shape
            return preview._replace(reduced=True, orientation=1 if is_upright else ORIENTATIONS.get(sizes.flip, 1))
    half = sizes.width // 2, sizes.height // 2
    halved = size.is_served_by(half)  # which needs no demosaicing
    developed = half if halved else (sizes.width, sizes.height)
    return Opened(developed, partial(_develop, file, halved), halved, sizes.raw_width * sizes.raw_height)


def _preview(file: Any, size: Size) -> Opened:
    stored = file.extract_thumb().data
    image = Image.open(io.BytesIO(stored), formats=["JPEG"]) if isinstance(stored, bytes) else Image.fromarray(stored)
    check_area(*image.size)
    return jpeg.open_jpeg(image, size)


def _develop(file: Any, halved: bool) -> Image.Image:
    with file:
        return Image.fromarray(file.postprocess(use_camera_wb=True, half_size=halved, gamma=SRGB_CURVE).squeeze())
