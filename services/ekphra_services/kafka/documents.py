"""A user's own JSON record, one of whose fields names an image."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from ekphra.datasets.entry import as_text

FRAME_BYTES = 5  # a schema registry's: a zero, and then the schema's id
OMITTED = "ekphra-omitted"


def decode(value: bytes) -> Any:
    """Raises `ValueError`."""
    framed = value.startswith(b"\0")
    try:
        return msgspec.json.decode(value[FRAME_BYTES * framed :].removeprefix(codecs.BOM_UTF8))
    except msgspec.DecodeError as error:
        raise ValueError("it has a schema registry's frame, but no JSON in it" if framed else error) from error


def field(document: Any, path: str, kind: Any) -> Any:
    for step in path.split("."):
        document = _children(document).get(step)
    if not isinstance(document, kind):
        raise ValueError(f"its field {path} is missing, or isn't text")
    return document


def other_fields(document: Any, used: Sequence[str], max_bytes: int) -> dict[str, str]:
    """As text, and without the nulls. If they don't fit, the largest are left out and counted."""
    fields = {name: as_text(value) for name, value in _walk(document, used, "") if value is not None}
    sizes = {name: len(name.encode()) + len(text.encode()) for name, text in fields.items()}
    excess, count = sum(sizes.values()) - max_bytes, len(fields)
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True) if excess > 0 else ():
        if excess > -2 * len(OMITTED):
            excess -= sizes[name]
            del fields[name]
    return fields | {OMITTED: str(count - len(fields))} if len(fields) < count else fields


def _walk(document: Any, used: Sequence[str], prefix: str) -> Iterator[tuple[str, Any]]:
    """An object that holds a used field is opened, so its others have dotted names."""
    for name, value in _children(document).items():
        if any(path.startswith(f"{prefix}{name}.") for path in used):
            yield from _walk(value, used, f"{prefix}{name}.")
        elif prefix + name not in used:
            yield prefix + name, value


def _children(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): one for index, one in enumerate(value)}
    return value if isinstance(value, dict) else {}
