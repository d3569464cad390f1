"""HEIC and AVIF: a phone's embedded preview, and HDR."""

import contextlib
import io
import re

import pi_heif
from PIL import Image

from ekphra.images.formats.opened import Opened, Size
from ekphra.images.hdr import Hdr


def open_heif(image: Image.Image, data: bytes, size: Size) -> Opened:
    """A preview decodes a hundred times as fast as a 12-megapixel photo."""
    colours = image.info.get("nclx_profile")
    hdr = Hdr.of(colours["color_primaries"], colours["transfer_characteristics"]) if colours else None
    # In a file of several pictures, pi-heif doesn't tell whose a preview is. An HDR picture's may be SDR.
    if max(image.info.get("thumbnails") or [0]) >= size.side and getattr(image, "n_frames", 1) == 1 and not hdr:
        with contextlib.suppress(ValueError, EOFError, RuntimeError, OSError):  # the preview is damaged
            if preview := _preview(image, data, size):
                return Opened(preview.size, lambda: preview, reduced=True, orientation=1)
    return Opened(image.size, lambda: image, hdr=hdr)


def avif_hdr(image: Image.Image, data: bytes) -> Hdr | None:
    """Pillow doesn't give the colour box. A file with a gain map has several, and its base picture needs no mapping."""
    boxes = re.findall(rb"colrnclx\0(.)\0(.)", _meta_box(data), re.DOTALL)
    found = {Hdr.of(ord(primaries), ord(transfer)) for primaries, transfer in boxes}
    return found.pop() if len(found) == 1 and not image.info.get("icc_profile") else None


def _preview(image: Image.Image, data: bytes, size: Size) -> Image.Image | None:
    """pi-heif decodes only top-level pictures. A thumbnail becomes one when its reference is given an unknown type."""
    meta = _meta_box(data)
    if (start := meta.find(b"iref")) < 4:
        return None
    end = start - 4 + int.from_bytes(meta[start - 4 : start])
    unlinked = b"".join([data[:start], data[start:end].replace(b"thmb", b"none"), memoryview(data)[end:]])

    def serves(width: int, height: int) -> bool:
        same_shape = abs(width * image.height - height * image.width) <= 2 * max(image.size)
        return same_shape and size.is_served_by((width, height)) and 4 * width * height <= image.width * image.height

    fitting = [one for one in pi_heif.open_heif(io.BytesIO(unlinked)) if serves(*one.size) and one.mode == image.mode]
    if not fitting:
        return None
    preview = min(fitting, key=lambda one: one.size).to_pillow()
    preview.info.setdefault("icc_profile", image.info.get("icc_profile"))
    return preview


def _meta_box(data: bytes) -> bytes:
    """From the file's start to the end of its second box, which describes the pictures."""
    start = int.from_bytes(data[:4])
    return data[: start + int.from_bytes(data[start : start + 4])] if data[start + 4 : start + 8] == b"meta" else b""
