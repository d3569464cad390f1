"""JPEG XL. Its decoder has no call for the header alone, so the size is read here (ISO/IEC 18181)."""

from functools import partial

from PIL import Image

from ekphra.images.colour import from_array
from ekphra.images.formats.opened import Opened
from ekphra.images.limits import check_area

CODESTREAM = b"\xff\x0a"
SIGNATURES = (CODESTREAM, b"\0\0\0\x0cJXL \r\n\x87\n")
RATIOS = [(1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1)]
HEADER_BYTES = 12


def open_jxl(data: bytes) -> Opened:
    check_area(*(size := _size(_header(data))))
    return Opened(size, partial(_decode, data))


def _decode(data: bytes) -> Image.Image:
    import imagecodecs

    values = imagecodecs.jpegxl_decode(data, index=0, numthreads=1)
    return from_array(values[0] if values.ndim == 4 else values)


def _header(data: bytes) -> bytes:
    """The codestream's first bytes. In a container it is one box, or several parts that begin with their number."""
    if data.startswith(CODESTREAM):
        return data[:HEADER_BYTES]
    place, header = 0, b""
    while place < len(data) and len(header) < HEADER_BYTES:
        length, kind, start = int.from_bytes(data[place : place + 4]), data[place + 4 : place + 8], place + 8
        if length == 1:
            length, start = int.from_bytes(data[start : start + 8]), start + 8
        place = place + length if length >= 8 else len(data)
        if kind in (b"jxlc", b"jxlp"):
            start += 4 * (kind == b"jxlp")
            header += data[start : min(start + HEADER_BYTES, place)]
    return header


def _size(header: bytes) -> tuple[int, int]:
    bits = int.from_bytes(header[len(CODESTREAM) :], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 2**count)
        return value

    def length() -> int:
        return 8 * (take(5) + 1) if small else take((9, 13, 18, 30)[take(2)]) + 1

    small = take(1)
    height = length()
    if not (ratio := take(3)):
        return length(), height
    across, down = RATIOS[ratio - 1]
    return height * across // down, height
