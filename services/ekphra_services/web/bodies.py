"""Reads the images of a request: the body itself, a multipart form, or JSON."""

import base64
import io
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ekphra.images.limits import MAX_BYTES
from ekphra.schema import items
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.results import Result
from ekphra_services import wire
from ekphra_services.engine import admission as limits
from ekphra_services.engine.admission import Admission
from ekphra_services.web.tickets import SCHEMAS, from_pairs, invalid, merged, read_fields, read_ticket

MAX_BODY_BYTES = MAX_BYTES * 3 // 2  # room for the largest image in base64
MAX_BATCH = 256
MAX_JSON_VALUES = 100_000  # decoded, each takes many times its bytes

_FILE = {"type": "string", "format": "binary"}
_CONTENT = {
    "application/octet-stream": _FILE,
    "multipart/form-data": {"type": "object", "properties": {"image": _FILE, **SCHEMAS}},
    "application/json": {"type": "object", "properties": {"image": {"type": "string", "format": "byte"}, **SCHEMAS}},
}
BODY: dict[str, Any] = {"requestBody": {"content": {kind: {"schema": one} for kind, one in _CONTENT.items()}}}


@dataclass(frozen=True)
class Part:
    """One image of a request, or why it has none."""

    fields: Mapping[str, Any]
    image: bytes = b""
    error: ImageError | None = None

    def item(self) -> items.Request | wire.Reference | Result:
        try:
            if self.error:
                raise self.error
            ticket, uri = read_ticket(self.fields).ticket(), self.fields.get("uri")
            if uri and self.image:
                raise invalid("a request has an image or a uri, and not both")
            if uri and self.fields.get("preview"):
                raise invalid("preview: only an upload has one")
        except ImageError as error:
            return items.Ticket(id=self.fields.get("id", "")[:256]).fail(error.code, error.message)
        return wire.checked(wire.Reference(uri, **ticket) if uri else items.Request(self.image, **ticket))


async def read_body(request: Request, admission: Admission, limit: int = MAX_BODY_BYTES) -> bytes:
    with io.BytesIO() as body:
        async with _chunks(request, admission, limit) as chunks:
            async for chunk in chunks:
                body.write(chunk)
        return body.getvalue()


async def read_parts(request: Request, admission: Admission, query: Mapping[str, Any], most: int) -> list[Part]:
    """At least one. The query's fields hold for all, but a JSON object's own come first."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        parts = await _from_form(request, admission, query)
    else:
        body = await read_body(request, admission)
        is_json = body[:64].removeprefix(BOM_UTF8).lstrip().startswith((b"{", b"["))  # which no image does
        parts = _from_json(body, query) if is_json else [Part(query, body)]
    if not 1 <= len(parts) <= most:
        raise invalid(f"a batch has 1 to {MAX_BATCH} images" if most > 1 else "this takes one image: see /v1/captions")
    return parts


@asynccontextmanager
async def _chunks(request: Request, admission: Admission, limit: int) -> AsyncIterator[AsyncGenerator[bytes]]:
    def check(size: int) -> None:
        if size > limit:
            raise ImageError(ErrorCode.TOO_LARGE, f"the request is over {limit // 2**20} MB")

    async def counted() -> AsyncGenerator[bytes]:
        upload.allow(limits.SILENT_SECONDS)
        async for chunk in request.stream():
            check(upload.size + len(chunk))
            admission.count(upload, len(chunk))
            upload.allow(limits.SILENT_SECONDS)
            yield chunk

    check(int(request.headers.get("content-length", 0)))
    async with admission.receiving() as upload, aclosing(counted()) as chunks:
        yield chunks


async def _from_form(request: Request, admission: Admission, query: Mapping[str, Any]) -> list[Part]:
    try:
        async with _chunks(request, admission, MAX_BODY_BYTES) as chunks:
            parser = MultiPartParser(request.headers, chunks, max_files=MAX_BATCH, max_fields=512)
            parser.spool_max_size = MAX_BODY_BYTES  # never to disk
            form = (await parser.parse()).multi_items()
    except MultiPartException as error:
        raise invalid(f"the form can't be read: {error.message}") from error
    files = []
    for upload in (value for _, value in form if isinstance(value, UploadFile)):
        with upload.file as file:
            files.append((upload.filename or "", file.read()))
    fields = merged(from_pairs((name, value) for name, value in form if isinstance(value, str)), query)
    if not (files or fields.get("uri")):
        raise invalid("the form has no file")
    if len(files) > 1 and fields.get("id"):
        raise invalid("each file of a batch has its name as its id")
    return [Part(fields | {"id": fields.get("id") or name}, image) for name, image in files] or [Part(fields)]


def _from_json(body: bytes, query: Mapping[str, Any]) -> list[Part]:
    """An object, a list of them, or an object with `images` and what they share."""
    try:
        if sum(map(body.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
            raise ValueError("it has too many values")
        document = msgspec.json.decode(body.removeprefix(BOM_UTF8))
    except (ValueError, RecursionError) as error:
        raise invalid(f"the JSON can't be read: {error}") from error
    if isinstance(document, dict) and "images" not in document:
        return [_from_object(document, query)]
    objects, shared = (document, {}) if isinstance(document, list) else (document.pop("images"), document)
    if not isinstance(objects, list) or len(objects) > MAX_BATCH:
        raise invalid(f"a batch is a list of 1 to {MAX_BATCH} images")
    fields = merged(query, _json_fields(shared))
    return [_from_object(one, {"id": str(place)} | fields) for place, one in enumerate(objects)]


def _from_object(one: Any, shared: Mapping[str, Any]) -> Part:
    try:
        if not isinstance(one, dict):
            raise invalid("an image is an object, with `image` in base64 or a `uri`")
        shared = {**shared, **read_fields({name: one.pop(name) for name in ["id"] if name in one})}
        image = _from_base64(one.pop("image", ""))
        return Part(merged(shared, _json_fields(one)), image)
    except ImageError as error:
        return Part(shared, error=error.with_traceback(None))


def _json_fields(values: dict[str, Any]) -> dict[str, Any]:
    """The options may stand by themselves, or under `decoding` as they do in a result."""
    if isinstance(values.get("decoding"), dict):
        values = values.pop("decoding") | values
    return read_fields({name: value for name, value in values.items() if value is not None})


def _from_base64(text: Any) -> bytes:
    try:
        plain = text.partition(",")[2] if text.startswith("data:") else text
        return base64.b64decode(plain.replace("\n", "").replace("\r", ""), validate=True)
    except (AttributeError, ValueError) as error:
        raise invalid("`image` must be the file in base64, or a data URL; a URL goes in `uri`") from error
