"""The header of a safetensors file, which says where each tensor lies."""

import json
from typing import Any

LENGTH_BYTES = 8
LARGEST_HEADER = 100_000_000  # the format's own limit


def header_size(content: bytes) -> int:
    """Where the data begins, from the file's first bytes."""
    if (length := int.from_bytes(content[:LENGTH_BYTES], "little")) > LARGEST_HEADER:
        raise ValueError("it isn't a safetensors file")
    return LENGTH_BYTES + length


def read_header(content: bytes) -> dict[str, Any]:
    """Each tensor's `dtype`, `shape` and `data_offsets`."""
    header = json.loads(content[LENGTH_BYTES : header_size(content)])
    return {name: tensor for name, tensor in header.items() if name != "__metadata__"}
