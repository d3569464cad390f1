"""Where caches live, and how a file is replaced safely."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_folder(*parts: str) -> Path:
    folder = Path(os.environ.get("EKPHRA_CACHE") or platformdirs.user_cache_dir("ekphra"), *parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    """A short name for values whose `repr` says all there is to them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `path` in one step, and only if the block succeeds."""
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
