"""JPEG: decoding at a fraction of the size, and files that lack only their end marker."""

import re

from PIL import Image

from ekphra.images.formats.opened import Opened, Size
from ekphra.images.limits import MAX_PIXELS, PixelBudget

SIGNATURE, END = b"\xff\xd8\xff", b"\xff\xd9"
FRAMES, SCAN = (0xC0, 0xC1, 0xC2), 0xDA
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or padding
MOST_SEGMENTS = 10_000


def open_jpeg(image: Image.Image, size: Size) -> Opened:
    whole = image.width * image.height
    image.draft(None, (size.side, size.side))
    held = whole if image.info.get("progressive") else 0  # however small its draft, that decoder holds all of it
    return Opened(image.size, lambda: image, image.width * image.height < whole, held)


def with_end_marker(data: bytes, budget: PixelBudget) -> bytes | None:
    """Given an end marker, Pillow fills in missing pixels without a word, so a strict decoder is asked first."""
    import simplejpeg

    written = data[: len(data.rstrip(b"\0")) + 2]  # an unfinished download ends in zeros, which would decode
    if not (end := _end_of_scans(written)):
        return None
    whole = written[:end] + END
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(whole)
        with budget.hold(min(height * width, MAX_PIXELS)):
            colours = "CMYK" if colours in ("CMYK", "YCCK") else "GRAY"
            simplejpeg.decode_jpeg(whole, colours, min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if "extraneous bytes before marker 0xd9" not in str(error):  # which are a camera's own trailer
            return None
    return whole


def _end_of_scans(data: bytes) -> int | None:
    """Where the scan ends that gives the last coefficient its last bit. None if the file ends before that scan."""
    place, lacking = 2, None
    for _ in range(MOST_SEGMENTS):
        if lacking == 0 or not (marker := MARKER.search(data, place)):
            break
        place = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        kind, body = marker[0][1], data[marker.end() + 2 : place]
        if len(body) < 6 or place > len(data):
            continue
        if kind in FRAMES:
            lacking = 64 * body[5]
        elif kind == SCAN and lacking and not body[-1] & 15:
            lacking -= body[0] * (body[-2] - body[-3] + 1)
    if lacking != 0:
        return None
    return marker.start() if (marker := MARKER.search(data, place)) else len(data)
