"""PNG: files whose pixels are sound and whose metadata isn't."""

import zlib
from collections.abc import Iterator
from itertools import takewhile

from ekphra.images.hdr import Hdr

SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_PROFILE_BYTES = 16 * 2**20
NEEDED = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
HELPFUL = (b"iCCP", b"cICP", b"eXIf")


def hdr_of(data: bytes) -> Hdr | None:
    for kind, chunk in takewhile(lambda one: one[0] != b"IDAT", _chunks(data)):
        if kind == b"cICP" and len(chunk) == 16:
            return Hdr.of(chunk[8], chunk[9])
    return None


def without_bad_metadata(data: bytes) -> bytes | None:
    """Texts go, and so does a profile that is damaged or huge. None if there is nothing to take out."""
    kept, helpful = bytearray(SIGNATURE), set(HELPFUL)
    for kind, chunk in _chunks(data):
        if kind in NEEDED or (kind in helpful and _is_sound(kind, chunk)):
            kept += chunk
        helpful.discard(kind)
    return bytes(kept) if len(kept) < len(data) else None


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each with its length, kind and checksum."""
    place, view = len(SIGNATURE), memoryview(data)
    while (kind := data[place + 4 : place + 8]).isalpha():
        end = place + 12 + int.from_bytes(data[place : place + 4])
        yield kind, view[place:end]
        place = end


def _is_sound(kind: bytes, chunk: memoryview) -> bool:
    if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    if kind != b"iCCP":
        return True
    try:
        (inflater := zlib.decompressobj()).decompress(bytes(chunk[8:-4]).partition(b"\0")[2][1:], MAX_PROFILE_BYTES)
    except zlib.error:
        return False
    return inflater.eof
