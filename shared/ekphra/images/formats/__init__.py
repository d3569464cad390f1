"""Opening an image file of any format, which is told by its content."""

import io
from functools import partial

import pi_heif
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from ekphra.images.formats import animation, heif, jpeg, jxl, png, raw, tiff
from ekphra.images.formats.opened import Opened, Size
from ekphra.images.limits import MAX_PIXELS, PixelBudget, check_area

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF")

# Pillow's own limits are lower than ours, and can't be set per call.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, png.MAX_PROFILE_BYTES)
pi_heif.register_heif_opener()


def open_image(data: bytes, size: Size) -> Opened:
    """The cheapest picture in the file that serves `size`."""
    if data.startswith(jxl.SIGNATURES):
        return jxl.open_jxl(data)
    if raw.may_be_raw(data) and (opened := raw.open_raw(data, size)):
        return opened
    try:
        image = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        if not data.startswith(tiff.SIGNATURES):
            raise
        return tiff.open_unusual(data)
    check_area(*image.size)
    match image.format:
        case "JPEG" | "MPO":
            return jpeg.open_jpeg(image, size)
        case "TIFF":
            return tiff.open_tiff(image, data)
        case "HEIF":
            return heif.open_heif(image, data, size)
    hdr = png.hdr_of(data) if image.format == "PNG" else heif.avif_hdr(image, data) if image.format == "AVIF" else None
    return Opened(image.size, partial(animation.telling_frame, image), hdr=hdr)


def repaired(data: bytes, budget: PixelBudget) -> bytes | None:
    """For a file that can't be decoded: one with the same pixels, if they are all there and only the rest is bad."""
    if data.startswith(jpeg.SIGNATURE):
        return jpeg.with_end_marker(data, budget)
    return png.without_bad_metadata(data) if data.startswith(png.SIGNATURE) else None
