"""Downloads an encoder's weights from the hub: only the tower that is needed, and from where the last try stopped."""

import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock
from huggingface_hub import constants, get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, httpx  # type: ignore[attr-defined]
from tqdm import tqdm

from ekphra.models.config import EncoderConfig, Tower
from ekphra.models.tensors import LENGTH_BYTES, header_size, read_header
from ekphra.schema.errors import ModelError
from ekphra.system.files import cache_folder, digest

FILE = "model.safetensors"
PAUSES = (1, 3)  # in seconds, after tries in a row that brought nothing

log = logging.getLogger(__name__)


def tower_prefix(config: EncoderConfig, tower: Tower) -> str:
    """How the names of the tower's tensors begin."""
    return "text_model." if tower == "text" else "vision_model." if "siglip" in config.name else ""


def tower_file(config: EncoderConfig, tower: Tower) -> Path:
    """A safetensors file with at least the tower's tensors."""
    if isinstance(whole := try_to_load_from_cache(config.name, FILE, revision=config.revision), str):
        return Path(whole)
    path = cache_folder("downloads", digest(config.name, config.revision, tower)) / FILE
    if not path.exists():
        with FileLock(path.with_suffix(".lock")):
            try:
                if not path.exists():
                    url, title = hf_hub_url(config.name, FILE, revision=config.revision), f"the {tower} weights"
                    download_tensors(url, tower_prefix(config, tower), path, f"{title} of {config.name}")
            except (OSError, ValueError, httpx.HTTPError) as error:
                reason = str(error).partition("\n")[0] or type(error).__name__
                raise ModelError(f"{config.name} can't be downloaded: {reason}") from error
    return path


def download_tensors(url: str, prefix: str, path: Path, title: str) -> None:
    """Write the tensors whose names have this prefix as a safetensors file of their own."""
    size = header_size(b"".join(_read(url, 0, LENGTH_BYTES)))
    header, spans = _selection(read_header(b"".join(_read(url, 0, size))), prefix)
    total, partial = sum(map(len, spans)), path.with_suffix(".part")
    with partial.open("a+b") as file:
        done = _resume(file, header, total)
        log.info("Downloading %s (%d MB). This happens once.", title, (total - done) / 1e6)
        with tqdm(total=total, initial=done, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            for span in spans:
                for chunk in _read(url, size + span.start + done, size + span.stop):
                    bar.update(file.write(chunk))
                done = max(done - len(span), 0)
    partial.rename(path)


def _selection(tensors: dict[str, Any], prefix: str) -> tuple[bytes, list[range]]:
    """The new file's header, and the spans of the original's data that follow it."""
    kept, spans, offset = {}, list[range](), 0
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1]["data_offsets"]):
        if name.startswith(prefix):
            start, stop = tensor["data_offsets"]
            kept[name] = tensor | {"data_offsets": [offset, offset := offset + stop - start]}
            spans.append(range(spans.pop().start if spans and spans[-1].stop == start else start, stop))
    if not kept:
        raise ValueError(f"it has no tensor named {prefix}*")
    text = json.dumps({"__metadata__": {"format": "pt"}} | kept).encode()
    text += b" " * (-len(text) % 8)  # which aligns the data
    return len(text).to_bytes(LENGTH_BYTES, "little") + text, spans


def _resume(file: BinaryIO, header: bytes, total: int) -> int:
    """How many bytes of data the partial file has. If it isn't a start of this file, it is begun again."""
    file.seek(0)
    if file.read(len(header)) != header or file.seek(0, 2) > len(header) + total:
        file.truncate(0)
        file.write(header)
    return file.seek(0, 2) - len(header)


def _read(url: str, start: int, stop: int) -> Iterator[bytes]:
    """These bytes, through as many broken connections as bring some of them."""
    pauses = iter(PAUSES)
    while start < stop:
        try:
            for chunk in _request(url, start, stop):
                start, pauses = start + len(chunk), iter(PAUSES)
                yield chunk
        except httpx.HTTPError as error:
            final = isinstance(error, httpx.HTTPStatusError) and error.response.status_code < 429
            if final or (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)


def _request(url: str, start: int, stop: int) -> Iterator[bytes]:
    headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    with get_session().stream("GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT) as response:
        response.raise_for_status()
        position = start if response.status_code == 206 else 0  # a mirror may send the whole file
        for chunk in response.iter_bytes():
            if wanted := chunk[max(start - position, 0) : stop - position]:
                yield wanted
            if (position := position + len(chunk)) >= stop:
                return
    raise httpx.ReadError("the file ends too soon")
