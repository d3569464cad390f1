"""Reading and writing the caption in one sidecar: plain text, or XMP."""

import contextlib
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from ekphra.system.files import replacing
from ekphra_services.outputs.sidecar_folder import Mode
from ekphra_services.outputs.text_table import BOM, encoding_of
from ekphra_services.outputs.xmp import Xmp, is_xmp

LARGEST = 2**24  # bytes


def read_sidecar(path: Path) -> str:
    """Empty if there is none. Raises `ValueError` or `OSError`."""
    if not (content := _content(path)):
        return ""
    if is_xmp(path):
        return Xmp(content).description
    try:
        return content.decode(encoding_of(path)).removeprefix(BOM).replace("\r\n", "\n").strip()
    except UnicodeError:
        raise ValueError("it isn't UTF-8") from None


def write_sidecar(path: Path, text: str, old_tags: Collection[str] = (), new_tags: Sequence[str] = ()) -> list[str]:
    """Return the tags that were added. A text file that would be empty is removed."""
    content, added = f"{text}\n".encode(), []
    if is_xmp(path):
        xmp = Xmp(_content(path))
        xmp.describe(text)
        added = xmp.retag(old_tags, new_tags)
        content = bytes(xmp)
    elif not text:
        path.unlink(missing_ok=True)
        return []
    with replacing(path) as partial:
        partial.write_bytes(content)
        with contextlib.suppress(OSError):
            shutil.copymode(path, partial)
    return added


def joined(theirs: str, caption: str, mode: Mode) -> str:
    """On one line, as trainers may read only the first."""
    if mode == "keep":
        return caption
    if caption and caption in theirs:
        return theirs
    return " ".join(filter(None, [theirs, caption] if mode == "append" else [caption, theirs]))


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > LARGEST or not path.is_file():
            raise ValueError(f"it isn't a file of {LARGEST >> 20} MB or less")
        return path.read_bytes()
    except FileNotFoundError:
        return b""
