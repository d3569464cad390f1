"""The HTTP routes."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from ekphra.describer import MAX_LAYOUT_BYTES, read_layout
from ekphra.images.decode import MAX_BYTES, check_length, jpeg_url
from ekphra.schema import items
from ekphra.schema.errors import ErrorCode, ImageError
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra_services import wire
from ekphra_services.engine.batcher import Priority
from ekphra_services.engine.engine import Engine
from ekphra_services.telemetry import count, span
from ekphra_services.web.tickets import PARAMETERS, read_ticket

PAGE = Path(__file__).with_name("page")
POLICY = {"content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"}
NO_TELEMETRY: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)
UPLOAD_SECONDS = 120
FORM_ALLOWANCE = 2**17  # bytes of a multipart body that aren't the image
STATUSES = {  # the rest are 400
    ErrorCode.FORBIDDEN: 403,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.UNSUPPORTED_FORMAT: 415,
    ErrorCode.OVERLOADED: 429,
    ErrorCode.INTERNAL: 500,
    ErrorCode.MODEL_MISMATCH: 500,
    ErrorCode.UNREADABLE: 503,
    ErrorCode.UNAVAILABLE: 503,
}
FILE = {"type": "string", "format": "binary"}
FORM = {"type": "object", "properties": {"image": FILE, "id": {"type": "string"}, "metadata": {"type": "string"}}}
BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": FILE}, "multipart/form-data": {"schema": FORM}}}
}
LAYOUT_BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


def build_app(engine: Engine, defaults: Decoding, alive: Callable[[], bool], ready: Callable[[], bool]) -> FastAPI:
    # FastAPI's own pages load from a CDN, and its own telemetry would record query strings, which hold signed URIs.
    app = FastAPI(title="Ekphra", version=version("ekphra"), docs_url=None, redoc_url=None, telemetry=NO_TELEMETRY)
    app.mount("/page", StaticFiles(directory=PAGE))
    replies: dict[int | str, dict[str, Any]] = {
        "default": {"model": Result, "description": "A result with an error"},
        200: {"model": Result},
    }

    @app.post("/v1/caption", responses=replies, openapi_extra=BODY | PARAMETERS)
    async def caption(
        request: Request,
        ticket: Annotated[items.Ticket, Depends(_from_query)],
        uri: Annotated[str, Query(description="Fetch the image from here, in place of a body.")] = "",
    ) -> Response:
        """Caption one image: a multipart upload, or else the body itself."""
        size = int(request.headers.get("content-length", MAX_BYTES // 8))
        check_length(max(size - FORM_ALLOWANCE, 1))
        with span("POST /v1/caption", request.headers), engine.admission.hold(size):
            item = wire.Reference(uri, **ticket.ticket()) if uri else await _upload(request, ticket)
            work = asyncio.create_task(
                engine.caption(wire.with_defaults(wire.checked(item), defaults), "http", Priority.CALL)
            )
            return _reply(await _unless_abandoned(work, request))

    @app.post("/v1/describe", responses=replies, openapi_extra=LAYOUT_BODY | PARAMETERS)
    async def describe(request: Request, ticket: Annotated[items.Ticket, Depends(_from_query)]) -> Response:
        """Caption boxes alone. The body is JSON with `objects`, as a result has them."""
        with span("POST /v1/describe", request.headers), engine.admission.hold(MAX_LAYOUT_BYTES):
            body = bytearray()
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > MAX_LAYOUT_BYTES:
                        break
            ticket = replace(ticket, decoding=ticket.decoding.over(defaults))
            return _reply(await engine.describe(read_layout(bytes(body)), ticket, "http"))

    @app.get("/v1/search")
    async def search(text: str, count: int = 10, thumbnails: bool = False) -> dict[str, list[dict[str, Any]]]:
        """The stored images that suit a description best: each a result with a `score`."""
        return {
            "hits": [
                hit.to_dict() | ({"thumbnail": jpeg_url(hit.thumbnail)} if thumbnails and hit.thumbnail else {})
                for hit in await engine.search(text, count)
            ]
        }

    @app.get("/v1/labels")
    async def labels() -> list[str]:
        """What a layout's objects may be."""
        return list((await engine.describer()).model.vocabulary.labels)

    @app.exception_handler(ImageError)
    async def refused(request: Request, error: ImageError) -> Response:
        return _reply(count("http", _known_ticket(request).fail(error.code, error.message)))

    @app.exception_handler(ClientDisconnect)
    @app.exception_handler(TimeoutError)
    async def abandoned(request: Request, error: Exception) -> Response:
        return Response(status_code=499)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        message = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
        return _reply(_known_ticket(request).fail(ErrorCode.INVALID_REQUEST, message))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        text = (PAGE / "index.html").read_text("utf-8")
        return HTMLResponse(text.replace('"search" hidden', '"search"') if engine.store else text, headers=POLICY)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def liveness() -> Response:
        """503 if the process should be restarted."""
        return PlainTextResponse("ok") if alive() else PlainTextResponse("stuck", 503)

    @app.get("/readyz", response_class=PlainTextResponse)
    async def readiness() -> Response:
        """503 if calls should go elsewhere."""
        return PlainTextResponse("ok") if ready() else PlainTextResponse("not ready", 503)

    del app.openapi()["components"]["schemas"]["Result"]["properties"]["pooled"]  # no part of the JSON form
    return app


def _reply(result: Result) -> Response:
    status = STATUSES.get(result.error.code, 400) if result.error else 200
    headers = {"retry-after": "1"} if status in (429, 503) else None
    return Response(result.to_json(), status, headers, "application/json")


async def _from_query(request: Request) -> items.Ticket:
    request.state.ticket = ticket = read_ticket(pair for pair in request.query_params.multi_items() if pair[0] != "uri")
    return ticket


def _known_ticket(request: Request) -> items.Ticket:
    """For an error's result: only the id, if the rest of the query is what is wrong."""
    return getattr(request.state, "ticket", None) or items.Ticket(id=request.query_params.get("id", ""))


async def _upload(request: Request, ticket: items.Ticket) -> items.Request:
    async def chunks() -> AsyncGenerator[bytes]:
        size = 0
        async for chunk in request.stream():
            size += len(chunk)
            check_length(max(size - FORM_ALLOWANCE, 1))
            yield chunk

    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                return items.Request(b"".join([chunk async for chunk in chunks()]), **ticket.ticket())
            parser = MultiPartParser(request.headers, chunks(), max_files=1, max_fields=512)
            parser.spool_max_size = 2 * MAX_BYTES  # never to disk
            form = await parser.parse()
    except (MultiPartException, TimeoutError) as error:
        raise ImageError(ErrorCode.INVALID_REQUEST, f"the upload failed: {str(error) or 'it took too long'}") from error
    file = next((value for _, value in form.multi_items() if isinstance(value, UploadFile)), None)
    if not file:
        raise ImageError(ErrorCode.INVALID_REQUEST, "the form has no file")
    fields = [(name, value) for name, value in form.multi_items() if isinstance(value, str)]
    own = read_ticket(fields)
    return items.Request(
        file.file.read(),
        id=ticket.id or own.id or file.filename or "",
        metadata={**own.metadata, **ticket.metadata},
        decoding=ticket.decoding.over(own.decoding),
    )


async def _unless_abandoned(work: asyncio.Task[Result], request: Request) -> Result:
    """Withdraw the work if the caller hangs up first."""

    async def hang_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    watch = asyncio.create_task(hang_up())
    try:
        await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        watch.cancel()
