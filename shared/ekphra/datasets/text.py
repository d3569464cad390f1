"""Text as people save it: UTF-8, UTF-16 or Windows-1252."""

import codecs
import io
from typing import BinaryIO, TextIO

HEAD = 2**16  # bytes that decide a stream's encoding


def decode_text(data: bytes) -> str:
    return open_text(io.BytesIO(data)).read()


def open_text(stream: BinaryIO) -> TextIO:
    """Line ends are left as they are."""
    from bs4.dammit import UnicodeDammit

    head = stream.read(HEAD)
    stream.seek(0)
    if len(head) == HEAD:  # it must not end within a character
        head = head[: head.rfind(b"\n") // 4 * 4] if b"\0" in head else head[: head.rfind(b"\n") + 1]
    encoding = UnicodeDammit(head or b" ", user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"
    with_mark = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}
    return io.TextIOWrapper(stream, with_mark.get(encoding, encoding), errors="windows-1252", newline="")


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """For a file whose first accent comes after its head."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows)
