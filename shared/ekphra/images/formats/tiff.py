"""TIFF: the deep, planar and floating-point kinds that Pillow refuses or misreads."""

import io
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

from ekphra.images.colour import eight_bit, from_array, without_deep_grey
from ekphra.images.formats.opened import Opened
from ekphra.images.limits import MAX_PIXELS, check_area
from ekphra.schema.errors import ErrorCode, ImageError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, CMYK = 0, 1, 2, 5
PLANAR = 2
ALPHA = (1, 2)  # of the kinds of extra sample


def open_tiff(image: Any, data: bytes) -> Opened:
    tags = image.tag_v2
    deep = max(tags.get(Base.BitsPerSample, (1,))) > 8
    if (
        deep
        and tags.get(Base.PlanarConfiguration) == PLANAR
        and len(image.getbands()) > 1
        and not image.use_load_libtiff
    ):
        return open_unusual(data)
    if deep and tags.get(Base.PhotometricInterpretation) == WHITE_IS_ZERO:
        return Opened(image.size, lambda: ImageOps.invert(without_deep_grey(image)))
    return Opened(image.size, lambda: image)


def open_unusual(data: bytes) -> Opened:
    import tifffile

    try:
        page = tifffile.TiffFile(io.BytesIO(data)).pages.first
    except Exception as error:
        raise UnidentifiedImageError from error
    check_area(*(size := (page.imagewidth, page.imagelength)))
    if page.photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, CMYK) or page.dtype is None or page.imagedepth > 1:
        raise ImageError(ErrorCode.UNSUPPORTED_FORMAT, "the TIFF's samples aren't grey, RGB or CMYK")
    held = max(page.nbytes, int(np.prod(page.chunks)) * page.dtype.itemsize) // 4  # as pixels of the usual 4 bytes
    if held > MAX_PIXELS:
        raise ImageError(ErrorCode.TOO_LARGE, f"the image's samples take over {4 * MAX_PIXELS // 10**6} MB")
    return Opened(size, partial(_decode, page), held=held, orientation=page.tags.valueof(Base.Orientation, 1))


def _decode(page: Any) -> Image.Image:
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, height, width, samples)
    values = values[0] if len(values) == 1 else np.moveaxis(values[..., 0], 0, 2)
    if page.photometric == CMYK:
        image = Image.frombytes("CMYK", values.shape[1::-1], eight_bit(values[..., :4]).tobytes())
    else:
        colours = 3 if page.photometric == RGB else 1
        image = from_array(values[..., : colours + any(kind in ALPHA for kind in page.extrasamples[:1])])
    if page.photometric == WHITE_IS_ZERO:
        image = ImageOps.invert(image.convert("L"))
    image.info["icc_profile"] = page.tags.valueof(Base.InterColorProfile)
    return image
